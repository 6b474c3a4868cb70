"""Transfer learning: starting from another run's weights, often with few clips."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tinylip import nn
from tinylip.errors import InputError, count
from tinylip.lipreading.data import Dataset, Split, label_key
from tinylip.lipreading.runs.familiarity import LEARNED, among, has_seen
from tinylip.lipreading.runs.run import SIDES, Run
from tinylip.training.fit import arrays_of


def inherit(model: nn.Module, labels: tuple[str, ...], source: Run, tuned: int | None) -> None:
    """Give a new model the weights of `source`, and freeze all but its last `tuned` layers.

    The classifier keeps the columns of the words that both know. New words start afresh.
    """
    layers = source.recipe.layers(model)
    if tuned is not None and not 1 <= tuned <= len(layers):
        raise InputError(f"`layers` must be 1 to {len(layers)} for this model, not {tuned}")
    places = {label_key(label): place for place, label in enumerate(source.labels)}
    new = [place for place, label in enumerate(labels) if label_key(label) in places]
    old = [places[label_key(labels[place])] for place in new]
    weights, classifier = arrays_of(source.model, "cpu"), set(layers[-1].parameters())
    for name, parameter in model.named_parameters().items():
        if parameter in classifier and labels != source.labels:
            if parameter.shape[-1:] != (len(labels),):
                raise InputError(f"new words need the classifier as the last layer, not {name}")
            merged = parameter.numpy()
            merged[..., new] = weights[name][..., old]
            weights[name] = merged
    model.load_state_dict(weights)
    if tuned is not None:
        model.freeze()
        for layer in layers[-tuned:]:
            layer.unfreeze()


@contextmanager
def freezing_undone(model: object) -> Iterator[None]:
    """`inherit` freezes layers in place. A module of the user's own must not stay that way."""
    modules = list(model.named_modules().values()) if isinstance(model, nn.Module) else []
    frozen = [(module, module.frozen) for module in modules]
    trained = [(x, x.requires_grad) for module in modules[:1] for x in module.parameters()]
    try:
        yield
    finally:
        for module, was_frozen in frozen:
            module.frozen = was_frozen
        for x, was_trained in trained:
            x.requires_grad = was_trained


def same_split(data: Dataset, source: Run) -> Split | None:
    """The split of `source`, if these are its own clips or some of them."""
    sides = [data.find(source.split[side]) for side in SIDES]
    if all(map(len, sides)) and sum(map(len, sides)) == len(data):
        return Split(sides[0], sides[1], sides[2], source.origin["split"])
    return None


def without_seen(split: Split, data: Dataset, source: Run) -> Split:
    """Move held-out clips that `source` learned from to training: they would inflate scores."""
    held_out = np.r_[split.validation, split.test]
    seen = held_out[has_seen(source, data, held_out)[0]]
    # Clips that `source` only validated on may stay in the validation set.
    only_validated = among(source, ("validation",), data) & ~among(source, LEARNED, data)
    validation = np.setdiff1d(split.validation, seen[~only_validated[seen]])
    test = np.setdiff1d(split.test, seen)
    # The copies of a clip that moves must move with it.
    ids = data.footage_ids
    gone = ids[np.setdiff1d(held_out, np.r_[validation, test])]
    validation, test = (side[~np.isin(ids[side], gone)] for side in (validation, test))
    moved = np.setdiff1d(held_out, np.r_[validation, test])
    if not len(moved):
        return split
    if not (len(validation) and len(test)):
        raise InputError(
            "the run given to `init` has already seen all the held-out clips. Use its own "
            f"`seed` ({source.options.get('seed')}) and `split`, or add new clips"
        )
    note = f"Moved {count(len(moved), 'held-out clip')} to training: the `init` run saw them."
    train = np.union1d(split.train, moved)
    return replace(split, train=train, validation=validation, test=test, notes=(*split.notes, note))


def thinned(split: Split, data: Dataset, fraction: float, seed: int) -> Split:
    """Keep a share of each word's training clips, at least one. A smaller share is a subset."""
    if not 0 < fraction <= 1:
        raise InputError(f"the fraction must be above 0 and at most 1, not {fraction:g}")
    shuffled = np.random.default_rng(seed).permutation(split.train)
    words = np.zeros_like(shuffled) if data.is_sentences else data.targets[shuffled]
    order = np.argsort(words, kind="stable")
    groups = np.split(shuffled[order], np.flatnonzero(np.diff(words[order])) + 1)
    kept = [clips[: max(round(fraction * len(clips)), 1)] for clips in groups]
    return replace(split, train=np.sort(np.concatenate(kept)))
