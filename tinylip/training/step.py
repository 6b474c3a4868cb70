"""One step of training: forward, backward and update, alone or across MPI ranks."""

from threading import Event

import numpy as np

from tinylip import nn, optim
from tinylip.tensor import Tensor
from tinylip.training.capture import capture
from tinylip.training.examples import Batch
from tinylip.training.parallel import Team
from tinylip.training.phase import Phase
from tinylip_kernels import Array
from tinylip_kernels.backends import to_device


class Step:
    """Calling it trains on one batch. On a GPU, the work is replayed as a CUDA graph."""

    def __init__(self, phase: Phase, optimizer: optim.Optimizer, team: Team) -> None:
        self.phase, self.optimizer, self.team = phase, optimizer, team
        self.names: list[str] = []  # of the objective's figures; known after its first call
        self.statistics = [
            buffer
            for module in phase.module.named_modules().values()
            if isinstance(module, nn.BatchNorm) and not module.frozen
            for buffer in (module.running_mean, module.running_var)
        ]
        self.whole_step = capture(self._whole_step)
        # With MPI, the step is recorded in two halves: before the all-reduce, and after it.
        self.before, self.after = capture(self._pack), capture(self._unpack)

    def __call__(self, batch: Batch, share: float, stop: Event) -> tuple[Array, bool]:
        """The whole batch's figures, on the device, and whether any rank wants to stop.

        `batch` is the part `share` of the whole. Means over the parts, weighted by their shares,
        add up to the mean over the whole, and so do their gradients.
        """
        tensors = map(Tensor.wrap, batch)
        if self.team.size == 1:
            return self.whole_step(*tensors).data, stop.is_set()
        packed = self.before(*tensors)
        own = to_device(packed.data, "cpu") * share
        total = self.team.sum(np.append(own, own.dtype.type(stop.is_set())))
        figures = self.after(Tensor.wrap(to_device(total[:-1], packed.device)))
        return figures.data, bool(total[-1])

    def _whole_step(self, *batch: Tensor) -> Tensor:
        figures = self._gradients(*batch)
        self._update()
        return Tensor.wrap(figures)

    def _gradients(self, *batch: Tensor) -> Array:
        if self.phase.augment:
            *arrays, noise = (x.data for x in batch)
            batch = tuple(map(Tensor.wrap, self.phase.augment(tuple(arrays), noise)))
        self.optimizer.zero_grad()
        figures = self.phase.objective(*batch)
        self.names, loss = list(figures), figures["loss"]
        assert isinstance(loss, Tensor)
        loss.backward()
        return np.stack([Tensor(x, dtype=loss.dtype).data for x in figures.values()])

    def _update(self) -> None:
        if self.phase.settings.clip_norm:
            optim.clip_grad_norm(self.optimizer.parameters, self.phase.settings.clip_norm)
        self.optimizer.step()

    def _pack(self, *batch: Tensor) -> Tensor:
        """Gradients, batch-norm statistics and figures as one vector, to send in one message."""
        figures = self._gradients(*batch)
        grads = [x.grad for x in self.optimizer.parameters if x.grad is not None]
        parts = [*(x.data.ravel() for x in (*grads, *self.statistics)), figures]
        # CuPy's concatenate would upload a table of pointers, which a graph cannot record.
        packed, start = np.zeros_like(figures, shape=sum(map(len, parts))), 0
        for part in parts:
            packed[start : start + len(part)], start = part, start + len(part)
        return Tensor.wrap(packed)

    def _unpack(self, packed: Tensor) -> Tensor:
        grads, start = [x.grad for x in self.optimizer.parameters if x.grad is not None], 0
        for x in (*grads, *self.statistics):
            values, start = packed.data[start : start + x.size].reshape(x.shape), start + x.size
            if isinstance(x, nn.Buffer):
                x.data[...] = values
            else:
                x.data = values
        self._update()
        return Tensor.wrap(packed.data[start:])
