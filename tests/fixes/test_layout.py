"""What the import linter cannot see: modules that are named in strings, and circles inside a package."""

import graphlib
import pkgutil
from importlib.util import find_spec

import grimp

from loaderscope import fixes
from loaderscope.census import walker
from loaderscope.fixes.base import Fix
from loaderscope.fixes.registry import CATALOGUE


def test_every_fix_folder_is_listed_and_can_be_loaded():
    classes = [pkgutil.resolve_name(entry.implementation) for entry in CATALOGUE.values()]
    assert all(issubclass(cls, Fix) for cls in classes)
    folders = {each.name for each in pkgutil.iter_modules(fixes.__path__) if each.ispkg}
    assert {cls.__module__.split(".")[2] for cls in classes} == folders


def test_our_packages_that_the_walker_keeps_out_of_exist():
    ours = [name for name in walker._DEAD_ENDS if name.startswith("loaderscope")]
    assert ours and all(map(find_spec, ours))


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("loaderscope", cache_dir=None)
    packages = tuple(f"loaderscope.{name}." for name in ("adapters", "census", "fixes", "packed"))
    imports = {
        name: graph.find_modules_directly_imported_by(name) for name in graph.modules if name.startswith(packages)
    }
    for entry in CATALOGUE.values():
        module = entry.implementation.partition(":")[0]
        imports["loaderscope.fixes.api"].add(module)
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= imports.keys()
