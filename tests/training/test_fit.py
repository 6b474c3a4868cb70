import errno
import os
import threading
import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest

from tests.training.problem import at_step, ctrl_c, train, weights
from tinylip import nn, ops, random
from tinylip.errors import InputError
from tinylip.training import examples
from tinylip.training.checkpoint import Checkpoint
from tinylip.training.examples import Examples
from tinylip.training.fit import Diverged, fit
from tinylip.training.phase import Phase, Settings, classification

STEPS = 6 * (2 + 4)


@pytest.fixture
def file(tmp_path, monkeypatch):
    """A checkpoint that is written after every epoch, however short."""
    monkeypatch.setattr(Checkpoint, "due", lambda self, epoch_ended: epoch_ended)
    return tmp_path / "checkpoint"


def test_both_phases_learn():
    _, history = train(200)
    assert [row["phase"] for row in history] == ["reconstruct"] * 2 + ["classify"] * 4
    assert history[1]["train"]["loss"] < history[0]["train"]["loss"]
    assert history[-1]["validation"]["accuracy"] >= 0.85


def test_a_seed_decides_everything():
    first, again, other = (weights(train(seed=seed)[0]) for seed in (3, 3, 4))
    assert first == again != other


@pytest.mark.parametrize("loss", [1, np.nan])
def test_the_caller_s_random_state_is_untouched_even_by_a_failure(loss):
    model = nn.Sequential(nn.Dense(2, 2), nn.Dropout())

    def phase():
        head = nn.Dense(2, 1)
        rows = Examples.of(np.ones((4, 2), "f4"))
        return Phase("noise", model, lambda x: {"loss": head(model(x)).mean() * loss}, rows)

    before = random.get_state()
    with nullcontext() if loss == 1 else pytest.raises(Diverged):
        fit(model, phase, seed=5)
    assert random.get_state() == before


def test_an_integer_buffer_keeps_its_count_when_the_weights_are_averaged():
    model = nn.Dense(1, 1)
    model.calls = nn.Buffer(np.zeros(1, np.int64))

    def objective(x):
        model.calls.assign(model.calls.data + 1)
        return {"loss": model(x).mean()}

    rows = Examples.of(np.ones((4, 1), "f4"))
    fit(model, Phase("count", model, objective, rows, None, Settings(3, 2, average=0.5)))
    assert model.calls.item() == 6


def test_ctrl_c_at_any_step_resumes_exactly(file):
    model, history = train()
    for step in range(STEPS):
        with pytest.raises(KeyboardInterrupt):
            train(on_step=at_step(step, ctrl_c), checkpoint=file)
        remaining = []
        resumed, its_history = train(on_step=lambda: remaining.append(1), checkpoint=file)  # noqa: B023
        assert len(remaining) == STEPS - step - 1
        assert weights(resumed) == weights(model) and its_history == history
        file.unlink()


def test_a_long_epoch_is_saved_along_the_way(tmp_path, monkeypatch):
    monkeypatch.setattr("tinylip.training.checkpoint.LONGEST_SECONDS", 0)
    monkeypatch.setattr("tinylip.training.fit.LOOK_SECONDS", -1)
    with pytest.raises(ZeroDivisionError):
        train(on_step=at_step(16, lambda: 1 / 0), checkpoint=tmp_path / "checkpoint")
    position, _ = Checkpoint(tmp_path / "checkpoint").load()
    assert (position.phase, position.epoch, position.step) == (1, 0, 4)
    assert weights(train(checkpoint=tmp_path / "checkpoint")[0]) == weights(train()[0])


def test_a_full_disk_leaves_the_last_checkpoint_whole(file, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*checkpoint"):
        train(on_step=at_step(20, lambda: patch.setattr(os, "fsync", no_space)), checkpoint=file)
    assert list(file.parent.iterdir()) == [file]
    assert Checkpoint(file).load()[0].epoch == 1
    assert weights(train(checkpoint=file)[0]) == weights(train()[0])


def test_a_nan_stops_training_and_a_lower_rate_goes_on(file):
    model, steps = nn.Dense(1, 1), iter(range(99))

    def phase(lr):
        def objective(x):
            return {"loss": ops.mse_loss(model(x), x) * (np.nan if next(steps) == 5 else 1)}

        settings = Settings(4, 2, lr=lr, schedule="constant")
        return Phase("line", model, objective, Examples.of(np.ones((4, 1), "f4")), None, settings)

    with pytest.raises(Diverged, match="epoch 3: the loss became nan"):
        fit(model, phase(0.1), checkpoint=file)
    history = fit(model, phase(0.01), checkpoint=file)
    assert [row["lr"] for row in history] == pytest.approx([0.1, 0.1, 0.01, 0.01])
    assert np.isfinite(model.weight.numpy()).all()


def test_a_damaged_checkpoint_is_refused(file):
    train(checkpoint=file)
    file.write_bytes(file.read_bytes()[:-1] + b"\x55")
    with pytest.raises(InputError, match="is damaged"):
        train(checkpoint=file)


def test_overfitting_stops_early_and_the_best_weights_are_kept():
    model, x = nn.Dense(4, 2), np.eye(4, dtype=np.float32)
    labels = np.array([0, 1, 0, 1])
    sides = Examples.of(x, labels), Examples.of(x, 1 - labels)
    settings = Settings(epochs=50, lr=0.1, patience=3)
    history = fit(model, Phase("fit", model, classification(model), *sides, settings))
    assert [row["kept"] for row in history] == [True, False, False, False]
    loss = ops.cross_entropy(model(x), 1 - labels).item()
    assert loss == pytest.approx(history[0]["validation"]["loss"])


def test_the_last_weights_can_be_kept_whatever_the_validation_says():
    _, history = train(settings={"monitor": "last", "lr": 3, "schedule": "constant"})
    assert [row["kept"] for row in history[2:]] == [False, False, False, True]
    assert all(row["validation"] for row in history[2:])


def test_averaging_steadies_weights_that_jump_about():
    def error(average):
        model = nn.Dense(1, 50, bias=False)
        noise = np.random.default_rng(0).standard_normal((400, 50), np.float32)
        settings = Settings(1, 1, "sgd", lr=10, schedule="constant", average=average)

        def objective(x):
            return {"loss": ops.mse_loss(model.weight, x)}

        fit(model, Phase("mean", model, objective, Examples.of(noise), None, settings))
        return model.weight.numpy().std()

    assert error(0.5) < error(0) / 2


def test_examples_too_large_to_keep_are_prefetched_in_flat_memory(monkeypatch):
    monkeypatch.setitem(examples.KEPT_BYTES, "cpu", 1000)
    readers = set()

    def read(rows):
        readers.add(threading.current_thread())
        return np.ones((len(rows), 10_000), np.float32), rows

    streamed, order = Examples(2000, read).kept("cpu"), np.arange(2000)[::-1]
    tracemalloc.start()
    seen = [rows for _, rows in streamed.batches(order, examples.cut_up(2000, 10), "cpu")]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(np.concatenate(seen), order)
    assert peak < 4e6 and threading.current_thread() not in readers  # all of them are 80 MB


def test_kept_examples_are_read_once_unless_the_disk_is_full(monkeypatch):
    asked = []
    source = Examples(70, lambda rows: (asked.extend(rows) or rows * 2.0,))
    kept = source.kept("cpu")
    for _ in range(3):
        assert np.array_equal(np.concatenate([x for (x,) in kept.in_order(8)]), np.arange(70) * 2)
    assert len(asked) == 71  # the first is also read to learn its size

    def no_space():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tempfile.TemporaryFile", no_space)
    assert source.kept("cpu") is source


def test_no_batch_is_left_with_a_lone_example():
    assert examples.cut_up(9, 4) == [slice(0, 4), slice(4, 9)]
    assert examples.cut_up(10, 4)[-1] == slice(8, 10)
