"""What the benchmarks share."""

import compileall
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
# As pip does for an installed package. Under PYTHONDONTWRITEBYTECODE each start would compile it again.
compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)
DAY, MIB = 86_400, 2**20


def show(name, values, unit="", digits=2):
    """Print the median, with the range."""
    low, middle, high = (f"{value:,.{digits}f}" for value in (min(values), statistics.median(values), max(values)))
    print(f"{name}: {middle} {unit} ({low} to {high}, n={len(values)})", flush=True)
