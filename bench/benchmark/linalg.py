"""The tensors of a reduction that is written in plain linalg."""

import torch
from linalg_cases import FORMULAS, LinalgCase

from .problem import DTYPES, Problem


class LinalgProblem(Problem):
    def __init__(self, case: LinalgCase) -> None:
        x = torch.randn(case.shape, generator=torch.Generator().manual_seed(0))
        x = x.to(DTYPES[case.element])
        y = torch.zeros_like(x)
        self.case, self.tensors = case, {"x": x, "y": y, "dx": y}
        self.scratch = {}
        exact = FORMULAS[case.op].expect(x.float().numpy(), case.axes)
        self.expected = {"y": torch.from_numpy(exact).float()}

    def checked(self, direction: str) -> list[str]:
        return ["y"]
