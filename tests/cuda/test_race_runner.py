"""tinylip's side of the race, on the device."""

import numpy as np
import pytest

from benchmarks.engines import ours
from benchmarks.suites.models import classifying
from tinylip import nn


@pytest.mark.cuda
def test_our_side_of_the_race_gives_the_same_results_replayed():
    workload = classifying(nn.Sequential(nn.LSTM(3, 4, False), nn.Dense(4, 2)), (2, 3, 3))
    results = []
    for runner in ours.runner(workload), ours.runner(workload, "cuda", graph=True):
        *_, last = (runner.call() for _ in range(3))
        results.append(runner.read(last))
    for name, expected in results[0].items():
        np.testing.assert_allclose(results[1][name], expected, atol=1e-5)
