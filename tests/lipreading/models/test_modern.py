import numpy as np
import pytest

from tinylip.lipreading import build_model, train
from tinylip.lipreading.models import recipe_for


@pytest.mark.parametrize(
    ("shape", "classes"), [((1, 1, 1), 2), ((29, 35, 47), 500), ((3, 96, 96), 9)]
)
def test_tinylip_stays_under_a_million_parameters_and_trains_them_all(shape, classes):
    model = build_model("tinylip", shape, classes)
    assert sum(x.size for x in model.parameters()) < 1_000_000
    logits = model(np.ones((2, *shape, 1), np.float32), np.ones((2, 1), np.float32))
    assert logits.shape == (2, classes)
    logits.sum().backward()
    assert all(np.isfinite(x.grad.numpy()).all() for x in model.parameters())


@pytest.mark.parametrize(("lengths", "frames"), [([2, 3], 8), ([9, 12, 900], 12), ([200], 32)])
def test_the_input_s_length_follows_the_clips(lengths, frames):
    assert recipe_for("tinylip").clip_shape(np.array(lengths), 30, 60) == (frames, 24, 32)


def test_the_duration_that_resampling_hides_reaches_the_model():
    recipe, shape = recipe_for("tinylip"), (8, 4, 4)
    frame = np.arange(16, dtype=np.uint8).reshape(1, 4, 4)
    clips, durations = recipe.batch([frame.repeat(n, axis=0) for n in (4, 16)], shape)
    np.testing.assert_allclose(clips[0], clips[1], atol=1e-5)
    short, long = recipe.build(shape, 3).eval()(clips, durations).numpy()
    assert np.abs(short - long).max() > 0.01


def test_the_default_model_learns_words_from_a_dozen_clips_each(word_data):
    run = train(word_data, epochs=15, batch_size=16)
    assert run.recipe.name == "tinylip"
    assert run.evaluation.accuracy > 0.8
