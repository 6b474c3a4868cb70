"""Where the gradient goes: to which layers, how far back in time, and to which frames."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from tinylip.autograd import set_recording
from tinylip.gradients import grad
from tinylip.nn.module import Module
from tinylip.study.text import rms, table
from tinylip.tensor import Operand, Tensor
from tinylip.text import printable
from tinylip_kernels import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False)
class Flow:
    """Gradient sizes. It prints as a bar chart on a log scale.

    Attributes:
        labels: The parameters' names, or the time steps.
        sizes: The root mean square of the gradient at each.
        along: "parameter" or "time step".
    """

    labels: list[str]
    sizes: Array
    along: str

    def __repr__(self) -> str:
        shown = np.isfinite(self.sizes) & (self.sizes > 0)
        logs = np.log10(np.where(shown, self.sizes, 1))
        low, high = (logs[shown].min(), logs[shown].max()) if shown.any() else (0, 0)
        bars = np.where(shown, 40 - 39 * (high - logs) / max(high - low, 3), 0).round().astype(int)
        rows = zip(self.labels, self.sizes, bars, strict=True)
        lines = [(printable(label), f"{size:.2e}", "█" * bar) for label, size, bar in rows]
        return "\n".join(table([(self.along, "gradient", "log scale"), *lines]))

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """A matplotlib figure, also saved if a path is given."""
        by_time, count = self.along == "time step", len(self.sizes)
        figure = _figure(7, 3.5 if by_time else min(1.2 + 0.25 * count, 40))
        axes, title = figure.subplots(), "gradient (root mean square)"
        scale: Any = "log" if (self.sizes > 0).any() else "linear"
        if by_time:
            axes.plot(self.sizes, marker=".")
            axes.set(xlabel=self.along, ylabel=title, yscale=scale)
        else:
            axes.barh(range(count), self.sizes)
            axes.set_yticks(range(count), list(map(printable, self.labels)), parse_math=False)
            axes.set(xlabel=title, xscale=scale)
            axes.invert_yaxis()
        if path is not None:
            figure.savefig(path)
        return figure


def flow_by_layer(loss: Tensor, model: Module) -> Flow:
    """The size of the gradient at each of a model's parameters, first layer first.

    Call it before `loss.backward()`. The graph and each `.grad` stay as they were.
    """
    parameters = {name: x for name, x in model.named_parameters().items() if x.requires_grad}
    if not parameters:
        raise ValueError("the model has no parameters that require a gradient")
    grads = grad(loss, list(parameters.values()), retain_graph=True)
    return Flow(list(parameters), np.array([rms(g.numpy()) for g in grads]), "parameter")


def flow_by_time(loss: Tensor, sequence: Tensor) -> Flow:
    """The size of the gradient at each step of `sequence`, whose axes are (N, T, ...).

    `sequence` is a recurrent layer's input: a leaf that requires a gradient, or an earlier
    layer's result. The graph and each `.grad` stay as they were.
    """
    if not isinstance(sequence, Tensor) or not sequence.requires_grad:
        raise ValueError("make the sequence with tl.Tensor(x, requires_grad=True), before the loss")
    if sequence.ndim < 2:
        raise ValueError(f"the sequence must have the axes (N, T, ...), not {sequence.shape}")
    steps = grad(loss, sequence, retain_graph=True)[0].numpy().swapaxes(0, 1)
    return Flow([str(t) for t in range(len(steps))], np.array([rms(g) for g in steps]), "time step")


@dataclass(repr=False)
class Saliency:
    """How much each pixel of a clip affects the score of one class.

    Attributes:
        clip: The clip, (T, H, W), averaged over its channels.
        pixels: The size of the gradient of the class's log odds, (T, H, W), summed over channels.
        label: The class.
    """

    clip: Array
    pixels: Array
    label: int

    @property
    def frames(self) -> Array:
        """Each frame's share of the total saliency, (T,)."""
        totals = self.pixels.sum(axis=(1, 2), dtype=np.float64)
        shares: Array = totals / (totals.sum() or 1)
        return shares

    def __repr__(self) -> str:
        shares = np.nan_to_num(self.frames)
        bars = (40 * shares / (shares.max() or 1)).round().astype(int)
        rows = [(str(t), f"{self.frames[t]:.1%}", "█" * bar) for t, bar in enumerate(bars)]
        return "\n".join(table([("frame", "share", f"class {self.label}"), *rows], right=(0, 1)))

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """A matplotlib figure of the frames under their saliency, also saved if a path is given."""
        count, height, width = self.clip.shape
        columns = min(count, 8)
        rows = -(-count // columns)
        figure = _figure(1.4 * columns, rows * (1.4 * height / width + 0.3))
        heat = np.nan_to_num(self.pixels / (np.quantile(self.pixels, 0.999) or 1)).clip(0, 1)
        darkest, lightest = self.clip.min(), self.clip.max()
        for t, share in enumerate(self.frames):
            axes = figure.add_subplot(rows, columns, t + 1)
            axes.imshow(self.clip[t], cmap="gray", vmin=darkest, vmax=lightest)
            axes.imshow(heat[t], cmap="autumn", vmin=0, vmax=1, alpha=0.85 * heat[t])
            axes.set_title(f"{t}: {share:.0%}", fontsize=9)
            axes.set_axis_off()
        if path is not None:
            figure.savefig(path)
        return figure


def saliency(model: Module, clip: Operand, label: int | None = None) -> Saliency:
    """Which pixels and frames a classifier's answer depends on. It runs in evaluation mode.

    Args:
        model: A module from clips (N, T, H, W, C) to logits (N, classes).
        clip: One clip, (T, H, W) or (T, H, W, C), scaled as the model expects.
        label: The class to ask about. The default is the one that the model predicts.
    """
    weight = next(iter(model.parameters()), None)  # the clip takes its dtype and device
    x = Tensor(clip, requires_grad=True, dtype=None if weight is None else weight.dtype)
    if x.ndim not in (3, 4) and not (x.ndim == 5 and len(x) == 1):
        raise ValueError(f"pass one clip, (T, H, W) or (T, H, W, C), not shape {x.shape}")
    shape = (1, *x.shape, 1) if x.ndim == 3 else (1, *x.shape[-4:])
    modes = {module: module.training for module in model.named_modules().values()}
    try:
        with set_recording(True):
            logits = model.eval()(x.reshape(shape).to((x if weight is None else weight).device))
    finally:
        for module, training in modes.items():
            module.training = training
    if logits.ndim != 2:
        raise ValueError(f"the model must return logits (N, classes), not shape {logits.shape}")
    scores = logits.numpy()[0].astype(np.float64)
    label = int(scores.argmax()) if label is None else label
    if not 0 <= label < len(scores):
        raise ValueError(f"the label must be between 0 and {len(scores) - 1}, not {label}")
    # The gradient of the log odds. That of log P has the same direction, but underflows when the
    # model is sure.
    upstream = np.zeros_like(scores)
    if len(scores) > 1:
        others = np.where(np.arange(len(scores)) == label, -np.inf, scores)
        upstream = -np.exp(others - np.logaddexp.reduce(others))
    upstream[label] = 1
    pixels = np.abs(grad(logits, x, upstream=upstream[None])[0].numpy()).reshape(shape[1:])
    return Saliency(x.numpy().reshape(shape[1:]).mean(axis=-1), pixels.sum(axis=-1), label)


def _figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")
