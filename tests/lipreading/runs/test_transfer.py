import numpy as np
import pytest

from tinylip.errors import InputError
from tinylip.lipreading import evaluate, prepare, split_data, train
from tinylip.lipreading.runs.transfer import thinned


def changed(run, source):
    before, after = source.model.state_dict(), run.model.state_dict()
    return {
        name.rpartition(".")[0]
        for name in before
        if before[name].numpy().tobytes() != after[name].numpy().tobytes()
    }


@pytest.mark.parametrize(
    ("tune", "layers", "moved"), [("last", None, 1), ("last", 2, 2), ("all", None, 5)]
)
def test_frozen_layers_stay_bit_identical(word_run, word_data, tune, layers, moved):
    run = train(word_data, init=word_run.path, tune=tune, layers=layers, epochs=1)
    assert len(changed(run, word_run)) == moved
    assert sum(x.requires_grad for x in run.model.parameters()) == 2 * moved


def test_a_new_vocabulary_keeps_what_was_learned_of_the_shared_words(word_run, word_data):
    words = word_data.labels[3:]
    run = train(word_data, init=word_run, tune="last", words=words, epochs=1, lr=1e-9)
    assert run.labels == words
    old, new = (each.model[-1].weight.numpy() for each in (word_run, run))
    np.testing.assert_allclose(new, old[:, 3:], atol=1e-6)


def test_clips_that_the_first_run_learned_are_never_tested_on(word_run, word_data):
    halves = word_data.select(speakers=["speaker01"]), word_data
    first = train(halves[0], model="lstm-small", epochs=1)
    second = train(halves[1], init=first, seed=5, epochs=1)
    seen = np.r_[first.split["train"], first.split["validation"]]
    assert not np.isin(second.split["test"], seen).any()
    assert evaluate(second, halves[0]).overlap >= len(seen)


def test_clips_prepared_at_another_size_can_be_tuned_on(word_run, word_videos, tmp_path):
    prepare(word_videos / "speaker01", tmp_path, crop="none", height=12, width=20, workers=1)
    run = train(tmp_path, init=word_run, epochs=1)
    assert run.clip_shape == word_run.clip_shape and run.preprocessing.height == 12


def test_another_model_cannot_take_the_weights(word_run, word_data):
    with pytest.raises(InputError, match='with `model="cnn3d"`, not lstm'):
        train(word_data, model="lstm", init=word_run)


def test_a_fraction_keeps_every_word_and_the_held_out_clips(word_data):
    split = split_data(word_data)
    small, large = (thinned(split, word_data, share, seed=0) for share in (0.01, 0.5))
    assert sorted(word_data.targets[small.train]) == list(range(6))
    assert set(small.train) < set(large.train) < set(split.train)
    assert np.array_equal(small.test, split.test)
