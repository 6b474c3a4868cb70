"""The two-phase models, on the synthetic words."""

from dataclasses import replace

import numpy as np
import pytest

import tinylip as tl
from tests.lipreading.footage import talking_face, write_video
from tinylip import nn
from tinylip.lipreading import Job, build_model, load_run, prepare, split_data, train
from tinylip.lipreading.data import Dataset
from tinylip.lipreading.models import parekh, pretraining, recipe_for
from tinylip.lipreading.models.parekh import FeatureLSTM, Normaliser, warp_time
from tinylip.training.fit import Loop, arrays_of


@pytest.fixture(scope="module", autouse=True)
def short_pretraining():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pretraining, "TRAINING_FRAMES", 320)
        patch.setattr(pretraining, "VALIDATION_FRAMES", 32)
        yield


@pytest.fixture
def small_lstm(monkeypatch):
    monkeypatch.setattr(parekh, "HIDDEN", 16)


@pytest.fixture(scope="module")
def cae_run(word_data, tmp_path_factory):
    return train(word_data, tmp_path_factory.mktemp("cae"), "cae-lstm", epochs=6, batch_size=16)


def job_for(name, data, split=None):
    recipe, shape = recipe_for(name), (4, data.preprocessing.height, data.preprocessing.width)
    model = recipe.build(shape, len(data.labels))
    return Job(recipe, model, shape, data.labels, data, split or split_data(data))


@pytest.mark.parametrize("shape", [(2, 28, 72), (2, 42, 72), (1, 1, 1), (3, 7, 5)])
def test_the_layers_are_the_paper_s_at_any_size(shape):
    model = build_model("cae-lstm", shape, 9)
    filters = [x.weight.shape[-1] for x in model.encoder if isinstance(x, nn.Conv2D)]
    assert (len(filters), filters[0], filters) == (5, 64, sorted(set(filters)))
    assert model.reader.lstm.directions[0].w_hh.shape == (512, 4 * 512)
    clips = tl.Tensor(np.ones((2, *shape, 1), np.float32))
    features = model.encode(clips)
    assert features.shape == (2, shape[0], 100)
    assert pretraining.Decoder(*shape[1:])(features[0]).shape == (*shape, 1)
    logits = model(clips)
    assert logits.shape == (2, 9)
    logits.sum().backward()
    assert all(x.grad is not None for x in model.parameters())


def test_both_phases_learn_and_the_run_opens_again(cae_run, word_data):
    losses = [x["validation"]["loss"] for x in cae_run.history if x["phase"] == "autoencoder"]
    assert losses[-1] < min(losses[0], 0.5)  # a flat grey would score 1
    assert cae_run.history[-1]["phase"] == "cae-lstm"
    assert cae_run.evaluation.accuracy > 3 * cae_run.evaluation.chance
    clips = [word_data.clip(0), word_data.clip(40)]
    np.testing.assert_array_equal(load_run(cae_run.path).logits(clips), cae_run.logits(clips))


def test_kept_features_give_the_logits_of_the_whole_model(cae_run, word_data):
    job = job_for("cae-lstm", word_data)
    job = replace(job, model=load_run(cae_run.path).model, clip_shape=cae_run.clip_shape)
    phase = job.recipe.phase(job)
    features, lengths, _ = map(tl.Tensor, phase.validation.arrays)
    whole = cae_run.logits([word_data.clip(i) for i in job.split.validation])
    np.testing.assert_allclose(phase.module.eval()(features, lengths).numpy(), whole, atol=1e-4)


def test_the_encoder_does_no_work_in_the_lstm_s_epochs(word_data, small_lstm, monkeypatch):
    encoded, encode = [], FeatureLSTM.encode
    monkeypatch.setattr(FeatureLSTM, "encode", lambda m, x: encoded.append(len(x)) or encode(m, x))
    run = train(word_data, None, "cnn-lstm", epochs=2)
    assert [row["phase"] for row in run.history] == 2 * ["lips or not"] + 2 * ["cnn-lstm"]
    passes = {"train": 3, "validation": 2, "test": 1}  # three shifts; and one for calibration
    assert sum(encoded) == sum(count * len(run.split[side]) for side, count in passes.items())


@pytest.mark.parametrize("name", ["cae-lstm", "cnn-lstm"])
def test_no_phase_reads_a_test_speaker_or_trains_on_a_validation_clip(
    name, word_data, small_lstm, monkeypatch
):
    split = split_data(word_data, test_speaker=word_data.speakers[0])
    job, read, clip = job_for(name, word_data, split), set(), Dataset.clip
    monkeypatch.setattr(Dataset, "clip", lambda data, i: read.add(int(i)) or clip(data, i))
    (first,) = (phase() for phase in job.recipe.pretraining(job))
    list(first.train.in_order(64))
    assert read and read <= set(split.train)
    list(first.validation.in_order(64))
    job.recipe.phase(job)
    assert read == {*split.train, *split.validation}
    assert job.model.normaliser.removed.item() == 1


def test_the_lip_detector_is_shown_other_patches_of_full_frames(tmp_path, small_lstm):
    for number in range(6):
        frames = talking_face(5, mouth=(150 + 3 * number, 160))
        write_video(tmp_path / "raw" / "ab"[number % 2] / f"{number}.mp4", frames)
    data = prepare(tmp_path / "raw", tmp_path / "data", workers=1)
    job = job_for("cnn-lstm", data)
    ((patches, labels),) = pretraining.lip_detection(job, job.model.encoder).train.in_order(999)
    assert labels.mean() == 0.5
    others = [pretraining.standardised(x) for x in data.backgrounds(job.split.train)]
    for patch, is_mouth in zip(patches[..., 0], labels, strict=True):
        assert any(np.allclose(patch, x, atol=1e-4) for x in others) != is_mouth


@pytest.mark.parametrize("epochs_done", [1, 2, 3])
def test_an_interrupted_run_ends_with_the_same_weights(
    epochs_done, word_data, small_lstm, monkeypatch, tmp_path
):
    data, end_epoch, ended = word_data.select(word_data.labels[:2]), Loop._end_epoch, []
    expected = arrays_of(train(data, None, "cae-lstm", epochs=2).model)

    def interrupting(loop):
        if len(ended) == epochs_done:
            raise KeyboardInterrupt
        ended.append(end_epoch(loop))
        loop._save()
        return ended[-1]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_end_epoch", interrupting)
        train(data, tmp_path, "cae-lstm", epochs=2)
    monkeypatch.setattr("tinylip.training.plots.render", lambda figure: b"")
    resumed = train(data, tmp_path, resume=True)
    np.testing.assert_equal(arrays_of(resumed.model), expected)


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ({"tune": "last"}, {"reader.classifier"}),
        ({"tune": "last", "layers": 2}, {"reader.classifier", "reader.lstm"}),
        ({"tune": "all"}, {"reader.classifier", "reader.lstm", "encoder.layers"}),
    ],
)
def test_a_transfer_changes_only_the_tuned_layers(options, changed, cae_run, word_data):
    run = train(word_data, init=cae_run, epochs=1, fraction=0.2, **options)
    before, after = arrays_of(cae_run.model), arrays_of(run.model)
    differing = [name for name in before if not np.array_equal(before[name], after[name])]
    assert {".".join(name.split(".")[:2]) for name in differing} == changed


def test_for_new_speakers_a_constant_look_changes_nothing():
    random, normaliser = np.random.default_rng(0), Normaliser()
    features = random.normal(3, 7, (20, 5, 100)).astype(np.float32)
    looks = random.normal(0, 5, (20, 1, 100)).astype(np.float32)
    normaliser.fit(features, new_speakers=True)
    plain = normaliser(tl.Tensor(features)).numpy()
    np.testing.assert_allclose(normaliser(tl.Tensor(features + looks)).numpy(), plain, atol=1e-5)
    assert plain.std() == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize("new_speakers", [False, True])
def test_features_that_never_vary_stay_finite(new_speakers):
    features, normaliser = np.full((4, 3, 100), 2, np.float32), Normaliser()
    normaliser.fit(features, new_speakers)
    assert not normaliser(tl.Tensor(features)).numpy().any()


def test_training_clips_are_kept_at_three_heights(cae_run, word_data):
    job = job_for("cae-lstm", word_data)
    job = replace(job, model=load_run(cae_run.path).model, clip_shape=cae_run.clip_shape)
    phase = job.recipe.phase(job)
    batch = phase.train.read(np.arange(3))
    noise = np.full((3, phase.noise), 0.5, np.float32)
    noise[:, -1] = 0, 0.5, 1
    features, *_ = phase.augment(batch, noise)
    clips, *_ = job.examples(job.split.train).read(np.arange(3))
    share = parekh.SHIFT * 8  # of a row: the first clip moves up, and the last down
    clips[0, :, :-1] += share * (clips[0, :, 1:] - clips[0, :, :-1])
    clips[2, :, 1:] += share * (clips[2, :, :-1] - clips[2, :, 1:])
    expected = job.model.normaliser(job.model.encode(tl.Tensor(clips)))
    np.testing.assert_allclose(features, expected.numpy(), atol=1e-3)


def test_the_weights_keep_the_names_that_saved_runs_have():
    names = [f"encoder.layers.{n}.{x}" for n in (0, 3, 6, 9, 12, 16) for x in ("weight", "bias")]
    names += [f"normaliser.{x}" for x in ("centre", "removed", "mixing")]
    names += [f"reader.lstm.directions.0.{x}" for x in ("w_ih", "w_hh", "bias")]
    names += ["reader.classifier.weight", "reader.classifier.bias"]
    model = build_model("cae-lstm", (7, 28, 72), 51)
    assert list(model.state_dict()) == names
    assert sum(x.size for x in model.parameters()) == 1_537_639


def test_warping_keeps_the_frames_in_order():
    times = np.broadcast_to(np.arange(9, dtype=np.float32)[:, None], (50, 9, 1))
    batch = times, np.full(50, 9, np.float32), np.arange(50)
    warped, lengths, _ = warp_time(batch, np.random.default_rng(0).random((50, 4), np.float32))
    assert (warped.dtype, lengths.dtype) == (np.float32, np.float32)
    assert (np.diff(warped, axis=1) >= 0).all()
    assert 0.5 < np.abs(warped - times).max() < 2
    unchanged, *_ = warp_time(batch, np.full((50, 4), 0.5, np.float32))
    np.testing.assert_allclose(unchanged, times, atol=1e-5)
