import numpy as np
import pytest

import tinylip as tl
from tinylip.errors import InputError
from tinylip.lipreading import MODELS, build_model
from tinylip.lipreading.clips import padded, resampled, standardised
from tinylip.lipreading.models import recipe_for


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("cnn3d-toy", (2, 2, 2), 13),
        ("rnn-toy", (2, 2, 2), 11),
        ("cnn3d-small", (15, 15, 15), 10_658),
        ("lstm-small", (15, 15, 15), 17_634),
        ("cnn3d", (29, 30, 60), 96_218),
        ("lstm", (29, 30, 60), 122_626),
    ],
)
def test_parameter_counts_are_the_thesis_s(name, shape, parameters):
    model = build_model(name, clip_shape=shape, classes=2)
    assert sum(x.size for x in model.parameters()) == parameters
    logits = model(tl.Tensor(np.ones((1, *shape, 1), np.float32)))
    assert logits.shape == (1, 2)
    logits.sum().backward()
    assert all(x.grad is not None for x in model.parameters())


@pytest.mark.parametrize("name", MODELS)
def test_every_model_reads_blank_clips_of_any_length(name):
    recipe = recipe_for(name)
    shape = recipe.clip_shape(np.array([3, 5, 9]), 8, 16)
    clips = [np.full((length, 8, 16), 7, np.uint8) for length in (1, 5, 40)]
    logits = recipe.build(shape, 4).eval()(*map(tl.Tensor, recipe.batch(clips, shape)))
    assert (len(logits), logits.shape[-1], logits.dtype) == (3, 4, np.float32)
    assert np.isfinite(logits.numpy()).all()


def test_training_clips_move_up_and_down_as_a_whole():
    clips = np.random.default_rng(0).random((3, 2, 30, 4, 1), np.float32)
    noise = np.array([[0.1], [0.5], [0.9]], np.float32)
    (down, same, up), _ = recipe_for("cnn3d").augment((clips, None), noise)
    assert np.array_equal(down[:, 1:], clips[0, :, :-1]) and np.array_equal(down[:, 0], down[:, 1])
    assert np.array_equal(same, clips[1]) and np.array_equal(up[:, :-1], clips[2, :, 1:])


def test_an_unknown_model_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"no model 'resnet'.*cnn3d"):
        build_model("resnet", (2, 2, 2), 2)


def test_standardising_removes_brightness_and_contrast():
    clip = np.random.default_rng(0).integers(0, 100, (4, 6, 6)).astype(np.uint8)
    np.testing.assert_allclose(standardised(clip), standardised(2 * clip + 30), atol=1e-3)
    assert abs(standardised(clip).std() - 1) < 1e-3


@pytest.mark.parametrize(("align", "first"), [("start", 0), ("centre", 2), ("end", 4)])
def test_a_short_clip_is_padded_with_zeros(align, first):
    frames = padded(np.ones((2, 1, 1)), 6, align)
    assert np.flatnonzero(frames).tolist() == [first, first + 1]


def test_speeding_a_clip_up_skips_no_frame():
    for flash in np.eye(30)[:, :, None, None]:
        assert resampled(flash, 4).max() > 0.04
    np.testing.assert_allclose(resampled(np.full((3, 2, 2), 5), 7), 5, rtol=1e-6)
