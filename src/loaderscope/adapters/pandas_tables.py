"""What loaderscope knows of how pandas keeps a DataFrame or a Series: in blocks of columns."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

STRING_METHODS = "_str_"
"""The start of the names that `.str` calls on a column's array."""


class Block(NamedTuple):
    values: Any
    positions: Any
    """Where each of its columns lies in the table."""
    names: Any
    """The name of every column of the table."""


def blocks(attributes: Mapping[str, Any]) -> Iterator[Block]:
    """From the table's attributes, since a subclass's own methods may do anything."""
    manager: Any = attributes.get("_mgr")
    for block in getattr(manager, "blocks", ()):
        values = getattr(block.values, "_ndarray", block.values)
        yield Block(values=values, positions=block.mgr_locs.as_array, names=manager.axes[0])


def is_copied_on_write(table: Any, name: object) -> bool:
    """Whether another table shares the column until one of them writes to it."""
    pandas = sys.modules["pandas"]
    if int(pandas.__version__.split(".")[0]) < 3 and pandas.options.mode.copy_on_write is not True:
        return False
    position = 0 if isinstance(table, pandas.Series) else table._mgr.blknos[table.columns.get_loc(name)]
    return bool(table._mgr.blocks[position].refs.has_reference())


def put(table: Any, name: object, values: object) -> None:
    """Replace a DataFrame's column, or the values of a Series, in place and without a copy."""
    pandas = sys.modules["pandas"]
    if isinstance(table, pandas.Series):
        table._update_inplace(pandas.Series(values, index=table.index, name=table.name, copy=False))
    else:
        table._iset_item_mgr(table.columns.get_loc(name), values, inplace=False)
