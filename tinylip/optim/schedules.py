"""Learning-rate schedules. Each sets `optimizer.lr` whenever its `step` is called."""

from collections.abc import Mapping
from math import cos, inf, pi
from typing import Any

from tinylip.optim.optimizers import Optimizer


class Schedule:
    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.steps = 0

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers: the schedule's own, and the rate that it has reached."""
        return self._attributes() | {"current_lr": self.optimizer.lr}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from the saved rate, whether the optimizer was loaded before or is loaded after.

        The optimizer's state has that rate too, but building a schedule may overwrite it.
        """
        if missing := sorted(self._attributes().keys() - state.keys()):
            raise ValueError(
                f"this is not the state of a {type(self).__name__}: it lacks {missing}"
            )
        vars(self).update({name: state[name] for name in self._attributes()})
        self.optimizer.lr = state.get("current_lr", self._rate())

    def _rate(self) -> float:
        """The rate after `steps` steps. Unless a formula gives it, only the optimizer knows."""
        return self.optimizer.lr

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}


class StepLR(Schedule):
    """Multiply the rate by `gamma` once in every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        if step_size < 1:
            raise ValueError(f"step_size must be at least 1, not {step_size}")
        super().__init__(optimizer)
        self.step_size, self.gamma = step_size, gamma

    def step(self) -> None:
        self.steps += 1
        if self.steps % self.step_size == 0:
            self.optimizer.lr *= self.gamma


class CosineLR(Schedule):
    """Rise in a line for `warmup` steps, then fall along half a cosine to `min_lr` at `total`.

    With a warm-up, this is one cycle. The peak is the optimizer's rate at the start.
    """

    def __init__(
        self, optimizer: Optimizer, total: int, min_lr: float = 0.0, warmup: int = 0
    ) -> None:
        if not 0 <= warmup < total:
            raise ValueError(f"warmup must be from 0 to below the total of {total}, not {warmup}")
        super().__init__(optimizer)
        self.total, self.warmup, self.peak, self.min_lr = total, warmup, optimizer.lr, min_lr
        optimizer.lr = self._rate()

    def step(self) -> None:
        self.steps += 1
        self.optimizer.lr = self._rate()

    def _rate(self) -> float:
        if self.steps < self.warmup:
            return self.peak * (self.steps + 1) / (self.warmup + 1)
        progress = min((self.steps - self.warmup) / (self.total - self.warmup), 1)
        return self.min_lr + (self.peak - self.min_lr) * (1 + cos(pi * progress)) / 2


class ReduceLROnPlateau(Schedule):
    """Multiply the rate by `factor` after more than `patience` steps without a better loss.

    To be better, a loss must undercut the best so far by the share `threshold`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        min_lr: float = 0.0,
    ) -> None:
        if not 0 < factor < 1:
            raise ValueError(f"the factor must lie between 0 and 1, not {factor}")
        super().__init__(optimizer)
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.min_lr, self.best = min_lr, inf

    def step(self, loss: float) -> None:
        self.steps += 1  # since the last improvement or reduction
        if float(loss) < self.best * (1 - self.threshold if self.best > 0 else 1 + self.threshold):
            self.best, self.steps = float(loss), 0
        elif self.steps > self.patience:
            lr = self.optimizer.lr
            self.optimizer.lr, self.steps = min(lr, max(lr * self.factor, self.min_lr)), 0
