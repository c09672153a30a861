"""Reads the manual's blocks of code. As a script, runs the Python among them."""

import doctest
import re
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = {p.name: p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# Together they hold every docstring with an example.
MODULES = [
    "norm_mlir",
    *(f"norm_mlir.{name}" for name in ("_gradients", "_ops")),
    *(f"norm_mlir._dispatch.{name}" for name in ("kernels", "modules")),
    "norm_mlir.testing",
    "norm_mlir.torch",
    "norm_mlir.torch.functional",
]

# What a page's Python takes for granted.
PREAMBLES = {
    "README.md": "import torch; model = torch.nn.BatchNorm2d(3)",
    # One rank, in place of those that torchrun would start.
    "pytorch.md": """
import functools, torch.distributed as dist
dist.init_process_group = functools.partial(
    dist.init_process_group, store=dist.HashStore(), rank=0, world_size=1)
""",
}


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def find_blocks(page):
    text = PAGES[page].read_text()
    return [
        Block(page, text.count("\n", 0, match.start()) + 1, *match.groups())
        for match in FENCED.finditer(text)
    ]


def run_python_blocks(page):
    """Returns how many examples with prompts do not print what they show."""
    names, runner = {}, doctest.DocTestRunner()
    exec(PREAMBLES.get(page, ""), names)
    for block in find_blocks(page):
        if block.language == "python" and block.text.startswith(">>>"):
            parser = doctest.DocTestParser()
            test = parser.get_doctest(block.text, names, page, page, block.line)
            runner.run(test, clear_globs=False)
            names = test.globs
        elif block.language in ("py", "python"):
            code = compile("\n" * block.line + block.text, PAGES[page], "exec")
            exec(code, names if block.language == "python" else dict(names))
    return runner.failures


def run_docstrings():
    """Returns how many of their examples fail."""
    import norm_mlir.testing
    import norm_mlir.torch
    import numpy
    import torch

    names = {**vars(norm_mlir), "norm_mlir": norm_mlir, "np": numpy, "torch": torch}
    failures = 0
    for name in MODULES:
        module = sys.modules[name]
        results = doctest.testmod(module, globs=names | vars(module))
        failures += results.failed or not results.attempted
    return failures


if __name__ == "__main__":
    sys.exit(sum(map(run_python_blocks, PAGES)) + run_docstrings() != 0)
