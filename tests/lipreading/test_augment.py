from types import SimpleNamespace

import numpy as np
import pytest

from tinylip.lipreading.augment import Reframing, Retiming, mixed, sampled
from tinylip.lipreading.models import recipe_for
from tinylip.lipreading.models.splicing import Splicing, timings
from tinylip.lipreading.tasks.sentences import Sentences, frames_to_spell


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def test_sampling_interpolates_each_example_and_repeats_its_edges():
    x, places = uniform(3, 7), 12 * uniform(3, 20, seed=1) - 3
    expected = [np.interp(each, range(7), row) for each, row in zip(places, x, strict=True)]
    np.testing.assert_allclose(sampled(x, places), expected, atol=1e-6)


def test_reframing_at_no_strength_only_mirrors():
    clips, noise = uniform(2, 3, 4, 5, 1), uniform(2, Reframing.noise)
    noise[:, :2] = [[0, 0.9], [0, 0.1]]
    np.testing.assert_allclose(Reframing()(clips, noise), [clips[0], clips[1, :, :, ::-1]])


def test_reframing_moves_all_of_a_clip_s_frames_alike_and_within_its_limit():
    rows = np.broadcast_to(np.arange(21, dtype=np.float32)[:, None, None], (200, 2, 21, 4, 1))
    moved = Reframing(shift=0.1)(rows, uniform(200, Reframing.noise))
    assert moved.dtype == np.float32
    np.testing.assert_array_equal(moved[:, 0], moved[:, 1])
    assert 1.7 < np.abs(moved[:, 0, 10] - 10).max() <= 2.1


def test_retiming_never_plays_a_word_backwards():
    times = np.broadcast_to(np.arange(8, dtype=np.float32), (200, 8))
    played, _ = Retiming()(times, uniform(200, 1), uniform(200, Retiming.noise))
    assert np.diff(played).min() >= 0
    assert 1 < np.abs(played - times).max() < 2.5


def test_mixup_blends_targets_just_as_it_blends_clips():
    clips, shares = uniform(3, 2, 2), np.array([0, 0.25, 0.5], np.float32)
    blends, targets = mixed((clips, np.eye(3, dtype=np.float32)), shares)
    np.testing.assert_allclose(targets.diagonal(), 1 - shares)
    np.testing.assert_allclose(blends, np.tensordot(targets, clips, 1), atol=1e-6)


def test_the_word_model_s_augmentation_leaves_its_batch_as_it_was():
    batch = uniform(4, 8, 4, 4, 1), uniform(4, 1), np.array([2, 0, 1, 2])
    before = [x.copy() for x in batch]
    *_, targets = recipe_for("tinylip").augment(batch, uniform(4, 11), classes=3)
    assert targets.argmax(-1).tolist() == [2, 0, 1, 2]
    assert all(map(np.array_equal, batch, before))


def sentence_batch(texts, lengths, timed=True):
    """Each word lasts a frame more than it needs, and its frames hold its first letter's code."""
    clips, words = np.zeros((len(texts), max(lengths), 1, 1, 1), np.float32), []
    for number, text in enumerate(texts):
        edges = np.cumsum([number + 2, *(frames_to_spell(word) + 1 for word in text.split())])
        words.append(list(zip(text.split(), edges, edges[1:], strict=False)))
        for word, first, end in words[-1]:
            clips[number, first:end] = ord(word[0])
    data = SimpleNamespace(labels=texts, targets=np.arange(len(texts)), lengths=np.array(lengths))
    data.words_of = lambda index: words[index] if timed else []
    labels = Sentences().vocabulary(data)
    known, _ = timings(data, data.targets)
    return (clips, data.lengths, *Sentences().targets(data, labels), *known), labels


@pytest.mark.parametrize("timed", [True, False])
def test_spliced_frames_say_what_the_spliced_letters_spell(timed):
    texts = ["aaaaaa b c", "d e ffffff", "gg hh", "i"]  # the first two are too long to join
    batch, labels = sentence_batch(texts, [19, 20, 15, 9], timed)
    seen = set()
    for seed in range(60):
        result = Splicing()(batch, uniform(4, Splicing.noise, seed=seed))
        for clip, length, letters, count, spoken in zip(*result, strict=True):
            text = "".join(labels[letter] for letter in letters[:count])
            seen.add(text)
            assert frames_to_spell(text) <= length <= 20
            codes = clip[:length].ravel()
            shown = [chr(int(code)) for code in dict.fromkeys(codes[codes == np.roll(codes, 1)])]
            initials = [word[0] for word in text.split()]
            assert [x for x in shown if x != "\0"] == [x for x in initials if x in shown]
            assert len(set(spoken[:length]) - {0}) == (len(initials) if timed else 0)
    assert seen == set(texts) | ({"d hh"} if timed else set())
