"""Reading a sentence from each clip, letter by letter."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from tinylip.errors import InputError, count, listing
from tinylip.lipreading.clips import usual_length
from tinylip.lipreading.data import Dataset, Split
from tinylip.lipreading.decoding import beam_search, greedy
from tinylip.lipreading.language import Grammar, Vocabulary, language_for, words_in
from tinylip.lipreading.tasks.results import Evaluation, Mistake, Prediction
from tinylip.lipreading.tasks.task import LipReader, Span, Task
from tinylip.lipreading.video import find_mouth
from tinylip.training.examples import Batch
from tinylip.training.metrics import log_probabilities
from tinylip_kernels import Array

BEAM, WIDEST_BEAM = 32, 1000
RESAMPLES = 1000  # for the bootstrap interval of the word error rate


def transcripts(data: Dataset) -> list[str]:
    """What is said in each clip."""
    texts = [" ".join(words_in(label)) for label in data.labels]
    return [texts[target] for target in data.targets]


def frames_to_spell(text: str) -> int:
    """A frame for each letter, and one for the blank inside each double letter."""
    return len(text) + sum(first == second for first, second in pairwise(text))


class Sentences(Task):
    """The model's outputs are (N, T, C): in each frame, the blank or one of the letters."""

    reads = "sentences"

    def view(self, data: Dataset) -> Dataset:
        return data.sentences()

    def vocabulary(self, data: Dataset) -> tuple[str, ...]:
        return "<blank>", *sorted(set("".join(transcripts(data))))

    def in_order(self, labels: tuple[str, ...]) -> bool:
        return labels == ("<blank>", *sorted(labels[1:]))

    def targets(self, data: Dataset, labels: tuple[str, ...]) -> Batch:
        """Each transcript's letters (N, S), padded with blanks, and how many it has (N,)."""
        texts, places = transcripts(data), {letter: place for place, letter in enumerate(labels)}
        counts = np.array([len(text) for text in texts], np.int32)
        letters = np.zeros((len(texts), max(counts.max(), 1)), np.int32)
        for row, text in zip(letters, texts, strict=True):
            row[: len(text)] = [places[letter] for letter in text]
        return letters, counts

    def usable(self, data: Dataset, split: Split) -> Split:
        """Leave out clips too short to spell, whose loss is infinite, and very long ones.

        Every batch is padded to the longest clip, so one long clip would slow down every step.
        """
        lengths, used = data.lengths, np.r_[split.train, split.validation]
        needed = np.array([frames_to_spell(text) for text in transcripts(data)])
        short, long = needed > lengths, lengths > 3 * usual_length(lengths[split.train])
        train, validation = (x[~(short | long)[x]] for x in (split.train, split.validation))
        if short[used].mean() > 0.2 or not (len(train) and len(validation)):
            worst = used[np.argmax((needed / lengths)[used])]
            raise InputError(
                f"{short[used].sum():,} of {count(len(used), 'clip')} have fewer frames than "
                f"letters to spell: {data.name(worst)} has {lengths[worst]} and needs "
                f"{needed[worst]}. Prepare the data with a higher `fps`, or use a word model"
            )
        notes = [
            f"Left out {count(len(clips), 'clip')} {why}: {listing(map(data.name, clips))}."
            for why, clips in {
                "with fewer frames than letters to spell": used[short[used]].tolist(),
                "over three times the usual length": used[long[used]].tolist(),
            }.items()
            if clips
        ]
        return replace(split, train=train, validation=validation, notes=(*split.notes, *notes))

    def evaluate(
        self, model: LipReader, data: Dataset, indices: Array, **options: Any
    ) -> Evaluation:
        decoder, texts = Decoder(model.labels, **options), transcripts(data)
        # One clip at a time, so that none is padded to the length of another.
        best = [(decoder(model, data.clip(i)) or [("", 0.0)])[0] for i in indices.tolist()]
        read, confidence = map(list, zip(*best, strict=True))
        said, notes = [texts[index] for index in indices], tuple(decoder.notes)
        return SentenceEvaluation(
            said, read, confidence, decoder.name, data=data, indices=indices, notes=notes
        )

    def read(self, model: LipReader, video: str, span: Span | None, **options: Any) -> Prediction:
        decoder = Decoder(model.labels, **options)
        mouth = find_mouth(video, model.preprocessing, *span or ())
        if not (ranking := decoder(model, mouth.clip)):
            frames = count(len(mouth.clip), "frame")
            raise InputError(f"{video}: {frames} are too few to spell any sentence that is allowed")
        return Prediction(video, tuple(ranking), mouth, tuple(decoder.notes))


class Decoder:
    """The options of `evaluate` and `predict` for sentences.

    Args:
        beam: how many prefixes the search keeps; 1 is greedy decoding.
        vocabulary: read only these words. A list, a text file, or "grid".
        grammar: read one word from each list, or each line of a file, in turn; or "grid".
    """

    def __init__(
        self,
        letters: tuple[str, ...],
        beam: int = BEAM,
        vocabulary: Vocabulary | None = None,
        grammar: Grammar | None = None,
    ) -> None:
        if not 1 <= beam <= WIDEST_BEAM:
            raise InputError(f"`beam` must be 1 to {WIDEST_BEAM:,}, not {beam}")
        self.letters, self.beam = letters, beam
        self.language, self.notes = language_for(letters, vocabulary, grammar)
        if self.language and beam == 1:
            raise InputError("greedy decoding cannot keep to words. Give `beam=2` or more")
        self.name = "greedy" if beam == 1 else f"beam of {beam}"
        if self.language:
            self.name += f", held to a {'vocabulary' if grammar is None else 'grammar'}"

    def __call__(self, model: LipReader, clip: Array) -> list[tuple[str, float]]:
        """The likeliest sentences, best first. Greedy decoding gives its path's probability."""
        logs = log_probabilities(model.logits([clip])[0, : len(clip)].astype(np.float64))
        if self.beam == 1:
            return [(greedy(logs, self.letters), float(np.exp(logs.max(-1).sum())))]
        return beam_search(np.exp(logs), self.letters, self.beam, self.language)


def word_errors(said: str, read: str) -> int:
    """The fewest words to substitute, delete and insert that turn one into the other."""
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.distance(said.split(), read.split())


@dataclass(eq=False)
class SentenceEvaluation(Evaluation):
    """`said` and `read` hold each clip's text, and `confidence` the reading's probability."""

    said: list[str] = field(repr=False)
    read: list[str] = field(repr=False)
    confidence: list[float] = field(repr=False)
    decoding: str

    @cached_property
    def errors(self) -> Array:
        """(N,) the word errors in each clip."""
        return np.array(list(map(word_errors, self.said, self.read)))

    @cached_property
    def sizes(self) -> Array:
        """(N,) the words that were said in each clip."""
        return np.array([len(text.split()) for text in self.said])

    @property
    def wer(self) -> float:
        """The word error rate: all the errors over all the words said. It can pass 1."""
        return float(self.errors.sum() / max(self.sizes.sum(), 1))

    @property
    def cer(self) -> float:
        """The same for characters, with the spaces."""
        from rapidfuzz.distance import Levenshtein

        errors = sum(map(Levenshtein.distance, self.said, self.read))
        return errors / max(sum(map(len, self.said)), 1)

    @property
    def accuracy(self) -> float:
        """The share of sentences without an error."""
        return float((self.errors == 0).mean())

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The word error rate's 95% interval, from a bootstrap over whole sentences."""
        random = np.random.default_rng(0)
        draws = (random.integers(self.clips, size=self.clips) for _ in range(RESAMPLES))
        rates = [self.errors[x].sum() / max(self.sizes[x].sum(), 1) for x in draws]
        low, high = np.quantile(rates, [0.025, 0.975]).tolist()
        return low, high

    @property
    def speakers(self) -> dict[str, dict[str, Any]]:
        """The clips and word error rate of each speaker who has a name."""
        ids = self.data.speaker_ids[self.indices]
        sums = (np.bincount(ids, x).tolist() for x in (None, self.errors, self.sizes))
        return {
            name: {"clips": clips, "wer": errors / max(words, 1)}
            for name, clips, errors, words in zip(self.data.speakers, *sums, strict=False)
            if name and clips
        }

    def figures(self) -> dict[str, Any]:
        return {
            "wer": self.wer,
            "wer_interval": list(self.interval),
            "cer": self.cer,
            "accuracy": self.accuracy,
            "decoding": self.decoding,
            "speakers": self.speakers,
        }

    def headline(self) -> str:
        low, high = self.interval
        return (
            f"Word error rate {self.wer:.1%} on {count(self.clips, 'sentence')} (95% interval "
            f"{low:.1%} to {high:.1%}; {self.decoding}). Character error rate {self.cer:.1%}. "
            f"{self.accuracy:.1%} of the sentences are right. {self.scope()}"
        )

    def tables(self) -> dict[str, list[list[str]]]:
        rows = [[name, f"{x['clips']:,}", f"{x['wer']:.1%}"] for name, x in self.speakers.items()]
        return {"Speakers": [["speaker", "sentences", "word error rate"], *rows]} if rows else {}

    def mistakes(self, most: int) -> list[Mistake]:
        worst = np.argsort(-self.errors, kind="stable")[:most]
        return [
            Mistake(int(self.indices[n]), self.said[n], self.read[n], self.confidence[n])
            for n in worst
            if self.errors[n]
        ]
