"""The package's imports point one way, and so do a call's arguments."""

import ast
import graphlib
import inspect
import sys
from pathlib import Path

import norm_mlir
import pytest
from norm_mlir._dispatch import calls

PACKAGE = Path(norm_mlir.__file__).parent
# A part may import only itself and those in earlier rows. "" is __init__.py.
LAYERS = [
    {"_core"},
    {"_ir", "_commands"},
    {"_dispatch"},
    {"_ops", "_gradients"},
    {"_layer"},
    {""},
    {"onnx", "testing", "torch"},
    {"_import_onnx"},
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}
# A folder's __init__.py goes by the folder's name.
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path
    for path in PACKAGE.rglob("*.py*")
    if path.suffix in (".py", ".pyi")
}


def find_imports(module):
    """Each module that it imports, and whether it does so at its top level."""
    tree = ast.parse(FILES[module].read_text())
    folder = FILES[module].parent.relative_to(PACKAGE.parent).parts
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((each.name, node in tree.body) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = folder[: len(folder) + 1 - node.level] if node.level else ()
            source = ".".join(filter(None, [*base, node.module]))
            for each in node.names:
                inner = f"{source}.{each.name}"
                yield inner if inner in FILES else source, node in tree.body


IMPORTS = {module: list(find_imports(module)) for module in FILES}
GRAPH = {
    m: {name for name, _ in found if name in FILES} for m, found in IMPORTS.items()
}


def get_part(module):
    return module.partition(".")[2].partition(".")[0]


def test_imports_point_down():
    upward = [
        (module, imported)
        for module in GRAPH
        for imported in GRAPH[module]
        if get_part(imported) != get_part(module)
        and LEVELS[get_part(imported)] >= LEVELS[get_part(module)]
    ]
    assert upward == []
    assert set(map(get_part, FILES)) == set(LEVELS)


def test_there_is_no_cycle():
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_only_the_importers_command_imports_late():
    """It must start without ONNX, to say which extra is missing."""
    late = {m for m, found in IMPORTS.items() if not all(top for _, top in found)}
    assert late == {"norm_mlir._import_onnx"}


@pytest.mark.parametrize("extra", ["onnx", "torch"])
def test_only_its_own_folder_imports_an_extra(extra):
    users = {
        get_part(module)
        for module, found in IMPORTS.items()
        if any(name.partition(".")[0] == extra for name, _ in found)
    }
    assert users == {extra}


def test_each_argument_of_a_call_is_the_field_of_that_name():
    given = {name: object() for name in inspect.signature(calls.make_call).parameters}
    given.update(axis=3, eps=0.5)
    call = calls.make_call(**given)
    assert {name: getattr(call, name) for name in given} == given
    assert call.arrays == tuple(given.pop(name) for name in calls.ARRAYS)
    assert {*call.options, call.peers} == {*given.values(), call.is_synchronized}


def test_a_warm_call_does_not_come_back_to_a_file():
    torch = pytest.importorskip("torch")
    from norm_mlir.torch.functional import batch_norm

    x, files = torch.randn(2, 4, requires_grad=True), []

    def watch(frame, event, _):
        # Reading one of the record's fields is no stop on its way.
        if event != "call" or frame.f_code.co_name == "<lambda>":
            return
        name, values = frame.f_globals["__name__"], frame.f_locals.values()
        has_x = any(v is x or isinstance(v, calls.Call) for v in values)
        if has_x and name.startswith("norm_mlir") and name not in files[-1:]:
            files.append(name)

    batch_norm(x, None, None, training=True)
    sys.setprofile(watch)
    try:
        batch_norm(x, None, None, training=True)
    finally:
        sys.setprofile(None)
    assert len(set(files)) == len(files) > 2
