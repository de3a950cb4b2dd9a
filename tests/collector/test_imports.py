"""The processes that live as long as the job hold no large module that they seldom use."""

import subprocess
import sys

import pytest

COLLECTOR = "from loaderscope.collector import gpu_driver, main; gpu_driver.import_binding()"


@pytest.mark.parametrize(
    ("script", "unwanted"),
    [
        (COLLECTOR, {"msgspec", "multiprocessing", "shutil", "subprocess", "ctypes.util", "loaderscope.store.reader"}),
        ("import loaderscope.launcher.supervising", {"msgspec", "hashlib", "loaderscope.store.reader"}),
    ],
)
def test_what_is_not_imported(script, unwanted):
    listed = subprocess.check_output([sys.executable, "-c", f"{script}; import sys; print(*sys.modules)"], text=True)
    assert not unwanted & set(listed.split())
