"""NORM_DUMP_DIR receives each stage of each compilation."""

from pathlib import Path

import harness
from commands import fail, succeed

DUMP = {"NORM_DUMP_DIR": "dumps/new"}


def test_each_compilation_has_a_folder_of_stages():
    for _ in range(2):
        ptx = succeed("norm.mlir", tool="norm-compile", environment=DUMP).stdout
    first, second = sorted(Path("dumps/new").iterdir())
    assert (first.name, second.name) == ("main-0", "main-1")
    files = sorted(second.iterdir())
    assert files[0].name == "00-input.mlir"
    assert [file.suffix for file in files if file.suffix != ".mlir"] == [
        ".ll",
        ".ll",
        ".ptx",
    ]
    assert files[-1].read_text() == ptx
    (fused,) = second.glob("*-norm-fuse.mlir")
    assert "norm_kernel.fusion" in succeed(fused, tool="norm-opt").stdout


def test_the_stages_before_a_failure_are_kept():
    arguments = "norm-compile", "norm.mlir", "--schedule=cache"
    assert harness.command(*arguments, environment=DUMP).returncode == 1
    assert [file.name for file in Path("dumps/new/main-0").glob("00-*")] == [
        "00-input.mlir"
    ]


def test_a_function_cannot_name_another_folder():
    Path("odd.mlir").write_text('func.func @"../f"() { return }')
    succeed("odd.mlir", environment=DUMP)
    assert [folder.name for folder in Path("dumps").glob("*/*")] == ["___f-0"]


def test_a_folder_that_cannot_be_written_is_named():
    message = fail(
        "norm.mlir", tool="norm-compile", environment={"NORM_DUMP_DIR": "norm.mlir"}
    )
    assert "cannot write to 'norm.mlir" in message
