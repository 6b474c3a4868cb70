"""Fixtures for any test that needs clips or a trained run. Do not change what they return."""

import pytest

from tinylip.cli import main
from tinylip.lipreading import prepare, train
from tinylip.lipreading.data import render_words


@pytest.fixture(scope="session")
def word_videos(tmp_path_factory):
    """Synthetic SPEAKER/WORD/take.mp4: 3 speakers say 6 words 5 times."""
    return render_words(tmp_path_factory.mktemp("word-videos"), speakers=3, repetitions=5)


@pytest.fixture(scope="session")
def word_data(word_videos, tmp_path_factory):
    """Those videos, prepared at 8×16."""
    out = tmp_path_factory.mktemp("word-data")
    return prepare(word_videos, out, crop="none", height=8, width=16, workers=1)


@pytest.fixture(scope="session")
def word_run(word_data, tmp_path_factory):
    """A cnn3d that has learned them."""
    out = tmp_path_factory.mktemp("word-run")
    return train(word_data, out, "cnn3d", epochs=25, batch_size=8)


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run `tinylip ...` in this process. Gives its status, standard output and standard error."""
    monkeypatch.setenv("TINYLIP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run
