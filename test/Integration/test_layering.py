"""Each part of the tree includes and links only what docs/contributing.md allows."""

import re
from pathlib import Path

import harness
import pytest

ROOT = harness.ROOT

# Each part, and those directly beneath it. It may also use what they may.
BENEATH = {
    "include/norm-c": [],
    "lib/Support": [],
    "lib/Runtime": ["include/norm-c", "lib/Support"],
    "lib/Dialect/Kernel": ["lib/Dialect/Norm/IR"],
    "lib/Dialect/Norm/IR": ["lib/Support"],
    "lib/Dialect/Norm/Utils": ["lib/Dialect/Norm/IR"],
    # The public header of the next two.
    "lib/Dialect/Norm/Transforms": [],
    "lib/Transforms/Raise": ["lib/Dialect/Norm/Transforms", "lib/Dialect/Norm/Utils"],
    "lib/Transforms": ["lib/Transforms/Raise"],
    "lib/Dialect/Norm/ExternalModels": ["lib/Conversion/NormToLinalg"],
    "lib/Reference": ["lib/Dialect/Norm/IR"],
    "lib/Conversion/NormToLinalg": ["lib/Transforms"],
    "lib/Conversion/NormToShard": ["lib/Transforms"],
    "lib/Conversion/NormToRuntime": ["lib/Dialect/Kernel", "lib/Runtime"],
    "lib/Codegen": ["lib/Conversion/NormToLinalg", "lib/Dialect/Kernel", "lib/Runtime"],
    "lib/Codegen/Emit": ["lib/Codegen"],
    "lib/Codegen/Fusion": ["lib/Codegen"],
    "lib/Codegen/Legalize": ["lib/Codegen/Emit"],
    "lib/Codegen/Collectives": ["lib/Codegen/Emit"],
    "lib/Codegen/Host": ["lib/Codegen/Emit"],
    "lib/Codegen/CPU": ["lib/Codegen/Host"],
    "lib/Codegen/GPU": ["lib/Codegen/Host"],
    "lib/Target/NVVM": ["lib/Codegen"],
    "lib/Target/Sim": ["lib/Runtime"],
    "lib/Pipelines": [
        "lib/Target/NVVM",
        "lib/Conversion/NormToRuntime",
        "lib/Conversion/NormToShard",
    ],
    # InitAll.
    "lib": ["lib/Dialect/Norm/ExternalModels", "lib/Pipelines"],
    "lib/Compiler": ["lib", "lib/Target/Sim"],
    "lib/CAPI": ["lib/Compiler"],
    "tools": ["lib/Compiler", "lib/Reference"],
    "python": ["include/norm-c"],
}
SOURCES = {
    path: path.read_text()
    for folder in ("include", "lib", "python", "tools")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".cpp", ".h", ".td")
}


def get_part(path):
    """A public header belongs to the folder of lib/ that it mirrors."""
    name = Path(path.relative_to(ROOT).as_posix().replace("include/norm/", "lib/"))
    return next(str(folder) for folder in name.parents if str(folder) in BENEATH)


def get_allowed(part):
    return {part}.union(*map(get_allowed, BENEATH[part]))


def find_includes(path):
    """The project's headers as paths, and the others by name."""
    for name in re.findall(r'^#?include [<"](.*)[>"]', SOURCES[path], re.MULTILINE):
        folders = (*path.parents[:3], ROOT / "include", ROOT / "lib")
        found = ((folder / name).resolve() for folder in folders)
        yield next((each for each in found if each in SOURCES), name)


def find_reached(part):
    """The other projects' headers that `part` includes, through any of norm's."""
    reached = {path for path in SOURCES if get_part(path) == part}
    waiting = list(reached)
    while waiting:
        new = set(find_includes(waiting.pop())) - reached
        reached |= new
        waiting += new & SOURCES.keys()
    return reached - SOURCES.keys()


def find_links():
    """Pairs of parts, of which the first links a library of the second."""
    calls = [
        (get_part(path), command, re.findall(r"(?<!\S)(?:Norm|norm-)\w+", arguments))
        for folder in ("lib", "python", "tools")
        for path in (ROOT / folder).rglob("CMakeLists.txt")
        for command, arguments in re.findall(
            r"(add_library|add_tool|link_libraries)\(([^)]*)", path.read_text()
        )
    ]
    homes = {names[0]: part for part, command, names in calls if "add" in command}
    # What has no home is upstream's.
    return {(p, homes.get(n, n)) for p, _, names in calls for n in names[1:]}


def test_includes():
    pairs = [(path, header) for path in SOURCES for header in find_includes(path)]
    ours = [(path, header) for path, header in pairs if header in SOURCES]
    assert ours
    assert [p for p in ours if get_part(p[1]) not in get_allowed(get_part(p[0]))] == []


def test_links():
    links = find_links()
    # The C API's headers are apart from its library.
    assert {used for user, used in links if user == "python"} == {"lib/CAPI"}
    ours = [link for link in links if link[0] != "python" and link[1] in BENEATH]
    assert [(user, used) for user, used in ours if used not in get_allowed(user)] == []
    assert not links & {("lib/Runtime", n) for n in ("lib/Support", "NormUpstream")}


@pytest.mark.parametrize(
    ("part", "forbidden"),
    [
        ("lib/Dialect/Norm/IR", "mlir/Dialect/(GPU|Linalg)/"),
        ("lib/Runtime", "llvm|mlir"),
        ("python", "llvm|mlir"),
    ],
)
def test_upstream_headers(part, forbidden):
    reached = find_reached(part)
    assert reached and [name for name in reached if re.match(forbidden, name)] == []


def find_users(pattern):
    return {get_part(p) for p, text in SOURCES.items() if re.search(pattern, text)}


def test_code_generators_know_no_framework_op():
    users = find_users(r"\b\w*(Norm(Inference|Fisher)?(Grad)?|UpdateRunning)Op\b")
    assert "lib/Transforms" in users
    assert [part for part in users if part.startswith("lib/Codegen")] == []


def test_only_the_pipelines_order_passes():
    assert find_users(r"\badd(Nested)?Pass\b") == {"lib/Pipelines"}
