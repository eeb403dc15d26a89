"""The package's imports go one way, and one module has all of PyTorch's private interfaces."""

import ast
import graphlib
import re
from pathlib import Path

SOURCES = Path(__file__).parents[2] / "python"
TREES = {
    ".".join(path.relative_to(SOURCES).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in (SOURCES / "plait").rglob("*.py")
}
PYTHONS_OWN = {"_getframe", "_fields"}


def imported_names(tree):
    """Also those inside functions and under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Relative imports are not followed."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_modules(tree):
    for name in imported_names(tree):
        module = name if name in TREES else name.rpartition(".")[0]
        if module in TREES and name != "plait._core":
            yield module


def test_no_modules_import_each_other():
    imports = {module: set(imported_modules(tree)) for module, tree in TREES.items()}
    graphlib.TopologicalSorter(imports).prepare()


def test_no_folders_of_the_importer_import_each_other():
    def folder_of(module):
        return ".".join(module.split(".")[:3])

    folders = graphlib.TopologicalSorter()
    for module, tree in TREES.items():
        others = set(map(folder_of, imported_modules(tree))) - {folder_of(module)}
        folders.add(folder_of(module), *others)
    folders.prepare()


def is_private(name):
    return re.fullmatch(r"_[A-Za-z]\w*", name)


def attributes_defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def attributes_used(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(_, name) | ast.Call(
                ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]
            ):
                yield name


def test_only_internals_uses_private_interfaces():
    others = {module: tree for module, tree in TREES.items() if module != "plait._torch.internals"}
    allowed = PYTHONS_OWN.union(*map(attributes_defined, others.values()))
    for module, tree in others.items():
        foreign = [name for name in imported_names(tree) if not name.startswith("plait")]
        names = {*".".join(foreign).split("."), *(set(attributes_used(tree)) - allowed)}
        assert not list(filter(is_private, names)), module
