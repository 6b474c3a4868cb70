import pytest

from tinylip.lipreading.models import parekh, pretraining
from tinylip.training import plots


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    """A narrow LSTM, little pre-training, and no pictures for the single runs."""
    monkeypatch.setenv("TINYLIP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(parekh, "HIDDEN", 8)
    monkeypatch.setattr(pretraining, "TRAINING_FRAMES", 32)
    monkeypatch.setattr(pretraining, "VALIDATION_FRAMES", 8)
    monkeypatch.setattr(plots, "curves", lambda *_: b"")
    monkeypatch.setattr(plots, "confusion", lambda *_: b"")


@pytest.fixture
def undrawn(monkeypatch):
    """Laying out and drawing take most of a small experiment's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
