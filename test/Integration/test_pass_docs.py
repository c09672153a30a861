"""Each example of the passes' pages gives what its comments say, in order."""

import re
import shlex

import harness
import pytest
from rewriting import opt

EXAMPLES = [
    example
    for page in ("passes.md", "upstream.md")
    for example in re.findall(
        r"```mlir\n(.*?)```", (harness.ROOT / "docs" / page).read_text(), re.DOTALL
    )
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: text.split()[2])
def test_example(example):
    options = shlex.split(re.match(r"// norm-opt (.*)", example)[1])
    promises = re.findall(r"// gives: (.*)", example)
    assert promises
    result = opt(example, *options)
    assert re.search(".*".join(map(re.escape, promises)), result, re.DOTALL), result
