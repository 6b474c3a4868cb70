import numpy as np
import pytest

import tinylip as tl
from tests.training.problem import at_step, ctrl_c
from tinylip import nn
from tinylip.errors import InputError
from tinylip.lipreading import evaluate, load_run, predict, train
from tinylip.training.step import Step

QUICK = {"frames": 4, "epochs": 2}


class LSTM(nn.Module):
    """Named like one of our models, which it must not be taken for."""

    def __init__(self, classes=6):
        self.norm, self.classifier = nn.BatchNorm(1), nn.Dense(4 * 8 * 16, classes)

    def forward(self, clips):
        return self.classifier(self.norm(clips).reshape(len(clips), -1))


class Paired(LSTM):
    def forward(self, clips):
        return super().forward(clips), None


def weights(module):
    return [x.numpy().tobytes() for x in module.state_dict().values()]


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("tinylip.training.plots.curves", lambda *_: b"")
    monkeypatch.setattr("tinylip.training.plots.confusion", lambda *_: b"")


@pytest.fixture
def run(word_data, tmp_path):
    return train(word_data, tmp_path / "run", LSTM(), **QUICK)


def test_a_module_is_trained_in_place_and_reads_the_same_after_loading(
    word_data, word_videos, tmp_path
):
    module, video = LSTM(), next(word_videos.rglob("*.mp4"))
    before = weights(module)
    run = train(word_data, tmp_path, module, **QUICK)
    assert run.model is module and weights(module) != before
    loaded = load_run(tmp_path, model=LSTM())
    assert weights(loaded.model) == weights(module)
    assert evaluate(loaded).figures() == run.evaluation.figures()
    assert predict(loaded, video).ranking == predict(run, video).ranking


def test_its_run_opens_only_with_a_module_that_fits(run, word_run, command):
    with pytest.raises(InputError, match="your own LSTM, and a run does not store its code"):
        load_run(run.path)
    with pytest.raises(InputError, match=r"not \(2, 5\)"):
        load_run(run.path, model=LSTM(classes=5))
    with pytest.raises(InputError, match="'cnn3d', not a module of your own"):
        load_run(word_run.path, model=LSTM())
    status, _, err = command("evaluate", run.path)
    assert status == 1 and "In Python" in err


@pytest.mark.parametrize(
    ("make", "frames", "message"),
    [
        (lambda: LSTM(classes=5), 4, r"6 words.* \(2, 6\), not \(2, 5\)"),
        (Paired, 4, "not a tuple"),
        (LSTM, 5, r"cannot read clips .* \(2, 5, 8, 16, 1\).*`frames`"),
        (nn.Flatten, 4, "no parameters"),
    ],
)
def test_a_module_that_does_not_fit_is_refused_before_anything_is_written(
    word_data, tmp_path, make, frames, message
):
    with pytest.raises(InputError, match=message):
        train(word_data, tmp_path / "run", make(), frames=frames)
    assert not (tmp_path / "run").exists()


def test_a_class_in_place_of_an_instance_is_refused(word_data):
    with pytest.raises(TypeError, match="an instance of"):
        train(word_data, model=LSTM)


def test_a_resumed_run_ends_as_if_it_had_never_stopped(run, word_data, tmp_path, monkeypatch):
    stop, update = at_step(2, ctrl_c), Step._update
    monkeypatch.setattr(Step, "_update", lambda self: (stop(), update(self)))
    tl.manual_seed(0)
    with pytest.raises(KeyboardInterrupt):
        train(word_data, tmp_path / "stopped", LSTM(), **QUICK)
    with pytest.raises(InputError, match="does not store its code"):
        train(word_data, tmp_path / "stopped", resume=True)
    resumed = train(word_data, tmp_path / "stopped", LSTM(), resume=True)
    assert weights(resumed.model) == weights(run.model)


def test_transfer_starts_from_its_weights_and_leaves_them_alone(run, word_data):
    before, old = weights(run.model), run.model.classifier.weight.numpy()
    still = {"epochs": 1, "lr": 1e-9}
    for tuned, columns in (
        (train(word_data, init=run, **still), slice(None)),
        (train(word_data, None, LSTM(), init=run.path, **still), slice(None)),
        (train(word_data, None, LSTM(3), init=run, words=run.labels[3:], **still), slice(3, None)),
    ):
        np.testing.assert_allclose(
            tuned.model.classifier.weight.numpy(), old[:, columns], atol=1e-6
        )
    assert weights(run.model) == before


def test_a_module_of_another_class_is_refused(run):
    with pytest.raises(InputError, match="class LSTM, not Paired"):
        load_run(run.path, model=Paired())


def test_tuning_the_last_layer_leaves_no_other_frozen(run, word_data):
    module = LSTM()
    module.norm.bias.requires_grad = False  # the user's own choice stays
    train(word_data, None, module, init=run, tune="last", epochs=1)
    assert weights(module.norm) == weights(run.model.norm)
    assert [x.requires_grad for x in module.parameters()] == [True, False, True, True]
    assert not module.norm.frozen


@pytest.mark.parametrize("epochs", [2.5, True])
def test_a_count_must_be_a_whole_number(word_data, epochs):
    with pytest.raises(InputError, match="whole number"):
        train(word_data, None, LSTM(), frames=4, epochs=epochs)
