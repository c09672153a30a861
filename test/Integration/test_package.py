"""The installed package, used as docs/embedding.md says, after it has been moved."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import harness
import numpy as np
import pytest
import stock
from norm_mlir.testing import contract

BUILD = harness.BIN.parent
GUIDE = (harness.ROOT / "docs" / "embedding.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", GUIDE, re.MULTILINE | re.DOTALL)


class Site:
    """A user's folder, with the examples and an installation in it."""

    def __init__(self, folder):
        self.folder = folder
        self.prefix = folder / "first"
        shutil.copytree(harness.ROOT / "examples", folder / "examples")
        (folder / "build").symlink_to(BUILD)
        self.follow_guide("--install")
        (folder / "build").unlink()
        self.prefix = self.prefix.rename(folder / "moved here")

    def run(self, script):
        environment = {**os.environ, "NORM": str(self.prefix)}
        environment.pop("LD_LIBRARY_PATH", None)
        environment.update(harness.get_sanitizer_environment())
        if shutil.which("ccache"):
            environment["CMAKE_CXX_COMPILER_LAUNCHER"] = "ccache"
            environment["CCACHE_BASEDIR"] = str(self.folder)
        done = subprocess.run(
            ["bash", "-euc", script],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def follow_guide(self, word):
        """Runs the one block of commands that has `word` in it."""
        (script,) = (text for kind, text in BLOCKS if kind == "sh" and word in text)
        return self.run(script)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    yield site
    shutil.rmtree(site.folder)


def make_argument(position, *shape):
    """As tiny-compiler does."""
    i = np.arange(np.prod(shape)).reshape(shape)
    return np.sin((i + 1) * (i + position + 1)).astype(np.float32)


def check_block(y):
    x, filters = make_argument(0, 2, 3, 6, 6), make_argument(1, 4, 3, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    conv = np.einsum("nchwij,fcij->nfhw", windows.astype(np.float64), filters)
    normalized = contract.batch_norm(conv, make_argument(2, 4))[0].value
    np.testing.assert_allclose(y.ravel(), np.maximum(normalized, 0).ravel(), atol=1e-5)


def test_a_compiler_of_ones_own(site):
    output = site.follow_guide("tiny-compiler")
    check_block(np.array(output.splitlines()[-1].split(), float))

    lowered = site.follow_guide("tiny-lowering").replace("@block", "@main")
    shapes = [(2, 3, 6, 6), (4, 3, 3, 3), (4,)]
    arguments = [make_argument(k, *shape) for k, shape in enumerate(shapes)]
    results, passes = [(np.dtype(np.float32), 4)], ["--convert-elementwise-to-linalg"]
    check_block(stock.run(lowered, arguments, results, passes)[0])


def test_a_c_program_needs_no_llvm(site):
    assert site.follow_guide("-B kernel").endswith("-1.000 2.000 1.000 -2.000\n")
    libraries = site.run("ldd kernel/call-kernel")
    assert f"{site.prefix}/lib/libNormRuntime.so" in libraries
    assert not re.search("lib(LLVM|MLIR)", libraries)
    assert "MLIR_DIR" not in (site.folder / "kernel/CMakeCache.txt").read_text()


def test_a_c_program_needs_no_cmake(site):
    assert site.follow_guide("a.out") == "-1.000 2.000 1.000 -2.000\n"


@pytest.mark.parametrize("word", ["NormPlugin.so", "upstream.mlir"])
def test_the_installed_tools_lower_to_linalg(site, word):
    lowered = site.follow_guide(word) or (site.folder / word).read_text()
    assert "linalg.generic" in lowered
    assert "norm." not in lowered


def test_nothing_refers_to_the_checkout(site):
    binaries = [*site.prefix.glob("bin/*"), *site.prefix.glob("lib/*.so")]
    text = subprocess.check_output(["readelf", "--dynamic", *binaries], text=True)
    text += "".join(path.read_text() for path in site.prefix.rglob("*.cmake"))
    assert "libNormRuntime.so" in text
    assert str(harness.ROOT) not in text


def test_headers_need_only_installed_headers(site):
    include = site.prefix / "include"
    needed = {
        name
        for path in include.rglob("*.*")
        for name in re.findall(r'^#?include "(norm[-/].*)"', path.read_text(), re.M)
    }
    assert "norm-c/Runtime.h" in needed
    assert [name for name in needed if not (include / name).exists()] == []


def test_the_headers_are_those_that_the_guide_lists(site):
    root = site.prefix / "include" / "norm"
    cells = re.findall(r"^\|[^|]*\| (`.*?`) \|", GUIDE, re.MULTILINE)
    listed = [root / name for cell in cells for name in re.findall("`(.*?)`", cell)]
    headers = {h.resolve() for p in listed for h in (*p.glob("*.h"), p) if h.suffix}
    assert headers == set(root.parent.resolve().rglob("*.h"))


def test_a_missing_component_is_named(site):
    project = site.folder / "missing"
    project.mkdir()
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(Missing CXX)\n"
        "find_package(Norm 0.1 CONFIG REQUIRED COMPONENTS Dialect Nonsense)\n"
    )
    output = site.run('! cmake missing -B missing/b -DCMAKE_PREFIX_PATH="$NORM" 2>&1')
    assert "no component 'Nonsense'" in " ".join(output.split())


def test_the_language_server_knows_the_ops(site):
    text = "func.func @f(%x: tensor<2x3xf32>) {\n"
    text += "%y:3 = norm.group_norm %x groups(2) : tensor<2x3xf32>\nreturn\n}"
    document = {"uri": "file:///f.mlir", "languageId": "mlir", "version": 1}
    messages = [
        {"id": 0, "method": "initialize", "params": {"capabilities": {}}},
        {
            "method": "textDocument/didOpen",
            "params": {"textDocument": {**document, "text": text}},
        },
        {"id": 1, "method": "shutdown"},
        {"method": "exit"},
    ]
    bodies = [json.dumps({"jsonrpc": "2.0", **message}) for message in messages]
    replies = subprocess.check_output(
        [site.prefix / "bin/norm-lsp-server"],
        input="".join(f"Content-Length: {len(b)}\r\n\r\n{b}" for b in bodies).encode(),
    )
    assert b"cannot split 3 channels" in replies


def test_the_guides_snippets_are_the_examples():
    def squeeze(text):
        return " ".join(text.split())

    folders = [harness.ROOT / "examples" / name for name in ("compiler", "kernel")]
    examples = [squeeze(path.read_text()) for f in folders for path in f.iterdir()]
    for kind, text in BLOCKS:
        assert kind == "sh" or any(squeeze(text) in each for each in examples), text
    # A new block of commands needs a test here.
    assert sum(kind == "sh" for kind, _ in BLOCKS) == 7


@pytest.mark.full
def test_norm_can_be_a_subdirectory(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(Host C CXX)\n"
        f'add_subdirectory("{harness.ROOT}" norm EXCLUDE_FROM_ALL)\n'
        f'add_subdirectory("{harness.ROOT}/examples/compiler" compiler)\n'
    )
    configure = ["cmake", "-GNinja", "-B", "b", "-DCMAKE_CXX_COMPILER=clang++-22"]
    jobs = str(len(os.sched_getaffinity(0)))
    for line in (
        [*configure, *harness.get_header_settings()],
        ["cmake", "--build", "b", "-j", jobs, "-t", "tiny-lowering"],
    ):
        subprocess.run(line, cwd=tmp_path, check=True)
    block = harness.ROOT / "examples/compiler/block.mlir"
    program = Path(tmp_path, "b/compiler/tiny-lowering")
    assert "linalg.generic" in subprocess.check_output([program, block], text=True)
