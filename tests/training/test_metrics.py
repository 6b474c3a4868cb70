import numpy as np
import pytest

from tinylip.training import metrics


@pytest.mark.parametrize(
    ("right", "count", "interval"),
    [(0, 10, (0, 0.2775)), (10, 10, (0.7225, 1)), (50, 100, (0.4038, 0.5962))],
)
def test_the_wilson_interval(right, count, interval):
    assert metrics.wilson_interval(right, count) == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize("exaggeration", [0.5, 3])
def test_the_temperature_undoes_false_confidence(exaggeration):
    random = np.random.default_rng(0)
    honest = 2 * random.standard_normal((4000, 5))
    targets = (honest + random.gumbel(size=honest.shape)).argmax(-1)  # drawn from its softmax
    logits = exaggeration * honest
    temperature = metrics.fit_temperature(logits, targets)
    assert temperature == pytest.approx(exaggeration, rel=0.05)

    right = logits.argmax(-1) == targets
    before, after = (np.exp(metrics.log_probabilities(logits, t).max(-1)) for t in (1, temperature))
    assert metrics.calibration_error(after, right) < 0.03 < metrics.calibration_error(before, right)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = 30 * np.eye(4)
    temperature = metrics.fit_temperature(logits, np.arange(4))
    assert np.exp(metrics.log_probabilities(logits, temperature)).max() == pytest.approx(
        5 / 6, 1e-3
    )


def test_the_confusion_matrix_has_the_truth_in_its_rows():
    counts = metrics.confusion_matrix(np.array([0, 0, 2]), np.array([1, 1, 2]), 3)
    assert counts.tolist() == [[0, 2, 0], [0, 0, 0], [0, 0, 1]]
