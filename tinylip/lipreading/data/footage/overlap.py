"""Which clips share frames: by their times within one file, or by their pictures."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinylip.lipreading.data.footage.matches import find_matches
from tinylip.lipreading.data.footage.search import Ints
from tinylip.lipreading.data.footage.sets import Sets
from tinylip.lipreading.data.footage.thumbnails import Thumbnails

# The columns of `Footage.places`. Each pair is a start and a stop.
FILE, MILLISECONDS, TAKE, CLIP = 0, slice(1, 3), slice(3, 5), slice(5, 7)
ROWS, COLUMNS = slice(3, 7), 7
CONTEXT = 10  # frames around a clip, which help to recognise a brief one
SLACK = 1  # frames by which a match may be out, so that neighbouring words seem to overlap


class Footage(NamedTuple):
    """What some clips show.

    Attributes:
        places: (N, 7) for each clip a hash of its file, its times in that file, and the rows of
            its take and of itself in `thumbnails`.
    """

    places: Ints
    thumbnails: Thumbnails

    def only(self, clips: NDArray[np.intp]) -> "Footage":
        """These clips, with only the thumbnails from shortly before them to shortly after."""
        places = self.places[clips]
        whole, take_of = _takes(places)
        takes = whole[:, ::-1].copy()
        np.minimum.at(takes[:, 0], take_of, places[:, CLIP][:, 0] - CONTEXT)
        np.maximum.at(takes[:, 1], take_of, places[:, CLIP][:, 1] + CONTEXT)
        takes = takes.clip(whole[:, :1], whole[:, 1:])
        places[:, TAKE] = takes[take_of]
        lengths = takes[:, 1] - takes[:, 0]
        moved_back = takes[:, 1] - lengths.cumsum()
        places[:, ROWS] -= moved_back[take_of, None]
        rows = np.arange(lengths.sum()) + np.repeat(moved_back, lengths)
        return Footage(places, self.thumbnails[rows])

    def without(self, other: "Footage") -> "Footage":
        """Less the clips that are the very same part of a file as one of `other`."""
        columns = slice(FILE, MILLISECONDS.stop)
        listed = set(map(tuple, other.places[:, columns].tolist()))
        rows = self.places[:, columns].tolist()
        return self.only(np.flatnonzero([tuple(row) not in listed for row in rows]))

    def followed_by(self, other: "Footage") -> "Footage":
        places = other.places.copy()
        places[:, ROWS] += len(self.thumbnails)
        return Footage(np.r_[self.places, places], np.r_[self.thumbnails, other.thumbnails])


def footage_ids(footage: Footage, kinds: NDArray[np.bool_]) -> Ints:
    """(N,) equal for clips that share frames, directly or through others.

    The two `kinds` are kept apart, or a sentence would join all the words that are cut from it.
    """
    sets, (starts, stops) = Sets(len(kinds)), _timeline(footage.places)
    for kind in False, True:
        clips = np.flatnonzero(kinds == kind)
        clips = clips[np.argsort(starts[clips], kind="stable")]
        reached = np.maximum.accumulate(stops[clips])
        for place in np.flatnonzero(starts[clips[1:]] < reached[:-1]).tolist():
            sets.join(clips[place], clips[place + 1])
    for first, second in _alike(footage):
        if kinds[first] == kinds[second]:
            sets.join(first, second)
    return sets.lowest()


def repeated(new: Footage, known: Footage) -> NDArray[np.bool_]:
    """(N,) whether each of the new clips shares frames with a known one."""
    both, count = known.followed_by(new), len(known.places)
    starts, stops = _timeline(both.places)
    order = np.argsort(starts[:count])
    reached = np.r_[-1, np.maximum.accumulate(stops[order])]
    found: NDArray[np.bool_] = reached[np.searchsorted(starts[order], stops)] > starts
    for pair in _alike(both, known=len(_takes(known.places)[0])):
        found[max(pair)] = True
    return found[count:]


def _timeline(places: Ints) -> Ints:
    """(2, N) each clip's start and stop, as if the files were played one after another."""
    _, file = np.unique(places[:, FILE], return_inverse=True)
    times = places[:, MILLISECONDS].T
    timeline: Ints = times + file * (times.max(initial=0) + 1)
    return timeline


def _takes(places: Ints) -> tuple[Ints, Ints]:
    """(M, 2) the takes' rows in the thumbnails, and (N,) each clip's take."""
    _, first, take_of = np.unique(places[:, TAKE][:, 0], return_index=True, return_inverse=True)
    return places[first, TAKE], take_of


def _alike(footage: Footage, known: int = 0) -> Iterator[tuple[int, int]]:
    """Pairs of clips that lie on the same part of two matching stretches."""
    if not len(footage.thumbnails):
        return
    takes, take_of = _takes(footage.places)
    order = np.argsort(take_of, kind="stable")
    bounds = np.searchsorted(take_of[order], np.arange(len(takes) + 1))
    for match in find_matches(footage.thumbnails, takes, known):
        frames = min(stretch.stop - stretch.start for stretch in match)
        clips, spans = [], []
        for take, start, stop in match:  # both in frames from the start of the match
            clips.append(order[bounds[take] : bounds[take + 1]])
            spans.append((footage.places[clips[-1], CLIP] - start) * frames / (stop - start))
        first, second = spans[0][:, None], spans[1][None]
        begin = np.maximum(first[..., 0], second[..., 0]).clip(0, frames)
        shared = np.minimum(first[..., 1], second[..., 1]).clip(0, frames) - begin
        shorter = np.minimum(np.diff(first), np.diff(second))[..., 0]
        one, other = np.nonzero((shared > SLACK + 0.5) | (shared > shorter / 2))
        yield from zip(clips[0][one].tolist(), clips[1][other].tolist(), strict=True)
