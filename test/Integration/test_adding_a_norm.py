"""docs/adding-a-norm.md quotes the sources as they are, and its example runs."""

import re

import harness

PAGE = (harness.ROOT / "docs" / "adding-a-norm.md").read_text()


def find_blocks(language):
    return re.findall(rf"```(?:{language})\n(.*?)```", PAGE, re.DOTALL)


def test_quotes_the_sources():
    folders = ("include/norm/Dialect/Norm", "lib/Dialect/Norm")
    files = [f for name in folders for f in (harness.ROOT / name).rglob("*.*")]
    sources = "".join(file.read_text() for file in files)
    quotes = find_blocks("cpp|tablegen")
    assert quotes and [quote for quote in quotes if quote not in sources] == []


def test_the_example_runs(tmp_path):
    (program,), (line,) = find_blocks("mlir"), find_blocks("sh")
    (tmp_path / "norms.mlir").write_text(program)
    done = harness.command(*line.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
