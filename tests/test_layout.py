"""Imports point one way, and folders stay small. docs/architecture.md draws the same tree."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "migrate"
MAX_MODULES = 18
REGISTRIES = {"migrate.codemods.rules", "migrate.shims.layers"}

# Each may import only those after it.
ORDERS = {
    "migrate": "__main__ cli audit codemods conversion parity inspection legacy compat plugins "
    "inputs upgrade weights port_settings models lua numerics bindings ops shims loaders support "
    "errors",
    "migrate.conversion": "batch jobs convert model lua output codegen frontend passes ir report "
    "options",
    "migrate.lua": "porting witness writing translate scripts replacements hosting hosted ir "
    "remote repo reflection sandbox remarks given index tree syntax contents",
    "migrate.parity": "check probing comparison caveats record diff report replay results "
    "matching sources capture options",
}


def modules_in(folder, package):
    for path in sorted(folder.iterdir()):
        if path.suffix == ".py":
            yield package if path.stem == "__init__" else f"{package}.{path.stem}", path
        elif (path / "__init__.py").exists():
            yield from modules_in(path, f"{package}.{path.name}")


MODULES = dict(modules_in(PACKAGE, "migrate"))


def imports_at_run_time(node):
    """Those inside functions too, but not those for the type checker."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        for alias in node.names:
            inner = f"{node.module}.{alias.name}"
            yield inner if inner in MODULES else node.module
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from imports_at_run_time(child)


IMPORTS = {
    name: set(imports_at_run_time(ast.parse(path.read_bytes()))) for name, path in MODULES.items()
}


def part_of(package, name):
    """The module or folder directly inside `package` that holds `name`."""
    return name[len(package) + 1 :].partition(".")[0] if name.startswith(f"{package}.") else None


@pytest.mark.parametrize("package", ORDERS)
def test_imports_point_down(package):
    order = ORDERS[package].split()
    assert set(order) == {part_of(package, name) for name in MODULES} - {None}
    upward = [
        (name, imported)
        for name in MODULES
        for imported in IMPORTS[name]
        if (source := part_of(package, name)) and (target := part_of(package, imported))
        if order.index(target) < order.index(source)
    ]
    assert upward == []


def test_there_is_no_cycle_at_run_time():
    graph = {name: (IMPORTS[name] & MODULES.keys()) - {name} for name in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_conversion_uses_only_what_parity_offers():
    used = {found for name in MODULES if ".conversion" in name for found in IMPORTS[name]}
    assert {name for name in used if name.startswith("migrate.parity")} == {"migrate.parity"}


@pytest.mark.parametrize("package", ["migrate.codemods", "migrate.support"])
def test_it_never_imports_torch(package):
    reached, pending = set(), [name for name in MODULES if name.startswith(package)]
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += IMPORTS.get(name, ())
    assert [name for name in reached if name.partition(".")[0] == "torch"] == []


def test_no_folder_is_crowded():
    folders = defaultdict(list)
    for name, path in MODULES.items():
        folders[name if path.stem == "__init__" else name.rpartition(".")[0]].append(name)
    crowded = {folder for folder, names in folders.items() if len(names) > MAX_MODULES}
    assert crowded <= REGISTRIES
