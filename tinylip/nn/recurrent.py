"""Recurrent layers over (N, T, F)."""

from typing import Any, ClassVar

import numpy as np

from tinylip import ops
from tinylip.habits import Role
from tinylip.nn.init import Initialiser, check_sizes, initial, orthogonal, xavier, zeros
from tinylip.nn.module import Module, Parameter
from tinylip.ops.recurrent import Part, recur
from tinylip.tensor import Operand, Tensor
from tinylip_kernels.geometry import GATES


class Direction(Module):
    """The weights for one pass over a sequence."""

    def __init__(self, cell: str, inputs: int, hidden: int, init: Initialiser) -> None:
        width = GATES[cell] * hidden
        self.w_ih = Parameter(initial(init, (inputs, width)))
        self.w_hh = Parameter(orthogonal((hidden, width)))
        self.bias = Parameter(zeros((width,)))
        self.b_hn = Parameter(zeros((hidden,))) if cell == "gru" else None
        if cell == "lstm":  # an open forget gate lets gradients reach far back from the start
            self.bias.data[hidden : 2 * hidden] = 1


class Recurrent(Module):
    """Returns every step's output (N, T, H), or with `return_sequences=False` the last (N, H).

    A bidirectional layer also reads from the end, and joins both results: 2·H features.
    """

    cell: ClassVar[str]

    def __init__(
        self,
        inputs: int,
        hidden: int,
        return_sequences: bool = True,
        bidirectional: bool = False,
        init: Initialiser = xavier,
    ) -> None:
        check_sizes(inputs=inputs, hidden=hidden)
        if return_sequences not in (True, False):
            raise TypeError("the third argument is return_sequences; stack layers in a Sequential")
        count = 2 if bidirectional else 1
        self.directions = [Direction(self.cell, inputs, hidden, init) for _ in range(count)]
        self.return_sequences = return_sequences

    def forward(self, x: Operand, lengths: Operand | None = None, state: Any = None) -> Tensor:
        """`lengths` (N,) counts each sample's real steps, so that padding changes nothing.

        `state` is the initial h (N, H), or (h, c) for an LSTM; one for each direction, in a
        list, if there are two.
        """
        if isinstance(lengths, tuple) and lengths and np.ndim(lengths[0]):
            raise TypeError("the second argument is `lengths`: pass an initial state as state=")
        count = len(self.directions)
        states = [state] * count if state is None or count == 1 else state
        if len(states) != count:
            raise ValueError("a bidirectional layer takes a list of two initial states")
        part: Part = "outputs" if self.return_sequences else "last h"
        results, cell = [], self.cell
        for number, way in enumerate(self.directions):
            start = states[number] if states[number] is None or cell == "lstm" else [states[number]]
            weights, reverse = (way.w_ih, way.w_hh, way.bias), number == 1
            results.append(recur(cell, x, *weights, start, lengths, reverse, way.b_hn, part))
        y = results[0] if count == 1 else ops.concatenate(results, axis=-1)
        y.role = Role.RECURRENT_OUTPUT
        return y


class RNN(Recurrent):
    cell = "rnn"


class LSTM(Recurrent):
    cell = "lstm"


class GRU(Recurrent):
    cell = "gru"
