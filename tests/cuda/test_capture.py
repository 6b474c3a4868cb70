"""Training on CUDA follows the CPU, and a replayed step is the same as an ordinary one."""

import gc

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops, optim
from tinylip_kernels.cuda.device import cupy

from .emulator import memory

pytestmark = pytest.mark.cuda


def cnn3d():
    def block(channels, filters):
        return nn.Conv3D(channels, filters, 3, padding="same"), nn.ReLU(), nn.MaxPool3D(2)

    head = nn.Flatten(), nn.Dense(16, 16), nn.ReLU(), nn.Dropout(0.25), nn.Dense(16, 2)
    return nn.Sequential(*block(1, 8), *block(8, 16), *head), (4, 5, 6, 1)


def lstm():
    layers = nn.LSTM(9, 16), nn.LSTM(16, 32, return_sequences=False), nn.Dense(32, 2)
    return nn.Sequential(*layers), (5, 9)


def dense():
    return nn.Sequential(nn.Dense(3, 4), nn.BatchNorm(4), nn.ReLU(), nn.Dense(4, 2)), (3,)


class Trainer:
    def __init__(self, build, device="cuda", wrap=lambda step: step):
        tl.manual_seed(0)
        model, self.shape = build()
        self.model, self.device = model.to(device), device
        self.optimizer = optim.Adam(model.parameters(), lr=0.01)
        self.generator, self.python_runs = np.random.default_rng(0), 0
        self.step = wrap(self.step)

    def step(self, clips, labels):
        self.python_runs += 1
        self.optimizer.zero_grad()
        loss = ops.cross_entropy(self.model(clips), labels)
        loss.backward()
        self.optimizer.step()
        return loss

    def batch(self, size=3):
        clips = tl.Tensor(self.generator.normal(size=(size, *self.shape)), dtype=np.float32)
        return clips.to(self.device), self.generator.integers(2, size=size)

    def train(self, sizes):
        """The losses are read only at the end, so each must have memory of its own."""
        losses = []
        for size in sizes:
            losses.append(self.step(*self.batch(size)))
            self.optimizer.lr *= 0.9
        return [loss.item() for loss in losses]

    def values(self):
        grads = [x.grad for x in self.model.parameters() if x.grad is not None]
        tensors = [*self.model.state_dict().values(), *grads]
        return np.concatenate([x.numpy().ravel() for x in tensors])


@pytest.mark.parametrize("build", [cnn3d, lstm])
def test_training_follows_the_cpu_and_its_replay_is_exact(build):
    sizes = [3] * 5
    expected = Trainer(build, "cpu").train(sizes)
    eager = Trainer(build)
    losses = eager.train(sizes)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)

    replayed = Trainer(build, wrap=tl.capture)
    assert replayed.train(sizes) == losses
    np.testing.assert_array_equal(replayed.values(), eager.values())
    assert replayed.python_runs == 2


def assert_same_as_eager(script):
    eager, replayed = Trainer(dense), Trainer(dense, wrap=tl.capture)
    assert script(replayed) == script(eager)
    np.testing.assert_array_equal(replayed.values(), eager.values())
    return replayed


def test_each_batch_size_has_a_graph_of_its_own():
    assert assert_same_as_eager(lambda t: t.train([4, 4, 2, 4, 2, 2, 4])).python_runs == 4


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.model.layers[0].freeze(),
        lambda t: t.model.eval(),
        lambda t: t.model.to("cpu").to("cuda"),
        lambda t: setattr(t, "optimizer", optim.SGD(t.model.parameters(), lr=0.5)),
        lambda t: t.model.load_state_dict({k: x * 2 for k, x in t.model.state_dict().items()}),
    ],
    ids=["freeze", "eval", "move", "new optimizer", "load"],
)
def test_a_change_to_the_model_between_steps_is_followed(change):
    def script(trainer):
        before = trainer.train([3] * 3)
        change(trainer)
        return before + trainer.train([3] * 3)

    assert_same_as_eager(script)


def test_a_replay_counts_as_a_write_to_the_weights():
    trainer = Trainer(dense, wrap=tl.capture)
    trainer.train([3] * 3)
    stale = trainer.model(trainer.batch()[0]).sum()
    trainer.train([3])
    with pytest.raises(RuntimeError, match="changed after the forward pass"):
        stale.backward()


@pytest.mark.emulated
def test_a_replay_moves_nothing_between_host_and_device():
    trainer = Trainer(lstm, wrap=tl.capture)
    clips, labels = trainer.batch()
    labels = tl.Tensor(labels).to("cuda")
    for _ in range(3):
        memory.counts.clear()
        trainer.step(clips, labels)
    counts = [memory.counts[what] for what in ("uploads", "downloads", "launches", "replays")]
    assert counts == [0, 0, 0, 1]


def test_arguments_and_results_may_be_nested_and_constants_are_told_apart():
    @tl.capture
    def step(pair, *, scale):
        return {"sum": (pair[0] + pair[1]) * scale, "nothing": None}

    for value, scale in enumerate([2, 2, 2, 3, 3, 3, 2]):
        x = tl.Tensor([float(value)]).to("cuda")
        result = step((x, x * 10), scale=scale)
        assert (result["sum"].item(), result["nothing"]) == (11 * value * scale, None)


def test_ops_that_cupy_could_not_record_are_replayed():
    def step(x):
        rows = [x * scale for scale in range(70)]
        return ops.stack(rows, axis=1) @ ops.concatenate(rows).reshape(2, 3, 70)[:1]

    captured = tl.capture(step)
    for seed in range(3):
        x = tl.Tensor(np.random.default_rng(seed).normal(size=(2, 3)))
        np.testing.assert_allclose(captured(x.to("cuda")).numpy(), step(x).numpy(), atol=1e-9)


def test_on_the_host_the_step_just_runs():
    trainer = Trainer(dense, "cpu", wrap=tl.capture)
    assert trainer.train([3] * 4) == Trainer(dense, "cpu").train([3] * 4)
    assert trainer.python_runs == 4


def test_reading_a_value_inside_the_step_is_explained_and_leaves_the_gpu_usable():
    step, x = tl.capture(lambda x: x.sum().item()), tl.Tensor([1.0, 2.0]).to("cuda")
    step(x)
    with pytest.raises(RuntimeError, match=r"call \.item\(\) on the results"):
        step(x)
    assert (x * 2).sum().item() == 6


def test_a_step_that_accumulates_gradients_is_refused():
    model, x = nn.Dense(2, 1).to("cuda"), tl.Tensor([[1.0, 2.0]]).to("cuda")
    step = tl.capture(lambda x: model(x).sum().backward())
    step(x)
    with pytest.raises(RuntimeError, match="zero_grad"):
        step(x)


def test_a_step_that_rebinds_a_running_total_is_refused():
    total = x = tl.Tensor([1.0]).to("cuda")

    @tl.capture
    def step(x):
        nonlocal total
        total = (total + x).detach()

    step(x)
    with pytest.raises(RuntimeError, match="assign"):
        step(x)


def test_a_running_total_can_be_assigned():
    total, x = tl.Tensor([0.0]).to("cuda"), tl.Tensor([2.0]).to("cuda")
    step = tl.capture(lambda x: total.assign(total + x))
    for _ in range(4):
        step(x)
    assert total.item() == 8


def test_an_argument_that_wants_a_gradient_is_refused():
    with pytest.raises(ValueError, match="detach"):
        tl.capture(lambda x: x)(tl.Tensor([1.0], requires_grad=True).to("cuda"))


def test_a_dropped_graph_frees_its_memory_also_where_gradients_outlive_it(monkeypatch):
    cuda = cupy().cuda
    pool = cuda.MemoryPool()
    monkeypatch.setattr(cuda, "MemoryPool", lambda: pool)
    trainer = Trainer(lstm, wrap=tl.capture)
    trainer.train([3] * 3)
    model, held = trainer.model, pool.total_bytes()
    gradients = [x.grad.numpy() for x in model.parameters()]

    del trainer
    gc.collect()
    assert 0 < pool.total_bytes() < held
    np.testing.assert_equal([x.grad.numpy() for x in model.parameters()], gradients)
    model.zero_grad()
    assert pool.total_bytes() == 0
