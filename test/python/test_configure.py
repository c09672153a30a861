"""Setting the chip and preferring a schedule, for the whole process."""

import norm_mlir
import pytest
from norm_mlir.testing import contract
from support import normal

PROGRAM = """
func.func @main(%x: tensor<64x32xf32>) -> tensor<64x32xf32> {
  %y:4 = norm.batch_norm %x : tensor<64x32xf32>
  return %y#0 : tensor<64x32xf32>
}"""


@pytest.fixture
def modules(monkeypatch):
    """Each module that is compiled, apart from the empty ones that try a setting."""
    found, compile_module = [], norm_mlir._core.compile

    def record(*arguments):
        module = compile_module(*arguments)
        if module.functions():
            found.append(module)
        return module

    monkeypatch.setattr(norm_mlir._core, "compile", record)
    norm_mlir.cache_clear()
    return found


def is_split(module):
    return "kind = split" in dict(module.stages())["norm-choose-cpu-schedules"]


def test_ops_follow_the_chip_and_the_schedule(modules):
    x = normal((64, 32))
    with norm_mlir.configure(chip="sm_80", schedule="split"):
        results = norm_mlir.batch_norm(x, target="cuda-sim")
    contract.check(contract.batch_norm(x), results)
    ptx = modules[0].ptx()
    assert ".target sm_80" in ptx
    assert ".entry partial_main" in ptx


def test_a_warm_call_follows_a_change_and_its_end(modules):
    x = normal((64, 32))
    with norm_mlir.configure(sizes="static"):
        before = norm_mlir.batch_norm(x).y
        with norm_mlir.configure(schedule="split", sizes="static"):
            contract.check(contract.batch_norm(x), norm_mlir.batch_norm(x))
        assert norm_mlir.batch_norm(x).y.tobytes() == before.tobytes()
    assert list(map(is_split, modules)) == [False, True]


def test_pytorch_follows_in_both_directions(modules):
    torch = pytest.importorskip("torch")
    from norm_mlir.torch import BatchNorm1d

    with norm_mlir.configure(schedule="split"):
        BatchNorm1d(32)(torch.randn(64, 32, requires_grad=True)).sum().backward()
    assert list(map(is_split, modules)) == [True, True]


def test_a_target_ignores_what_it_lacks():
    x = normal((64, 32))
    with norm_mlir.configure(chip="sm_80", schedule="team"):
        contract.check(contract.batch_norm(x), norm_mlir.batch_norm(x))


def test_compile_takes_the_settings_as_defaults():
    with norm_mlir.configure(chip="sm_80", schedule="split"):
        module = norm_mlir.compile(PROGRAM, "cuda-sim", chip="sm_86")
    assert ".target sm_86" in module.ptx
    assert "kind = split" in module.schedules()[0][0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chip": "sm_60"}, "unknown chip 'sm_60'"),
        ({"schedule": "fast"}, "schedule .*'fast'"),
        ({"sizes": "any"}, "sizes .*'any'"),
    ],
)
def test_a_bad_setting_is_refused_and_changes_nothing(settings, message):
    with pytest.raises(ValueError, match=message):
        norm_mlir.configure(**settings)
    assert norm_mlir._dispatch.kernels.get_settings() == (None, None, "auto")
