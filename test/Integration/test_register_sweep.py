"""No shape may spill, and forward row norms must leave room for several blocks."""

import pytest
from cases import ROW_NORMS
from counting import sweep

CASES = sweep.list_cases()


def test_the_sweep_has_every_width_and_form():
    assert len(set(map(str, CASES))) == 500
    widths = [case.channels for case in CASES if case.op in ROW_NORMS]
    assert widths == list(range(64, 16384 + 1, 64))
    forms = {(case.op, case.element, case.channels_last) for case in CASES}
    assert len(forms) == 3 * (2 + 2 * 2)


def each_compilation():
    """A quick run takes one in 199, which is prime to the chips and directions."""
    for index, each in enumerate(sweep.list_compilations()):
        marks = [pytest.mark.full] * (index % 199 != 0)
        yield pytest.param(*each, marks=marks)


@pytest.mark.parametrize(("case", "direction", "chip"), [*each_compilation()], ids=str)
def test_registers_suffice(case, direction, chip):
    assert not sweep.find_faults(case, direction, chip)
