"""The peers' models, derived from tinylip's, compute the same thing in every variant."""

from typing import get_args

import numpy as np
import pytest

import tinylip as tl
from benchmarks.engines import ENGINES, ours
from benchmarks.harness.agreement import compare
from benchmarks.suites.models import INFERENCE
from benchmarks.workload import (
    CTC,
    CrossEntropy,
    SquaredError,
    Task,
    Workload,
    layers_of,
    noise,
    perturbed,
)
from tinylip import nn


def reader():
    return nn.Sequential(
        nn.Conv3D(1, 3, 3, padding="same", bias=False),
        nn.BatchNorm(3),
        nn.ReLU(),
        nn.MaxPool3D((1, 2, 2), ceil_mode=True),
        nn.Flatten(2),
        nn.Dropout(0.5),
        nn.GRU(36, 4, bidirectional=True),
        nn.RNN(8, 4),
        nn.Dense(4, 5),
        CTC(np.array([[1, 1], [2, 4]]), frames=6),
    )


def classifier():
    return nn.Sequential(
        nn.Flatten(2),
        nn.Conv1D(35, 4, 2, dilation=2),
        nn.AvgPool1D(3, 1, 1),
        nn.LSTM(4, 3, return_sequences=False, bidirectional=True),
        CrossEntropy(np.array([0, 5])),
    )


def autoencoder():
    return nn.Sequential(
        lambda x: x.reshape(12, 5, 7, 1),
        nn.Conv2D(1, 4, 3, 2, 1),
        nn.MaxPool2D(3, 2, 1),
        nn.Sequential(nn.Flatten(), nn.Dense(16, 12), nn.Tanh(), nn.Reshape(2, 2, 3)),
        nn.ConvTranspose2D(3, 2, 3, 2, 1, (1, 0)),
        nn.Sigmoid(),
        SquaredError(noise(12, 4, 3, 2)),
    )


def workloads():
    for build in reader, classifier, autoencoder:
        yield Workload(perturbed(build()), noise(2, 6, 5, 7, 1)).without_dropout()
    for task in get_args(Task)[1:]:
        yield Workload(perturbed(reader()[:4]), noise(2, 6, 5, 7, 1), task)


def results(build):
    call, read, _ = build()
    return read(call())


@pytest.mark.parametrize("tuned", [False, True])
def test_pytorch_agrees(tuned):
    pytorch = pytest.importorskip("benchmarks.engines.pytorch")
    for workload in workloads():
        with tl.use_backend("reference"):
            expected = results(ours.variants(workload)[""])
        for build in pytorch.variants(workload, tuned).values():
            assert compare(workload, results(build), expected) < 1e-3


@pytest.mark.slow
@pytest.mark.skipif(not ENGINES["jax"].installed, reason="needs JAX")
def test_jax_agrees():
    from benchmarks.harness.track import Track

    with Track([ENGINES["reference"], ENGINES["jax"]], threads=1) as track:
        for workload in workloads():
            row = track.race("twin", workload, 0.001)
            assert row.judge == "jax"
            assert row.entries["reference"].error < 1e-3, row


@pytest.mark.parametrize("name", ["tinylip", "lipnet", "autoencoder"])
def test_a_spelled_out_model_still_matches_its_forward_method(name):
    workload = INFERENCE[name]()
    model, x = workload.model.eval(), tl.Tensor(workload.x)
    with tl.use_backend("reference"), tl.no_grad():
        row = nn.Sequential(*layers_of(model))
        np.testing.assert_allclose(row(x).numpy(), model(x).numpy(), atol=1e-6)
