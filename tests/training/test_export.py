import json

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops
from tinylip.errors import InputError
from tinylip.lipreading import MODELS, Preprocessing, Run, export
from tinylip.lipreading.models import recipe_for
from tinylip.training.export import load_torch, to_onnx, to_torch

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def shaken(model):
    """Zero biases and unit variances would hide mistakes."""
    for name, x in model._tensors().items():
        x.assign(x.data * 1.3 if name.endswith("var") else x.data + 0.05 * normal(*x.shape))
    return model.eval()


def session(file):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(file, options)


def check(model, *inputs):
    pytest.importorskip("onnx")
    named = {f"x{number}": x for number, x in enumerate(inputs)}
    runtime = session(to_onnx(model, named))
    for size in 1, 7:
        (theirs,) = runtime.run(None, {name: x[-size:] for name, x in named.items()})
        ours = model(*(tl.Tensor(x[-size:]) for x in inputs)).numpy()
        np.testing.assert_allclose(theirs, ours, atol=1e-4, rtol=0, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_gives_every_model_s_logits(name):
    pytest.importorskip("onnx")
    recipe = recipe_for(name)
    shape, labels = recipe.clip_shape(np.array([9]), 16, 24), ("a", "<b>", "ç")
    run = Run(recipe, shaken(recipe.build(shape, 3)), shape, labels, Preprocessing(), 9, {}, {}, {})
    runtime = session(export(run))
    for lengths in [9], [2, 9, 5, 7]:
        clips = [random.integers(256, size=(n, 16, 24), dtype=np.uint8) for n in lengths]
        feed = dict(zip(recipe.input_names, recipe.batch(clips, shape), strict=True))
        np.testing.assert_allclose(runtime.run(None, feed)[0], run.logits(clips), atol=1e-4, rtol=0)
    metadata = runtime.get_modelmeta().custom_metadata_map
    assert tuple(json.loads(metadata["labels"])) == labels
    assert Preprocessing.from_dict(json.loads(metadata["preprocessing"])) == run.preprocessing


def test_a_sentence_model_is_exported_for_longer_clips_and_a_word_model_is_not(word_run):
    pytest.importorskip("onnx")
    recipe, shape = recipe_for("lipnet"), (4, 8, 8)
    run = Run(recipe, recipe.build(shape, 3), shape, ("", "a", "b"), Preprocessing(), 4, {}, {}, {})
    assert session(export(run, frames=11)).get_outputs()[0].shape == ["batch", 11, 3]
    with pytest.raises(InputError, match="always reads 16 frames"):
        export(word_run, frames=24)


def test_any_geometry_is_exported():
    model = nn.Sequential(
        nn.Conv2D(2, 3, (2, 3), padding="same", dilation=(1, 2)),
        nn.BatchNorm(3),
        nn.MaxPool2D(3, 2, 1, ceil_mode=True),
        nn.ConvTranspose2D(3, 4, 3, stride=(2, 3), padding=(1, 0), output_padding=(1, 2)),
        nn.AvgPool2D(3, 2, 1, ceil_mode=True),
        nn.Conv2D(4, 2, 3, stride=2, bias=False),
        nn.Dropout(0.5),
        nn.Softmax(1),
    )
    check(shaken(model), normal(7, 10, 12, 2))


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU])
@pytest.mark.parametrize("sequences", [True, False])
def test_recurrent_layers_are_exported_with_their_lengths(kind, sequences):
    model = shaken(kind(3, 4, return_sequences=sequences, bidirectional=True))
    check(model, normal(7, 6, 3), np.array([6, 2, 3, 1, 5, 4, 2]))


def test_any_forward_of_tensor_ops_is_exported():
    def forward(x):
        both = ops.concatenate([x, x[:, :, ::-1]])
        both = ops.pad(both - both.mean(1, keepdims=True), [(0, 0), (1, 0), (0, 2)], 0.5)
        mixed = both[: len(x)] * ops.sigmoid(both[len(x) :]).transpose(0, 2, 1).mT
        return ops.stack([ops.log_softmax(mixed.max(1)), mixed[..., -1, :] ** 2], axis=-1)

    check(nn.Sequential(forward), normal(7, 4, 5))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x: x - x.data.mean(1, keepdims=True), "raw arrays"),
        (lambda x: ops.where(x > 0, x, 0), "raw arrays"),
        (lambda x: x[:, [1, 0]], "indexes with an array"),
        (tl.custom_op(lambda x: (x * x, lambda g: (2 * x * g,))), "no translation"),
    ],
)
def test_what_cannot_be_traced_is_refused_not_frozen_in(forward, message):
    pytest.importorskip("onnx")
    with pytest.raises(InputError, match=message):
        to_onnx(nn.Sequential(forward), {"x": normal(5, 3)})


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x - x[:4].sum(axis=0),
        lambda x: x - x[-3:].sum(axis=0),
        lambda x: x - x[:2].mean(axis=0),
        lambda x: x[:1000].sum(axis=1),
        lambda x: x[::1000],
        lambda x: x[: len(x) // 2 + 1],
        lambda x: x[:, : len(x)],
        lambda x: x * max(len(x), 32),
        lambda x: x + 1 if len(x) == 1 else x,
        lambda x: ops.pad(x, [(0, 0), (len(x), 0)]),
    ],
)
def test_what_is_right_only_for_the_traced_batch_sizes_is_refused(forward):
    pytest.importorskip("onnx")
    with pytest.raises(
        InputError, match=r"does not treat every batch alike|changes with the batch"
    ):
        to_onnx(nn.Sequential(forward), {"x": normal(5, 3)})


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x - x[:1] + x[-1] * x.sum(axis=0),
        lambda x: x[:, None, 1:] - x[None, ::-1, :-1],
        lambda x: x[:, :9].reshape(len(x), 3, 1)[:, :2] * 2,
        lambda x: (x[1:] - x[:-1]).reshape(-1, 1, 3).transpose(1, 0, 2),
    ],
)
def test_sizes_that_follow_the_batch_are_exported(forward):
    check(nn.Sequential(forward), normal(7, 3))


def test_a_length_is_never_frozen_in():
    pytest.importorskip("onnx")

    class Trimmed(nn.Module):
        def forward(self, x, lengths):
            return x[:, : int(lengths.max())].sum(axis=1)

    for lengths in [6, 2, 3, 1, 5], [6, 2, 6, 1, 5], [4] * 5:
        with pytest.raises(ValueError, match=r"every batch alike|examples of 'lengths' are all"):
            to_onnx(Trimmed(), {"x": normal(5, 6), "lengths": np.array(lengths)})


def test_integers_come_from_pytorch_exactly():
    torch, model = pytest.importorskip("torch"), nn.Module()
    model.count = nn.Buffer(np.zeros(1, np.int64))
    load_torch(model, {"count": torch.tensor([2**53 + 1])})
    assert model.count.item() == 2**53 + 1


def twins(kind):
    """The same layers in both engines, an input, and how to run PyTorch's on it."""
    torch = pytest.importorskip("torch")
    theirs = torch.nn
    if kind == "conv":
        ours = nn.Sequential(
            *(nn.Conv3D(2, 3, (1, 2, 3)), nn.BatchNorm(3), nn.Flatten(), nn.Dense(36, 12)),
            *(nn.Reshape(2, 3, 2), nn.ConvTranspose2D(2, 3, 2), nn.Flatten(), nn.Dense(36, 2)),
        )
        twin = theirs.Sequential(
            *(theirs.Conv3d(2, 3, (1, 2, 3)), theirs.BatchNorm3d(3), theirs.Flatten()),
            *(theirs.Linear(36, 12), theirs.Unflatten(1, (2, 2, 3))),
            *(theirs.ConvTranspose2d(2, 3, 2), theirs.Flatten(), theirs.Linear(36, 2)),
        )
        x = normal(4, 2, 4, 4, 2)
        return ours, twin, x, lambda: twin.eval()(torch.from_numpy(x).movedim(-1, 1))
    twin, x = getattr(theirs, kind)(3, 4, batch_first=True, bidirectional=True), normal(4, 5, 3)
    return (
        getattr(nn, kind)(3, 4, bidirectional=True),
        twin,
        x,
        lambda: twin(torch.from_numpy(x))[0],
    )


@pytest.mark.parametrize("kind", ["conv", "RNN", "LSTM", "GRU"])
def test_weights_move_from_and_to_pytorch(kind):
    torch = pytest.importorskip("torch")
    ours, twin, x, run_twin = twins(kind)
    load_torch(ours, twin.state_dict())
    np.testing.assert_allclose(ours.eval()(x).numpy(), run_twin().detach(), atol=1e-5)
    twin.load_state_dict(to_torch(shaken(ours), torch.from_numpy))
    np.testing.assert_allclose(ours(x).numpy(), run_twin().detach(), atol=1e-5)


def test_a_pytorch_state_that_does_not_fit_changes_nothing():
    model = nn.Dense(2, 3)
    before = model.weight.numpy()
    with pytest.raises(ValueError, match=r"'bias' is missing, 'weight' has shape \(2, 3\)"):
        load_torch(model, {"weight": np.ones((2, 3))})
    assert np.array_equal(model.weight.numpy(), before)


def test_tensors_pass_through_numpy_and_dlpack():
    x = tl.Tensor(normal(2, 3), requires_grad=True)
    assert np.array_equal(np.asarray(x), x.data) and np.array_equal(np.from_dlpack(x), x.data)
