"""Checkpoints and the MPI exchange, on CUDA."""

import pytest

from tests.training.problem import at_step, ctrl_c, train, weights
from tinylip.training.parallel import Team

pytestmark = pytest.mark.cuda


class Mirror:
    """Stands in for two ranks, of which the second always says what the first does."""

    rank, size = 0, 2

    def Allreduce(self, own, total):
        total[...] = 2 * own

    def allgather(self, value):
        return [value, value]

    def bcast(self, value):
        return value


def test_gradients_are_exchanged_as_on_the_cpu():
    cpu, cuda = (train(20, team=Team(Mirror()), device=device)[1] for device in ("cpu", "cuda"))
    for expected, row in zip(cpu, cuda, strict=True):
        assert row["train"] == pytest.approx(expected["train"], rel=1e-3)


def test_an_interrupted_run_resumes_exactly(tmp_path):
    options = {"device": "cuda", "checkpoint": tmp_path / "checkpoint"}
    with pytest.raises(KeyboardInterrupt):  # `on_step` runs only until the step is recorded
        train(20, on_step=at_step(4, ctrl_c), **options)
    assert weights(train(20, **options)[0]) == weights(train(20, device="cuda")[0])
