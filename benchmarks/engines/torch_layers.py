"""A tinylip model as a `torch.nn.Sequential` of PyTorch's own layers, with the same weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from benchmarks.engines.rewrites import tuned_layers
from benchmarks.harness.arithmetic import with_shapes
from benchmarks.workload import CTC, CrossEntropy, SquaredError, Workload, layers_of
from tinylip import Tensor, nn
from tinylip.nn.conv import Conv, ConvTranspose, MaxPool, Pool
from tinylip.nn.recurrent import Recurrent
from tinylip_kernels import Array

Rearrange = Callable[[torch.Tensor], torch.Tensor]
ANY_LAYOUT = nn.ReLU, nn.Sigmoid, nn.Tanh, nn.Dropout


def to_first(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(-1, 1) if x.ndim > 2 else x


def to_last(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(1, -1) if x.ndim > 2 else x


def unchanged(x: torch.Tensor) -> torch.Tensor:
    return x


class Apply(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.forward = function


class Translation:
    """PyTorch's convolutions index channels first, however the memory is laid out.

    The axes are moved only where a run of such layers starts or ends, and the input is handed
    over as the first layer wants it, so that no conversion of ours is on PyTorch's clock.
    """

    def __init__(self, workload: Workload, tuned: bool, channels_last: bool) -> None:
        self.tuned, self.channels_last = tuned, channels_last
        self.counterparts: dict[Tensor, tuple[torch.Tensor, Rearrange]] = {}
        layers = tuned_layers(workload) if tuned else list(layers_of(workload.model))
        self.model = torch.nn.Sequential()
        first = self.starts_first = _wants_channels_first(layers[0])
        previous = None
        for layer, shape in with_shapes(layers, workload.x.shape):
            if not isinstance(layer, ANY_LAYOUT) and _wants_channels_first(layer) != first:
                first = not first
                self.model.append(Apply(self._laid_out if first else to_last))
            self.model.append(self._twin(layer, len(shape), previous))
            previous = layer
        self.model.requires_grad_(False).train(workload.task != "inference")
        self.restore_input = to_last if self.starts_first else unchanged
        self.restore_output = to_last if first else unchanged

    def input(self, array: Array) -> torch.Tensor:
        x = torch.tensor(array)
        if self.starts_first and not self.channels_last:
            # With one channel, contiguous() keeps the strides that select channels-last kernels.
            return to_first(x).clone(memory_format=torch.contiguous_format)
        return to_first(x) if self.starts_first else x

    def _laid_out(self, x: torch.Tensor) -> torch.Tensor:
        return to_first(x.contiguous()) if self.channels_last else to_first(x).contiguous()

    def _twin(self, layer: Any, ndim: int, previous: Any) -> torch.nn.Module:
        match layer:
            case Conv() | ConvTranspose():
                return self._convolution(layer)
            case Pool():
                kind = "MaxPool" if isinstance(layer, MaxPool) else "AvgPool"
                how = layer.kernel, layer.stride, layer.padding
                return _build(f"{kind}{layer.dims}d", *how, ceil_mode=layer.ceil_mode)
            case Recurrent():
                return self._recurrent(layer)
            case nn.Dense():
                twin = torch.nn.Linear(*layer.weight.shape, bias=layer.bias is not None)
                self._share(layer.weight, twin.weight, torch.t)
                self._share(layer.bias, twin.bias)
                return twin
            case nn.BatchNorm():
                name = f"BatchNorm{max(ndim - 2, 1)}d"
                norm = _build(name, len(layer.weight), layer.eps, layer.momentum)
                for part in "weight", "bias", "running_mean", "running_var":
                    self._share(getattr(layer, part), getattr(norm, part))
                return norm
            case nn.ReLU():  # in place, where no gradient reads what it overwrites
                spare = isinstance(previous, Conv | ConvTranspose | Pool | nn.Dense | nn.BatchNorm)
                return torch.nn.ReLU(inplace=self.tuned and spare)
            case nn.Sigmoid() | nn.Tanh():
                return _build(type(layer).__name__)
            case nn.Dropout():
                return torch.nn.Dropout(layer.p)
            case nn.Softmax():
                return torch.nn.Softmax(layer.axis)
            case nn.Flatten():
                return torch.nn.Flatten(layer.start)
            case nn.Reshape():
                return Apply(lambda x: x.reshape(len(x), *layer.shape))
            case CrossEntropy():
                return Apply(partial(functional.cross_entropy, target=_tensor(layer.targets)))
            case SquaredError():
                return Apply(partial(functional.mse_loss, target=_tensor(layer.targets)))
            case CTC():
                return Apply(
                    partial(_ctc, *map(_tensor, (layer.targets, layer.frames, layer.letters)))
                )
            case nn.Module():
                raise NotImplementedError(f"{type(layer).__name__} has no PyTorch twin")
        return Apply(layer)  # a plain function, in the operators that all the engines share

    def _convolution(self, layer: Conv | ConvTranspose) -> torch.nn.Module:
        *kernel, inputs, outputs = layer.weight.shape
        dims, how = layer.dims, {"dilation": layer.dilation, "bias": layer.bias is not None}
        if isinstance(layer, Conv):
            name, sizes = "Conv", (inputs, outputs)
        else:
            name, sizes = "ConvTranspose", (outputs, inputs)
            how["output_padding"] = layer.output_padding
        twin = _build(f"{name}{dims}d", *sizes, kernel, layer.stride, layer.padding, **how)
        if self.channels_last:
            twin.weight.data = to_first(
                to_last(twin.weight.data).clone(memory_format=torch.contiguous_format)
            )
        self._share(layer.weight, twin.weight, lambda w: w.permute(*range(2, dims + 2), 1, 0))
        self._share(layer.bias, twin.bias)
        return twin

    def _recurrent(self, layer: Recurrent) -> torch.nn.Module:
        inputs, hidden = len(layer.directions[0].w_ih), len(layer.directions[0].w_hh)
        both = len(layer.directions) == 2
        twin = _build(layer.cell.upper(), inputs, hidden, batch_first=True, bidirectional=both)
        for ours, (w_ih, w_hh, b_ih, b_hh) in zip(layer.directions, twin.all_weights, strict=True):
            self._share(ours.w_ih, w_ih, torch.t)
            self._share(ours.w_hh, w_hh, torch.t)
            self._share(ours.bias, b_ih)
            b_hh.data.zero_()  # of the second bias, only a GRU's last third does anything new
            self._share(ours.b_hn, b_hh, lambda b: b[2 * hidden :])

        def select(result: Any) -> Any:
            outputs, state = result
            if layer.return_sequences:
                return outputs
            h = state[0] if layer.cell == "lstm" else state
            return torch.cat(tuple(h), -1) if both else h.squeeze(0)

        return torch.nn.Sequential(twin, Apply(select))

    def _share(self, ours: Tensor | None, theirs: Any, view: Rearrange = unchanged) -> None:
        """`view` shows their tensor, or its gradient, in our layout."""
        if ours is not None:
            view(theirs.data).copy_(_tensor(ours))
            self.counterparts[ours] = theirs, view


def _wants_channels_first(layer: Any) -> bool:
    return isinstance(layer, Conv | ConvTranspose | Pool | nn.BatchNorm)


def _build(name: str, *arguments: Any, **options: Any) -> Any:
    return getattr(torch.nn, name)(*arguments, **options)


def _tensor(x: Tensor) -> torch.Tensor:
    return torch.tensor(x.numpy())


def _ctc(targets: Any, frames: Any, letters: Any, logits: torch.Tensor) -> torch.Tensor:
    steps = logits.log_softmax(-1).transpose(0, 1)
    return functional.ctc_loss(steps, targets, frames, letters, reduction="none").mean()
