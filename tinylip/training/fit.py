"""The training loop. Every model, and every phase of each, goes through this one."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from threading import Event
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tinylip import nn, optim, random
from tinylip.autograd import no_grad
from tinylip.errors import InputError
from tinylip.tensor import Tensor
from tinylip.training.checkpoint import Checkpoint, Groups, Position, deferred_interrupts
from tinylip.training.examples import cut_up
from tinylip.training.parallel import Team
from tinylip.training.phase import Phase
from tinylip.training.progress import Display
from tinylip.training.step import Step
from tinylip_kernels import Array
from tinylip_kernels.backends import to_device

# One row for each epoch: phase, epoch, lr, seconds, the train and validation figures, and kept.
History: TypeAlias = list[dict[str, Any]]

LOOK_SECONDS = 0.5  # between readings of the loss. Each reading has to wait for the GPU
AVERAGE_EVERY = 4  # steps between updates of the weights' moving average


class Diverged(InputError):
    """The loss or a weight is no longer a finite number."""


@random.preserved()
def fit(
    model: nn.Module,
    *phases: Phase | Callable[[], Phase],
    seed: int = 0,
    device: str = "cpu",
    checkpoint: str | os.PathLike[str] | None = None,
    team: Team | None = None,
    progress: bool = False,
) -> History:
    """Train `model` through each phase, and leave it with the weights that validated best.

    Args:
        phases: each is a `Phase`, or a function that makes one when its turn comes and so can use
            what earlier phases learned. A resumed run does not call those of finished phases.
        seed: decides the order of the examples, their noise, dropout, and the initial weights
            of layers that a phase's function makes. The caller's random state is left as it was.
        checkpoint: a file to save to, and to go on from if it exists.
        team: the MPI ranks that share the work, from `join_team`.
    """
    team = team or Team()
    saver = Checkpoint(Path(checkpoint) if checkpoint is not None and team.leads else None)
    position, saved = team.broadcast(saver.load())
    model.load_state_dict(saved.get("model") or team.broadcast(arrays_of(model, "cpu")))
    model.to(device)
    random.next_key(device)  # creates the device's key, so that seeding and restoring reach it
    for declared in phases[position.phase :]:
        random.manual_seed(int(np.random.default_rng([seed, position.phase]).integers(2**63)))
        phase = declared if isinstance(declared, Phase) else declared()
        loop = Loop(model, phase, position, seed, device, saver, team)
        if position.epoch or position.step:
            loop.restore(saved)
        with deferred_interrupts() as stop, np.errstate(all="ignore"):
            loop.run(stop, progress and team.leads)
            position, saved = Position(position.phase + 1, history=position.history), {}
            saver.save(position, {"model": arrays_of(model)})
            if any(team.gather(stop.is_set())):
                raise KeyboardInterrupt
    model.eval()
    return position.history  # type: ignore[no-any-return]


def arrays_of(source: nn.Module | optim.Optimizer, device: str | None = None) -> dict[str, Array]:
    """A copy of a module's or an optimizer's state, where it is or on `device`."""
    return {name: to_device(x.data, device or x.device) for name, x in source.state_dict().items()}


class Loop:
    """One phase in progress."""

    def __init__(
        self,
        model: nn.Module,
        phase: Phase,
        position: Position,
        seed: int,
        device: str,
        saver: Checkpoint,
        team: Team,
    ) -> None:
        if not phase.train or (phase.validation is not None and not phase.validation):
            raise InputError(f"the phase {phase.name!r} has no examples to train or validate on")
        self.model, self.phase, self.position, self.seed = model, phase, position, seed
        self.device, self.saver, self.team = device, saver, team
        self.module, self.settings = phase.module.to(device), phase.settings
        self.train = phase.train.kept(device)
        self.validation = phase.validation and phase.validation.kept(device)
        self.batches = cut_up(len(self.train), self.settings.batch_size)  # slices of an epoch
        self.steps = self.settings.epochs * len(self.batches)
        trained = [x for x in self.module.parameters() if x.requires_grad]
        self.optimizer = self.settings.make_optimizer(trained)
        self.schedule = self.settings.make_schedule(self.optimizer, self.steps)
        self.step = Step(phase, self.optimizer, team)
        self.sums: Array | None = None  # of this epoch's figures, over its examples so far
        self.best: dict[str, Array] = {}
        self.average = arrays_of(self.module) if self.settings.average else {}

    @property
    def done(self) -> int:
        """The steps taken so far in this phase."""
        return self.position.epoch * len(self.batches) + self.position.step

    def run(self, stop: Event, shown: bool) -> None:
        settings, position = self.settings, self.position
        _vary_dropout(self.team.rank)
        with Display(self.phase.name, settings.epochs, self.done, self.steps, shown) as display:
            while not self._finished():
                self._train_epoch(stop, display)
                display.epoch(self._end_epoch(), self._finished())
                if not self._finished() and self.saver.due(epoch_ended=True):
                    self._save()
            if self.best:
                kept = next(row for row in reversed(position.history) if row["kept"])
                early = "Stopped early. " if position.epoch < settings.epochs else ""
                display.say(f"{early}Keeping epoch {kept['epoch']}, which validated best.")
        if self.best or self.average:
            self.module.load_state_dict(self.best or self.average)
        self._check_weights(arrays_of(self.module))
        self.module.zero_grad()
        self.module.eval()

    def _finished(self) -> bool:
        out_of_patience = 0 < self.settings.patience <= self.position.stale
        return out_of_patience or self.position.epoch >= self.settings.epochs

    def _train_epoch(self, stop: Event, display: Display) -> None:
        position, count = self.position, len(self.train)
        looked = time.monotonic()
        self.started = looked - position.seconds
        draw = np.random.default_rng([self.seed, position.phase, position.epoch, 1])
        order = draw.permutation(count)
        noise = draw.random((count, self.phase.noise), np.float32)
        noise = to_device(noise, self.device) if self.phase.augment else noise

        cuts = self.batches[position.step :]
        shares = [self.team.share(cut) for cut in cuts]
        # An MPI rank whose share is empty must still take the step: one example, at weight 0.
        parts = [
            share if share.stop > share.start else slice(cut.start, cut.start + 1)
            for cut, share in zip(cuts, shares, strict=True)
        ]
        self.module.train()
        batches = self.train.batches(order, parts, self.device)
        for cut, share, part, batch in zip(cuts, shares, parts, batches, strict=True):
            size = cut.stop - cut.start
            batch = (*batch, noise[part]) if self.phase.augment else batch
            figures, stopping = self.step(batch, (share.stop - share.start) / size, stop)
            figures = figures.astype(np.float64) * size
            self.sums = figures if self.sums is None else self.sums + figures
            position.step += 1
            if isinstance(self.schedule, optim.CosineLR):
                self.schedule.step()
            if self.average and (self.done % AVERAGE_EVERY == 0 or cut.stop == count):
                self._update_average()
            if stopping or cut.stop == count or time.monotonic() - looked > LOOK_SECONDS:
                looked = time.monotonic()
                display.advance(self.done, position.epoch + 1, self._means(cut.stop)["loss"])
                if stopping and cut.stop == count:
                    self._end_epoch()
                if stopping or (cut.stop < count and self.saver.due(epoch_ended=False)):
                    self._save()
                if stopping:
                    self.team.gather(None)  # nobody leaves before the leader has saved
                    raise KeyboardInterrupt

    def _means(self, seen: int) -> dict[str, float]:
        assert self.sums is not None
        sums = to_device(self.sums, "cpu")
        means = dict(zip(self.step.names, (sums / seen).tolist(), strict=True))
        if not isfinite(means["loss"]):
            self._diverged(f"the loss became {means['loss']}")
        return means

    def _update_average(self) -> None:
        # Early on, it spans only a tenth of the steps so far, so the initial weights fade quickly.
        span = min(self.settings.average * self.steps, self.done / 10)
        rate = min(AVERAGE_EVERY / span, 1.0)
        for name, latest in arrays_of(self.module).items():
            if latest.dtype.kind == "f":
                latest -= self.average[name]
                latest *= rate
                self.average[name] += latest
            else:  # a count or a flag has no average
                self.average[name] = latest

    def _end_epoch(self) -> dict[str, Any]:
        """Validate, note the epoch in the history, and keep its weights if they are the best."""
        position, lr, train = self.position, self.optimizer.lr, self._means(len(self.train))
        earlier = position.history[len(position.history) - position.epoch :]
        validation: dict[str, float] = {}
        best, chooses = False, bool(self.validation) and self.settings.monitor != "last"
        if self.validation:
            with self._averaged():
                validation = self._validate()
                before = [row["validation"] for row in earlier]
                if best := chooses and all(
                    self._score(validation) < self._score(x) for x in before
                ):
                    self.best = arrays_of(self.module)
            lowest = all(validation["loss"] < other["loss"] for other in before)
            position.stale = 0 if best or lowest else position.stale + 1
        if kept := best or not chooses:
            for row in earlier:
                row["kept"] = False
        if isinstance(self.schedule, optim.ReduceLROnPlateau):
            self.schedule.step((validation or train)["loss"])
        position.epoch, position.step, position.seconds, self.sums = position.epoch + 1, 0, 0, None
        row = {"phase": self.phase.name, "epoch": position.epoch, "lr": lr, "train": train}
        row |= {"validation": validation, "kept": kept, "seconds": time.monotonic() - self.started}
        position.history.append(row)
        return row

    def _score(self, figures: Mapping[str, float]) -> tuple[float, float]:
        """Lower is better. It is rounded, so that floating-point noise cannot break a tie."""
        name = self.settings.monitor
        return round(-figures[name] if name == "accuracy" else figures[name], 6), figures["loss"]

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        """Within the block, the module holds the moving average of its weights, if any."""
        own = arrays_of(self.module) if self.average else None
        if own:
            self.module.load_state_dict(self.average)
        yield
        if own:
            self.module.load_state_dict(own)

    def _validate(self) -> dict[str, float]:
        assert self.validation is not None
        count, measure = len(self.validation), self.phase.measure or self.phase.objective
        cuts = cut_up(count, self.settings.batch_size)[self.team.rank :: self.team.size]
        self.module.eval()
        sums: dict[str, Any] = {}
        with no_grad():
            for batch in self.validation.batches(np.arange(count), cuts, self.device):
                for name, mean in measure(*map(Tensor.wrap, batch)).items():
                    value = mean.data.astype(np.float64) if isinstance(mean, Tensor) else mean
                    sums[name] = sums.get(name, 0.0) + value * len(batch[0])
        totals: Counter[str] = Counter()
        for each in self.team.gather({name: float(total) for name, total in sums.items()}):
            totals.update(each)
        if not isfinite(totals["loss"]):
            self._diverged(f"the validation loss became {totals['loss']}")
        return {name: total / count for name, total in totals.items()}

    def _save(self) -> None:
        position = self.position
        position.seconds = time.monotonic() - self.started if position.step else 0.0
        position.lr, position.random = self.settings.lr, random.get_state()
        position.schedule = self.schedule.state_dict()
        groups = {"model": arrays_of(self.model), "best": self.best, "average": self.average}
        groups["module"] = {} if self.module is self.model else arrays_of(self.module)
        groups["optimizer"] = arrays_of(self.optimizer)
        for name in self.optimizer.settings:  # a resumed run takes these from its phase
            del groups["optimizer"][name]
        groups["epoch"] = {} if self.sums is None else {"sums": self.sums}
        self._check_weights(groups["model"], groups["module"], groups["optimizer"])
        self.saver.save(position, groups)

    def restore(self, saved: Groups) -> None:
        groups = {
            group: {name: to_device(x, self.device) for name, x in saved.get(group, {}).items()}
            for group in ("best", "average", "epoch")
        }
        self.best, self.average = groups["best"], groups["average"]
        self.sums = groups["epoch"].get("sums")
        self.module.load_state_dict(saved.get("module", saved["model"]))
        self.schedule.load_state_dict(self.position.schedule)
        self.optimizer.load_state_dict(saved["optimizer"])
        random.set_state(self.position.random)
        change = self.settings.lr / self.position.lr  # exactly 1, unless a new rate was asked for
        self.optimizer.lr *= change
        if isinstance(self.schedule, optim.CosineLR):
            self.schedule.peak *= change

    def _check_weights(self, *groups: Mapping[str, Array]) -> None:
        for name, array in (each for group in groups for each in group.items()):
            if not np.isfinite(array).all():
                self._diverged(f"{name} is no longer finite")

    def _diverged(self, cause: str) -> NoReturn:
        raise Diverged(
            f"training diverged in epoch {self.position.epoch + 1}: {cause}. "
            f"The usual cause is too high a learning rate; it was set to {self.settings.lr:g}"
        )


def _vary_dropout(rank: int) -> None:
    """Give each MPI rank its own dropout masks, by adding an offset to its random key."""
    state = random.get_state()
    for key in state["keys"].values():
        key[0] = (key[0] + rank * 0x85EBCA6B) % 2**32
    random.set_state(state)
