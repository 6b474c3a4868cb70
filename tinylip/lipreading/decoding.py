"""From a CTC model's letter probabilities, frame by frame, to sentences.

A path takes one class in each frame. It spells what is left after merging repeats and dropping
blanks, so "bb-i-nn" and "-bin---" both spell "bin". A sentence's probability is the sum over its
paths. Greedy decoding follows the one likeliest path; beam search adds paths up.
"""

from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest
from itertools import groupby
from math import exp, log

import numpy as np

from tinylip.lipreading.language import Language
from tinylip_kernels import Array

BLANK = 0  # the class that spells nothing
NEGLIGIBLE = 1e-4  # without a language, letters below this probability are not tried
FLOOR = 1e-30  # the lowest probability, as a language may force a letter that the model rules out


def greedy(scores: Array, letters: Sequence[str]) -> str:
    """What the likeliest path through logits or probabilities (T, C) spells."""
    merged = (index for index, _ in groupby(scores.argmax(-1).tolist()))
    return " ".join("".join(letters[index] for index in merged if index != BLANK).split())


def beam_search(
    probabilities: Array, letters: Sequence[str], width: int, language: Language | None = None
) -> list[tuple[str, float]]:
    """The likeliest sentences for probabilities (T, C), best first, each with its probability.

    The list is empty only if no sentence of `language` fits in T frames.
    """
    column = {letter: index for index, letter in enumerate(letters) if index != BLANK}
    # Each prefix has two sums, over its paths that end in a blank and in its last letter: only
    # after a blank does the same letter again spell a second one.
    beam, states, log_scale = {"": [1.0, 0.0]}, {"": 0}, 0.0
    for done, frame in enumerate(probabilities, 1):
        chances = np.maximum(frame, FLOOR).tolist()
        likely = {letter: 0 for letter, index in column.items() if chances[index] >= NEGLIGIBLE}
        grown: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for prefix, (after_blank, after_letter) in beam.items():
            last, total = prefix[-1:], after_blank + after_letter
            grown[prefix][0] += total * chances[BLANK]
            if last:
                grown[prefix][1] += after_letter * chances[column[last]]
            for letter, state in (language.moves[states[prefix]] if language else likely).items():
                reached = after_blank if letter == last else total
                grown[prefix + letter][1] += reached * chances[column[letter]]
                states[prefix + letter] = state
        if language:  # drop the paths that can no longer finish a sentence in time
            for prefix, sums in grown.items():
                for ending, needed in enumerate(language.frames_needed[states[prefix]]):
                    sums[ending] *= needed <= len(probabilities) - done
        best = nlargest(width, grown, key=lambda prefix: sum(grown[prefix]))
        if not (scale := sum(grown[best[0]])):
            return []
        log_scale += log(scale)  # the best prefix is kept at 1, so that no product underflows
        beam = {prefix: [each / scale for each in grown[prefix]] for prefix in best}
        states = {prefix: states[prefix] for prefix in best}

    sentences: dict[str, float] = defaultdict(float)
    for prefix, sums in beam.items():
        if sum(sums):
            sentences[" ".join(prefix.split())] += sum(sums)
    ranked = sorted(sentences, key=lambda text: -sentences[text])
    return [(text, min(sentences[text] * exp(log_scale), 1.0)) for text in ranked]
