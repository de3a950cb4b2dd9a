"""The package's source, parsed."""

import ast
import os
from pathlib import Path

import loaderscope

_HOME = Path(loaderscope.__file__).parent


def _module_of(file):
    return ".".join(file.relative_to(_HOME.parent).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {_module_of(file): ast.parse(file.read_bytes()) for file in _HOME.rglob("*.py")}


def texts_in(tree):
    """Its strings and bytes, docstrings included."""
    values = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    return [os.fsdecode(value) for value in values if isinstance(value, str | bytes)]
