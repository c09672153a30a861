"""IR that earlier releases wrote is still read. See docs/stored-ir.md."""

import functools
import re
from pathlib import Path

import harness
import pytest

FOLDERS = sorted(
    (Path(__file__).parent / "Inputs" / "stored").iterdir(),
    key=lambda folder: int(folder.name),
)
# A lit test keeps this page equal to what the ops' definitions generate.
REFERENCE = (harness.ROOT / "docs" / "ops.md").read_text()


@functools.cache
def read(path, *options):
    done = harness.command("norm-opt", path, *options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def read_all(*options):
    return "".join(read(folder / "ops.mlir", *options) for folder in FOLDERS)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_form_holds_the_same_module(folder):
    generic = "--mlir-print-op-generic"
    for path in {folder / "ops.generic.mlir", folder / "ops.mlirbc", *folder.iterdir()}:
        assert read(path, generic) == read(folder / "ops.mlir", generic), path.name


@pytest.mark.parametrize("version", [1, 5])
def test_older_versions_of_mlirs_bytecode_hold_it_too(tmp_path, version):
    source, path = FOLDERS[-1] / "ops.mlir", tmp_path / "ops.mlirbc"
    read(source, "--emit-bytecode", f"--emit-bytecode-version={version}", "-o", path)
    assert read(path) == read(source)


def test_every_op_and_attribute_has_a_fixture():
    generic = read_all("--mlir-print-op-generic")
    sections = re.findall(r"^### `(norm\.\w+)`(.*?)(?=^### )", REFERENCE, re.M | re.S)
    assert len(sections) == REFERENCE.count("\n### `norm.") > 0
    for op, section in sections:
        uses = "".join(re.findall(f'"{op}".*', generic))
        assert uses, f"no fixture has {op}"
        for name in re.findall(r"<td><code>(\w+)</code>", section):
            if name != "scope":
                assert re.search(rf"[{{ ]{name}\b", uses), f"no {op} has {name}"


def test_every_enumerator_has_a_fixture():
    generic = read_all("--mlir-print-op-generic")
    stored = re.sub(r"^### ScopeKind$.*?(?=^### |\Z)", "", REFERENCE, flags=re.M | re.S)
    names = re.findall(r"^\| \w+ \| `\d+` \| (\w+) \|$", stored, re.M)
    # Only a scope takes the kinds from argmax to minnumf.
    del names[names.index("argmax") : names.index("minnumf") + 1]
    assert names
    assert [n for n in names if not re.search(rf"#norm\.\w+<{n}\b", generic)] == []


def encode(number):
    """A small integer, as MLIR's bytecode has it."""
    return bytes([number << 1 | 1])


@pytest.mark.parametrize("tool", ["norm-opt", "norm-compile"])
def test_a_newer_version_is_refused_by_name(tmp_path, tool):
    current, path = int(FOLDERS[-1].name), tmp_path / "ops.mlirbc"
    read(FOLDERS[-1] / "ops.mlir", "--emit-bytecode", "--strip-debuginfo", "-o", path)
    # The section for a dialect's version has the number 7, and here one byte.
    before, found, after = path.read_bytes().partition(
        b"\x07" + encode(1) + encode(current)
    )
    assert found, "the newest folder is not of the version that is written"
    path.write_bytes(before + found[:-1] + encode(current + 1) + after)

    done = harness.command(tool, path)
    assert done.returncode == 1
    assert (
        f"cannot read version {current + 1} of the norm dialect: "
        f"this release reads up to version {current}"
    ) in done.stderr
