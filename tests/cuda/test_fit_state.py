"""Checkpoints and the MPI exchange, on CUDA."""

import numpy as np
import pytest

from tests.training.problem import at_step, ctrl_c, train, weights
from tinylip import Tensor, manual_seed, nn, ops
from tinylip.training.examples import Examples
from tinylip.training.fit import fit
from tinylip.training.parallel import Team
from tinylip.training.phase import Phase, classification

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


def test_dropout_on_the_gpu_goes_on_as_if_there_had_been_no_training():
    ones, masks = Tensor(np.ones(64)).to("cuda"), []
    model = nn.Sequential(nn.Dense(2, 2), nn.Dropout())
    examples = Examples.of(np.ones((4, 2), "f4"), np.zeros(4, np.int64))
    for phases in [], [Phase("noise", model, classification(model), examples)]:
        manual_seed(1)
        if phases:
            fit(model, *phases, device="cuda")
        masks.append(ops.dropout(ones).numpy())
    np.testing.assert_array_equal(*masks)
