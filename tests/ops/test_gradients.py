"""Every op's first and second derivatives against finite differences, on both host back ends."""

import pytest

import tinylip as tl
from tinylip.study.cases import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_derivatives_match_finite_differences(case, backend):
    report = tl.gradcheck(case.function, *case.inputs(), order=case.order, elements=48)
    assert report, report
    assert {row.order for row in report.rows} == set(range(1, case.order + 1))
    assert report.error < 1e-5


@pytest.mark.parametrize("case", [c for c in CASES if c.order == 1], ids=lambda case: case.name)
def test_a_missing_second_derivative_is_a_named_error(case):
    report = tl.gradcheck(case.function, *case.inputs(), order=2)
    assert not report
    assert f"'{case.name}' has no second derivative" in str(report)
