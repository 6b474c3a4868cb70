import numpy as np
import pytest

from tinylip.errors import InputError
from tinylip.lipreading import prepare
from tinylip.lipreading.data import DEMO_WORDS, render_words


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    source = render_words(folder / "videos", speakers=6, repetitions=5)
    return prepare(source, folder / "data", crop="none", workers=1)


def accuracy(data, describe):
    """Of a ridge classifier, on three speakers that it has not seen."""
    features = []
    for index in range(len(data)):
        clip = data.clip(index)[:, ::2, ::2] / data.clip(index).mean()
        features.append(describe(clip - clip[0]).ravel())
    x, seen = np.array(features), data.speaker_ids < 3
    gram = x[seen] @ x[seen].T
    ridge = np.trace(gram) / len(gram) * np.eye(len(gram))
    weights = x[seen].T @ np.linalg.solve(gram + ridge, np.eye(6)[data.targets[seen]])
    return np.mean((x[~seen] @ weights).argmax(axis=1) == data.targets[~seen])


def test_the_videos_prepare_as_speakers_and_words_of_varied_length(data):
    assert (len(data), data.labels, len(data.speakers)) == (180, DEMO_WORDS, 6)
    assert len(set(data.lengths)) > 4


def test_the_words_differ_only_in_the_order_of_their_frames(data):
    def in_order(clip):
        return np.array([third.mean(axis=0) for third in np.array_split(clip, 3)])

    def in_any_order(clip):
        return np.array([clip.min(axis=0), clip.mean(axis=0), clip.max(axis=0)])

    assert accuracy(data, in_order) > 0.9
    assert accuracy(data, in_any_order) < 0.33  # chance is 0.17


def test_a_folder_with_files_is_left_alone(data):
    with pytest.raises(InputError, match="already holds files"):
        render_words(data.source)
