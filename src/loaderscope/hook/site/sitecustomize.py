"""Arms the hook at start-up, then gives way to the `sitecustomize` that this one hides.

Every Python program that the job starts runs this, so it must parse on any version.
"""

import os
import sys

if sys.version_info >= (3, 10) and os.environ.get("LOADERSCOPE_SPOOL"):
    __import__("_loaderscope_boot").arm(os.environ["LOADERSCOPE_SPOOL"])
    if os.environ.get("LOADERSCOPE_LAUNCHER") == str(os.getppid()):
        __import__("_loaderscope_signals").arm(os.getppid())

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.normpath(entry) != _here]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = _this
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
