"""The tensors of a reduction that is written in plain linalg."""

import torch
from linalg_cases import FORMULAS, LinalgCase

from .problem import DTYPES, Problem, Tensor


class LinalgProblem(Problem):
    def __init__(self, case: LinalgCase) -> None:
        x = torch.randn(case.shape, generator=torch.Generator().manual_seed(0))
        x = x.to(DTYPES[case.element])
        self.case, self.tensors = case, {"x": x, "y": torch.zeros_like(x)}
        exact = FORMULAS[case.op].expect(x.float().numpy(), case.axes)
        self.expected = {"y": torch.from_numpy(exact).float()}

    def operands(self, direction: str) -> list[Tensor]:
        return list(self.tensors.values())
