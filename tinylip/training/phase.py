"""The input of `fit`: the module to train, its examples, its loss and its hyperparameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Literal, TypeAlias, get_args

from tinylip import nn, ops, optim
from tinylip.errors import InputError, listing
from tinylip.tensor import Tensor
from tinylip.training.examples import Batch, Examples
from tinylip_kernels import Array

OptimizerName = Literal["adam", "adamw", "rmsprop", "sgd"]
ScheduleName = Literal["cosine", "plateau", "constant"]

# From a batch of Tensors to means over that batch. "loss" is minimised; the rest are recorded.
Objective: TypeAlias = Callable[..., Mapping[str, Tensor | float]]


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of one phase of training.

    Attributes:
        schedule: "cosine" rises for the share `warmup` of all steps and then falls to zero: one
            cycle. "plateau" halves the rate after three epochs without a lower validation loss.
        monitor: the validation figure that picks the weights to keep. "accuracy" is better when
            higher, and any other when lower. A lower loss breaks ties. "last" keeps the last.
        patience: stop after this many epochs in which neither that figure nor the loss improved;
            0 never stops early.
        clip_norm: the largest norm of the gradient; 0 for no limit.
        average: validate and keep a moving average of the weights, which spans about this share
            of all steps; 0 for the weights themselves.
    """

    epochs: int = 30
    batch_size: int = 32
    optimizer: OptimizerName = "adam"
    lr: float = 1e-3
    weight_decay: float = 0.0
    schedule: ScheduleName = "cosine"
    warmup: float = 0.1
    monitor: str = "loss"
    patience: int = 10
    clip_norm: float = 0.0
    average: float = 0.0

    def __post_init__(self) -> None:
        for name, kinds in ("optimizer", OptimizerName), ("schedule", ScheduleName):
            if (value := getattr(self, name)) not in get_args(kinds):
                choices = listing(get_args(kinds))
                raise InputError(f"the {name} must be one of {choices}, not {value!r}")
        for name in "epochs", "batch_size", "lr":
            if not 0 < (value := getattr(self, name)) < inf:
                raise InputError(f"{name} must be a number above 0, not {value}")
        for name in "weight_decay", "patience", "clip_norm":
            if not 0 <= (value := getattr(self, name)) < inf:
                raise InputError(f"{name} must be 0 or a number above it, not {value}")
        for name in "warmup", "average":
            if not 0 <= (value := getattr(self, name)) < 1:
                raise InputError(f"{name} is a share from 0 to below 1, not {value}")

    def make_optimizer(self, parameters: list[Tensor]) -> optim.Optimizer:
        if self.optimizer == "rmsprop":  # the decay of Hinton's lecture, which the thesis follows
            return optim.RMSprop(parameters, self.lr, alpha=0.9, weight_decay=self.weight_decay)
        kind = {"adam": optim.Adam, "adamw": optim.AdamW, "sgd": optim.SGD}[self.optimizer]
        made: optim.Optimizer = kind(parameters, self.lr, weight_decay=self.weight_decay)
        return made

    def make_schedule(self, optimizer: optim.Optimizer, steps: int) -> optim.Schedule:
        if self.schedule == "cosine":
            return optim.CosineLR(optimizer, steps, warmup=int(self.warmup * steps))
        if self.schedule == "plateau":
            return optim.ReduceLROnPlateau(optimizer, factor=0.5, patience=2)
        return optim.Schedule(optimizer)


@dataclass(frozen=True)
class Phase:
    """One stage of training, such as pre-training an encoder.

    Attributes:
        module: holds all that this phase trains: the model, a part of it, or a part together with
            something that is dropped afterwards, such as a decoder. Frozen parameters stay fixed.
        objective: on a GPU it is recorded once and replayed, so it must not copy to the host.
        validation: without it, the last weights are kept and training never stops early.
        measure: replaces `objective` on the validation examples, and may use the host.
        augment: `augment(batch, noise)` alters a training batch, with arrays on the device.
        noise: how many random numbers `augment` gets for each example, uniform in [0, 1). They
            depend only on the seed and the epoch, so resuming and sharding do not change them.
    """

    name: str
    module: nn.Module
    objective: Objective
    train: Examples
    validation: Examples | None = None
    settings: Settings = field(default_factory=Settings)
    measure: Objective | None = None
    augment: Callable[[Batch, Array], Batch] | None = None
    noise: int = 0


def classification(model: Callable[..., Tensor], label_smoothing: float = 0.0) -> Objective:
    """Cross-entropy and accuracy, for batches of (*inputs, labels)."""

    def objective(*batch: Tensor) -> dict[str, Tensor]:
        *inputs, labels = batch
        logits = model(*inputs)
        right = (logits.data.argmax(-1) == labels.data).astype(logits.dtype)
        loss = ops.cross_entropy(logits, labels, label_smoothing)
        return {"loss": loss, "accuracy": Tensor.wrap(right.mean())}

    return objective
