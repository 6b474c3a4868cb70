"""The training loop, the named models and the command line, on CUDA."""

import json

import numpy as np
import pytest

import tinylip as tl
from tinylip import lipreading, nn, ops
from tinylip.lipreading import MODELS, build_model
from tinylip.training.examples import Examples
from tinylip.training.fit import fit
from tinylip.training.phase import Phase, Settings, classification

from .emulator import memory

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def narrow_two_phase_models(monkeypatch):
    """At their real widths, emulating these two would take many minutes."""
    monkeypatch.setattr("tinylip.lipreading.models.parekh.HIDDEN", 8)
    monkeypatch.setattr("tinylip.lipreading.models.parekh.FILTERS", (4, 5))
    monkeypatch.setattr("tinylip.lipreading.models.pretraining.TRAINING_FRAMES", 32)
    monkeypatch.setattr("tinylip.lipreading.models.pretraining.VALIDATION_FRAMES", 4)


def train(model, shape, device, count=12, **settings):
    generator = np.random.default_rng(0)
    clips = generator.standard_normal((count, *shape), np.float32)
    examples = Examples.of(clips, generator.integers(2, size=count))
    validation = Examples.of(*(array[:2] for array in examples.arrays))
    settings = Settings(**{"epochs": 2, "batch_size": 4, "lr": 0.003} | settings)
    history = fit(
        model,
        Phase("all", model, classification(model), examples, validation, settings),
        device=device,
    )
    return [[row[part]["loss"] for part in ("train", "validation")] for row in history]


@pytest.mark.parametrize("name", ["cnn3d-small", "lstm-small", "cnn3d-toy", "rnn-toy"])
def test_fit_follows_the_cpu(name):
    losses = {}
    for device in ("cpu", "cuda"):
        tl.manual_seed(0)
        model = build_model(name, (4, 4, 5), classes=2)
        losses[device] = train(model, (4, 4, 5, 1), device, clip_norm=1.0, average=0.5)
    np.testing.assert_allclose(losses["cuda"], losses["cpu"], rtol=2e-4)


@pytest.mark.emulated
def test_longer_epochs_add_replays_but_no_transfers(monkeypatch):
    monkeypatch.setattr("tinylip.training.fit.LOOK_SECONDS", 1e9)
    counts = []
    for count in (12, 32):
        memory.counts.clear()
        train(nn.Dense(3, 2), (3,), "cuda", count)
        counts.append(memory.counts.copy())
    assert counts[1]["replays"] - counts[0]["replays"] == 2 * 20 // 4
    assert counts[1]["downloads"] == counts[0]["downloads"]
    assert counts[1]["uploads"] <= counts[0]["uploads"]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_model_gives_the_gradients_of_the_cpu_when_replayed(name):
    shape = (8, 16, 16)
    clips = tl.Tensor(np.random.default_rng(0).standard_normal((2, *shape, 1), np.float32))
    grads = {}
    for device in ("cpu", "cuda"):
        tl.manual_seed(0)
        model = build_model(name, shape, classes=3).to(device)

        @tl.capture
        def step(clips, model=model):
            model.zero_grad()
            ops.tanh(model(clips)).mean().backward()

        for _ in range(2):
            step(clips.to(device))
        found = [x.grad.numpy().ravel() for x in model.parameters() if x.grad is not None]
        grads[device] = np.concatenate(found)
    assert np.linalg.norm(grads["cuda"] - grads["cpu"]) < 1e-3 * np.linalg.norm(grads["cpu"])


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_recipe_trains_as_on_the_cpu(name, word_data):
    """With its own augmentation, objective and phases, on batches small enough to emulate."""
    if name == "lipnet":
        pytest.importorskip("rapidfuzz")  # scores its sentences
    data = word_data.select(words=word_data.labels[:2], speakers=word_data.speakers[:1])
    options = {"epochs": 1, "batch_size": 2, "frames": 8}
    losses = {}
    for device in ("cpu", "cuda"):
        run = lipreading.train(data, None, name, device=device, **options)
        losses[device] = [row["train"]["loss"] for row in run.history]
    np.testing.assert_allclose(losses["cuda"], losses["cpu"], rtol=1e-2)


@pytest.mark.parametrize(("trains", "reads"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_trained_on_one_device_loads_on_the_other(
    command, word_data, tmp_path, trains, reads
):
    run, options = tmp_path / "run", ("--model", "cnn3d-toy", "--epochs", 2)
    status, _, err = command("train", word_data.path, "--out", run, *options, "--device", trains)
    assert status == 0, err
    status, out, err = command("evaluate", run, "--json", "--device", reads)
    assert status == 0, err
    got, expected = json.loads(out), json.loads((run / "evaluation.json").read_text())
    assert got["accuracy"] == expected["accuracy"]
    assert got["calibration_error"] == pytest.approx(expected["calibration_error"], abs=1e-4)
