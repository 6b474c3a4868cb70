"""The GRID corpus: sN/NAME.mpg, and NAME.align files that time each word."""

import re
import string
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tinylip.errors import InputError
from tinylip.lipreading.data.source import Cut, Recording, Skip, Source
from tinylip.lipreading.data.walk import Found, walk

# Every sentence takes one word from each of these, in this order.
GRAMMAR = {
    "commands": ("bin", "lay", "place", "set"),
    "colours": ("blue", "green", "red", "white"),
    "prepositions": ("at", "by", "in", "with"),
    "letters": tuple(string.ascii_lowercase.replace("w", "")),
    "digits": ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"),
    "adverbs": ("again", "now", "please", "soon"),
}
VIDEO_PATH = re.compile(r"/[blps][bgrw][abiw][a-vx-z][1-9z][anps](\.\w+)?$", re.IGNORECASE)
SPEAKER = re.compile(r"s\d+(?![a-z0-9])", re.IGNORECASE)
TICKS = 25_000  # time units in one second of an .align file
PAUSES = ("sil", "sp")


def read_grid(root: Path, first: Found) -> Source | None:
    """The corpus under `root`, or None if these are just clips that have kept GRID's names."""
    alignments = _alignment_folders(root)
    if not alignments and SPEAKER.match(root.name):  # one speaker's folder was given
        alignments = _alignment_folders(root.parent)
    if not alignments and len(first.parts) > 1 and not SPEAKER.match(_speaker(first.path)):
        return None
    if not alignments and len(first.parts) > 1 and first.parts[-2] in sum(GRAMMAR.values(), ()):
        return None  # s1/blue/bbaf2n.mp4 is a word that somebody has cut out

    def scan() -> Iterator[Recording | Skip]:
        speakers: dict[str, list[Found]] = defaultdict(list)
        for found in walk(root):
            if isinstance(found, Skip):
                yield found
            elif VIDEO_PATH.search(found.path.as_posix()):
                speakers[_speaker(found.path)].append(found)
            else:
                yield Skip(found.name, "its name does not spell a GRID sentence")
        if not alignments:
            yield Skip("single words", "no .align files time them, so each clip is a sentence")
            for speaker, videos in speakers.items():
                known = speaker if SPEAKER.match(speaker) else ""
                yield from (Recording(v.path, v.name, (_sentence(v, known),)) for v in videos)
            return
        for speaker, videos in speakers.items():
            files = _pair(speaker, {video.path.stem.lower() for video in videos}, alignments)
            for video in videos:
                try:
                    yield _recording(video, speaker, files.get(video.path.stem.lower()))
                except InputError as error:
                    yield Skip(video.name, str(error))

    return Source("GRID", scan, {"rest": 0.0}, GRAMMAR)


def spell(name: str) -> list[str]:
    """The sentence that a file's name abbreviates: bbaf2n is "bin blue at f two now"."""
    return [
        words[int(letter)] if letter.isdigit() else next(w for w in words if w[0] == letter)
        for letter, words in zip(name, GRAMMAR.values(), strict=True)
    ]


def read_alignment(path: Path) -> list[tuple[str, float, float]]:
    """The words of an .align file, each with its start and end in seconds."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeError:
        raise InputError("its alignment is not UTF-8 text") from None
    except OSError as error:
        raise InputError(f"its alignment cannot be read: {error.strerror}") from None
    words, reached = [], 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if not (match := re.fullmatch(r"\s*(\d{1,9})\s+(\d{1,9})\s+(\S+)\s*", line)):
            raise InputError(f"line {number} of its alignment is not 'start end word'")
        start, end, word = int(match[1]), int(match[2]), match[3].lower()
        if word not in PAUSES:
            if not reached <= start < end:
                raise InputError(f"the times in line {number} of its alignment run backwards")
            words.append((word, start / TICKS, end / TICKS))
            reached = end
    return words


def _recording(video: Found, speaker: str, alignment: Path | None) -> Recording:
    if alignment is None:
        raise InputError("it has no alignment (.align) file")
    name, words = video.path.stem.lower(), read_alignment(alignment)
    if [word for word, _, _ in words] != spell(name):
        raise InputError("its alignment does not hold the sentence that its name spells")
    cuts = [Cut(word, speaker, start, end, group=name) for word, start, end in words]
    sentence = _sentence(video, speaker)._replace(sentence=True)
    return Recording(video.path, video.name, (*cuts, sentence))


def _sentence(video: Found, speaker: str) -> Cut:
    name = video.path.stem.lower()
    return Cut(" ".join(spell(name)), speaker, group=name)


def _speaker(path: Path) -> str:
    """The nearest folder named like s1: the original archives unpack to s1/video/mpg_6000."""
    matches = (SPEAKER.match(folder.name) for folder in path.parents[:3])
    return next((match[0].lower() for match in matches if match), path.parent.name)


def _alignment_folders(root: Path) -> list[dict[str, Path]]:
    folders: dict[Path, dict[str, Path]] = defaultdict(dict)
    for depth in range(4):  # spelled out, because ** does not follow links
        for file in sorted(root.glob("*/" * depth + "[!.]*.[aA][lL][iI][gG][nN]")):
            folders[file.parent][file.stem.lower()] = file
    return list(folders.values())


def _pair(speaker: str, names: set[str], folders: list[dict[str, Path]]) -> dict[str, Path]:
    """A speaker's alignments, found by the sentences in them: some copies misname the folders."""

    def fit(files: dict[str, Path]) -> tuple[int, bool]:
        return len(names & files.keys()), _speaker(next(iter(files.values()))) == speaker

    best = max(folders, key=fit)
    # Any two speakers share a few sentences by chance, but not their timing.
    return best if 2 * fit(best)[0] >= min(len(names), len(best)) else {}
