"""Disjoint sets (union-find) of the numbers below some count."""

import numpy as np
from numpy.typing import NDArray


class Sets:
    def __init__(self, count: int) -> None:
        self.parents = np.arange(count)

    def find(self, member: int) -> int:
        while (parent := int(self.parents[member])) != member:
            self.parents[member] = self.parents[parent]  # halves the path for next time
            member = parent
        return member

    def join(self, first: int, second: int) -> None:
        low, high = sorted((self.find(first), self.find(second)))
        self.parents[high] = low

    def join_equal(self, keys: NDArray[np.integer]) -> None:
        """Join the members that have the same key."""
        _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
        for member in np.flatnonzero(first[kind] != np.arange(len(keys))).tolist():
            self.join(first[kind[member]], member)

    def lowest(self) -> NDArray[np.int64]:
        """The lowest member of each member's set."""
        while not np.array_equal(above := self.parents[self.parents], self.parents):
            self.parents = above
        return self.parents.copy()
