"""The manual's examples run, its quotes are exact and its links lead somewhere.

docs/contributing.md says what is done with each kind of block.
"""

import os
import re
import shlex
import subprocess
import sys

import harness
import manual
import numpy as np
import onnx
import pytest
import run as bench
from manual import PAGES, ROOT
from support import run_python

# test/Docs/ops.mlir checks the examples of ops.md, which come from TableGen.
BLOCKS = [b for page in PAGES if page != "ops.md" for b in manual.find_blocks(page)]

# Commands that install, build or take minutes, and what runs them instead.
NOT_RUN_HERE = {
    "scripts/(setup|test|lint)": ".ci/run",
    "scripts/fuzz": "nothing, because it builds with sanitizers and runs for minutes",
    "iree-opt ": "test_stablehlo.py",
    "scripts/demo": "test_examples.py",
    r".* examples/(hard_inputs|resnet18)\.py": "test_examples.py",
    ".*/(lit|pytest) ": "scripts/test",
    "pip |scripts/wheel": "test_install.py",
    "scripts/bench": "test_benchmark.py; the options are checked below",
    "scripts/pack|python pack/run.py": "test_pack.py",
    ".* scripts/peers/": "nothing, because they need other frameworks' environments",
}
ENVIRONMENT = {
    **harness.MPI_ENVIRONMENT,
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PATH": f"{harness.BIN}{os.pathsep}{os.environ['PATH']}",
}


def select(*languages):
    return [block for block in BLOCKS if block.language in languages]


def get_heading(block, pattern):
    """What the comment in a block's first line says, if it fits the pattern."""
    match = re.match(rf"// ({pattern})\n", block.text)
    return match and match[1]


FILES = {name: b for b in select("mlir") if (name := get_heading(b, r"\w+\.mlir"))}
REWRITES = [block for block in select("mlir") if get_heading(block, "norm-opt .*")]
# test_package.py follows embedding.md, in an installation.
SESSIONS = [b for b in select("sh", "console") if b.page != "embedding.md"]
# Blocks without a language are messages.
QUOTES = set(BLOCKS) - {*FILES.values(), *REWRITES}
QUOTES -= set(select("sh", "console", "py", "python", ""))


@pytest.fixture
def folder(tmp_path):
    """A checkout, with the files that the pages suppose a reader to have."""
    for name in ("examples", "include", "build/lib"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(ROOT / name)
    for name, block in FILES.items():
        (tmp_path / name).write_text(block.text)
    images, shard = (1, 64, 56, 56), (2, 64, 28, 28)
    shapes = {"x": images, "skip": images, "scale": 64, "x0": shard, "x1": shard}
    for name, shape in shapes.items():
        np.save(tmp_path / name, np.random.default_rng(0).random(shape, np.float32))
    model = """<ir_version: 10, opset_import: ["": 21]>
        layer (float[n, 2] x, float[2] scale) => (float[n, 2] y) {
          y = LayerNormalization(x, scale)
        }"""
    onnx.save(onnx.parser.parse_model(model), tmp_path / "model.onnx")
    return tmp_path


def run_shell(command, folder, stdin=""):
    done = subprocess.run(
        ["bash", "-eu", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}"
    return done.stdout


def squeeze(text):
    return " ".join(text.split())


def assert_shows(output, pieces):
    """The pieces occur in this order, however they are spaced."""
    rest = squeeze(output)
    for piece in filter(None, map(squeeze, pieces)):
        _, found, rest = rest.partition(piece)
        assert found, f"'{piece}' is missing or out of order in:\n{output}"


def find_commands(block):
    """Each command, with what the block shows of its output."""
    text = block.text.replace("\\\n", "")
    if block.language == "sh":
        return [(line, "") for line in text.splitlines()]
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)


@pytest.mark.parametrize("page", sorted({block.page for block in SESSIONS}))
def test_commands(page, folder):
    for block in (each for each in SESSIONS if each.page == page):
        for command, shown in find_commands(block):
            if not any(re.match(pattern, command) for pattern in NOT_RUN_HERE):
                assert_shows(run_shell(command, folder), shown.split("..."))


def test_the_benchmark_takes_its_options(monkeypatch):
    commands = [shlex.split(c, True) for b in SESSIONS for c, _ in find_commands(b)]
    targets = set()
    for words in (each for each in commands if each[:1] == ["scripts/bench"]):
        monkeypatch.setattr(sys, "argv", words)
        targets.add(bench.parse_options().target)
    assert targets == {"cpu", "cuda"}


@pytest.mark.parametrize("block", REWRITES, ids=str)
def test_rewrites(block):
    promises = re.findall(r"// gives: (.*)", block.text)
    assert promises
    assert_shows(run_shell(get_heading(block, ".*"), ROOT, block.text), promises)


def test_python(folder, monkeypatch):
    monkeypatch.chdir(folder)
    # An example may start MPI, which this process must not do if it is to call mpirun.
    assert run_python(manual.__file__, environment=ENVIRONMENT) == ""


def test_other_blocks_quote_the_sources():
    files = [
        path
        for name in ("examples", "include", "lib")
        for path in (ROOT / name).rglob("*")
        if path.suffix in (".c", ".cpp", ".h", ".mlir", ".td", ".txt")
    ]
    sources = squeeze("".join(path.read_text() for path in files))
    assert QUOTES
    assert [str(block) for block in QUOTES if squeeze(block.text) not in sources] == []


def get_anchors(path):
    headings = re.findall(r"^#+ (.*)", manual.FENCED.sub("", path.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    prose = re.sub("`.*?`", "", manual.FENCED.sub("", PAGES[page].read_text()))
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose)
    for name, anchor in links:
        target = PAGES[page].parent / (name or page)
        assert target.exists(), name
        assert not anchor or anchor in get_anchors(target), f"{name}#{anchor}"
    if page == "README.md":
        assert {f"docs/{name}" for name in PAGES if name != page} <= dict(links).keys()
