"""New sentences out of old ones: the first words of one clip, and the last words of another.

A recurrent network soon memorises a few hundred sentences. Spliced sentences are new in every
epoch, so it has to read each word from the lips.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tinylip.lipreading.augment import count_to, partners, sampled
from tinylip.lipreading.data import Dataset
from tinylip.lipreading.language import words_in
from tinylip.lipreading.tasks.sentences import frames_to_spell, transcripts
from tinylip.training.examples import Batch
from tinylip_kernels import Array


def timings(data: Dataset, indices: Array) -> tuple[Batch, int]:
    """The word timings (marks, pieces, spoken) of these sentences, and the number of words.

    marks (N, K, 3): the start of each word, and last the end of the speech. A mark holds its frame,
        the letters before it, and the frames needed to spell those.
    pieces (N,): the words in each sentence. A sentence that is not timed is one piece.
    spoken (N, T): the word in each frame, numbered from 1; 0 for none.
    """
    texts, lengths, numbers = transcripts(data), data.lengths, dict[str, int]()
    spoken, rows = np.zeros((len(indices), lengths[indices].max()), np.int32), []
    for frames, index in zip(spoken, indices.tolist(), strict=True):
        words, row, before = data.words_of(index), [], ""
        for word, first, end in words:
            frames[first:end] = numbers.setdefault(word, len(numbers) + 1)
            row.append((first, len(before), frames_to_spell(before)))
            before += " ".join(words_in(word)) + " "
        end = words[-1][2] if words else lengths[index]
        rows.append(
            [*(row or [(0, 0, 0)]), (end, len(texts[index]), frames_to_spell(texts[index]))]
        )
    most = max(map(len, rows))
    marks = np.array([row + row[-1:] * (most - len(row)) for row in rows], np.float32)
    return (marks, np.array([len(row) - 1 for row in rows], np.float32), spoken), len(numbers)


@dataclass(frozen=True)
class Splicing:
    """Splices sentences, trims the silence around them at random, and changes their speed.

    Attributes:
        share: of the sentences that are spliced, where their words are timed.
        speed: the largest change, as a share.
    """

    share: float = 0.7
    speed: float = 0.12
    noise: ClassVar[int] = 5

    def __call__(self, batch: Batch, noise: Array) -> Batch:
        """From (clips, lengths, letters, counts, *timings) to the same, with only `spoken`."""
        clips, lengths, letters, counts, marks, pieces, spoken = batch
        whether, where, lead, trail, pace = noise.T[:, :, None]  # each (N, 1), like all that follow
        frames, longest = clips.shape[1], letters.shape[1]

        # The head is this sentence up to a word. The tail is its partner from that word on or,
        # where the two cannot be joined, the rest of the sentence itself.
        fewest = np.minimum(pieces, partners(pieces))[:, None]
        word = 1 + np.floor(where * (fewest - 1))
        head = sampled(marks, word)
        together = head + partners(marks)[:, -1:] - sampled(partners(marks), word)
        spliced = (whether < self.share) & (fewest > 1) & (together[..., 2] <= frames)

        def tails(x: Array) -> Array:
            return np.where(spliced.reshape(-1, *[1] * (x.ndim - 1)), partners(x), x)

        def joined(x: Array, places: Array, seam: Array, moved: Array) -> Array:
            """Sample the head of x before `seam`, and after it the tail, delayed by `moved`."""
            jump = (places > seam - 0.5) * (x.shape[1] - moved)
            both = np.concatenate([x, tails(x)], axis=1).astype(noise.dtype, copy=False)
            return sampled(both, places + jump)

        moved = head - sampled(tails(marks), word)
        speech_end, counts, needed = (tails(marks)[:, -1:] + moved).transpose(2, 0, 1)
        letters = joined(letters, count_to(2 * longest, noise), head[..., 1], moved[..., 1])

        start = np.floor(marks[:, :1, 0] * lead**2)
        stop = tails(lengths)[:, None].astype(noise.dtype) + moved[..., 0]
        stop -= np.floor((stop - speech_end) * trail**2)
        wanted = np.rint((stop - start) * (1 + self.speed * (2 * pace - 1)))
        lengths = np.minimum(np.maximum(wanted, needed), frames)
        times = start + (count_to(frames, noise) + 0.5) * (stop - start) / lengths - 0.5
        times = np.minimum(np.maximum(times, start), stop - 1)
        # Within half a frame of the seam, blending would reach into the wrong sentence.
        times = np.where(np.abs(times - head[..., 0] + 0.5) < 0.5, np.rint(times), times)
        clips = joined(clips, times, head[..., 0], moved[..., 0])
        spoken = joined(spoken, np.rint(times), head[..., 0], moved[..., 0])
        return clips, *(x.astype(np.int64) for x in (lengths[:, 0], letters, counts[:, 0], spoken))
