"""Run as a script by `programs.command`: calls `main` of the module that its first argument names."""

import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.realpath(__file__))
    home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    # Last, so that the packages beside ours never hide this Python's own.
    sys.path[:] = [*(folder for folder in sys.path if folder != here), home]
    module, *arguments = sys.argv[1:]
    del sys.argv[1:]  # a user's module may parse them as it is imported
    __import__(module, fromlist=["main"]).main(*arguments)
