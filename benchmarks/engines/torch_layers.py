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
CHANNELS_FIRST = Conv, ConvTranspose, Pool, nn.BatchNorm


def to_nchw(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(-1, 1) if x.ndim > 2 else x


def to_nhwc(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(1, -1) if x.ndim > 2 else x


def unchanged(x: torch.Tensor) -> torch.Tensor:
    return x


class Apply(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.forward = function


class TorchModel:
    """PyTorch's convolutions take (N, C, H, W) however memory is laid out, and ours (N, H, W, C).

    The axes are moved only before and after a series of CHANNELS_FIRST layers. The input is given
    in the layout that the first layer wants, so that converting it is not timed.
    """

    def __init__(self, workload: Workload, tuned: bool, channels_last: bool) -> None:
        self.tuned, self.channels_last = tuned, channels_last
        # For each of our weights: PyTorch's tensor, and the function that views it in our layout.
        self.counterparts: dict[Tensor, tuple[torch.Tensor, Rearrange]] = {}
        layers = tuned_layers(workload) if tuned else list(layers_of(workload.model))
        self.model = torch.nn.Sequential()
        is_nchw = self.starts_nchw = isinstance(layers[0], CHANNELS_FIRST)
        previous = None
        for layer, shape in with_shapes(layers, workload.x.shape):
            if not isinstance(layer, ANY_LAYOUT) and isinstance(layer, CHANNELS_FIRST) != is_nchw:
                is_nchw = not is_nchw
                self.model.append(Apply(self._to_nchw_in_format if is_nchw else to_nhwc))
            self.model.append(self._translate(layer, len(shape), previous))
            previous = layer
        self.model.requires_grad_(False).train(workload.task != "inference")
        self.restore_input = to_nhwc if self.starts_nchw else unchanged
        self.restore_output = to_nhwc if is_nchw else unchanged

    def input(self, array: Array) -> torch.Tensor:
        x = torch.tensor(array)
        if self.starts_nchw and not self.channels_last:
            # With one channel, contiguous() keeps the strides that select channels-last kernels.
            return to_nchw(x).clone(memory_format=torch.contiguous_format)
        return to_nchw(x) if self.starts_nchw else x

    def _to_nchw_in_format(self, x: torch.Tensor) -> torch.Tensor:
        if self.channels_last:
            return to_nchw(x.contiguous())
        return to_nchw(x).contiguous()

    def _translate(self, layer: Any, ndim: int, previous: Any) -> torch.nn.Module:
        match layer:
            case Conv() | ConvTranspose():
                return self._convolution(layer)
            case Pool():
                kind = "MaxPool" if isinstance(layer, MaxPool) else "AvgPool"
                settings = layer.kernel, layer.stride, layer.padding
                return _build(f"{kind}{layer.dims}d", *settings, ceil_mode=layer.ceil_mode)
            case Recurrent():
                return self._recurrent(layer)
            case nn.Dense():
                module = torch.nn.Linear(*layer.weight.shape, bias=layer.bias is not None)
                self._copy(layer.weight, module.weight, torch.t)
                self._copy(layer.bias, module.bias)
                return module
            case nn.BatchNorm():
                name = f"BatchNorm{max(ndim - 2, 1)}d"
                norm = _build(name, len(layer.weight), layer.eps, layer.momentum)
                for part in "weight", "bias", "running_mean", "running_var":
                    self._copy(getattr(layer, part), getattr(norm, part))
                return norm
            case nn.ReLU():
                # These layers do not need their own output for their backward pass.
                inplace = self.tuned and isinstance(previous, (*CHANNELS_FIRST, nn.Dense))
                return torch.nn.ReLU(inplace)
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
                constants = map(_tensor, (layer.targets, layer.frames, layer.letters))
                return Apply(partial(_ctc, *constants))
            case nn.Module():
                raise NotImplementedError(f"{type(layer).__name__} has no PyTorch translation")
        return Apply(layer)  # a plain function, in the operators that all the engines share

    def _convolution(self, layer: Conv | ConvTranspose) -> torch.nn.Module:
        *kernel, inputs, outputs = layer.weight.shape
        dims, settings = layer.dims, {"dilation": layer.dilation, "bias": layer.bias is not None}
        if isinstance(layer, Conv):
            name, sizes = "Conv", (inputs, outputs)
        else:
            name, sizes = "ConvTranspose", (outputs, inputs)
            settings["output_padding"] = layer.output_padding
        module = _build(f"{name}{dims}d", *sizes, kernel, layer.stride, layer.padding, **settings)
        if self.channels_last:
            last = to_nhwc(module.weight.data).clone(memory_format=torch.contiguous_format)
            module.weight.data = to_nchw(last)
        self._copy(layer.weight, module.weight, lambda w: w.permute(*range(2, dims + 2), 1, 0))
        self._copy(layer.bias, module.bias)
        return module

    def _recurrent(self, layer: Recurrent) -> torch.nn.Module:
        inputs, hidden = len(layer.directions[0].w_ih), len(layer.directions[0].w_hh)
        both = len(layer.directions) == 2
        module = _build(layer.cell.upper(), inputs, hidden, batch_first=True, bidirectional=both)
        for ours, theirs in zip(layer.directions, module.all_weights, strict=True):
            w_ih, w_hh, b_ih, b_hh = theirs
            self._copy(ours.w_ih, w_ih, torch.t)
            self._copy(ours.w_hh, w_hh, torch.t)
            self._copy(ours.bias, b_ih)
            b_hh.data.zero_()  # tinylip has one bias, and b_hn for a GRU's last gate
            self._copy(ours.b_hn, b_hh, lambda b: b[2 * hidden :])

        def select(result: Any) -> Any:
            outputs, state = result
            if layer.return_sequences:
                return outputs
            h = state[0] if layer.cell == "lstm" else state
            return torch.cat(tuple(h), -1) if both else h.squeeze(0)

        return torch.nn.Sequential(module, Apply(select))

    def _copy(self, ours: Tensor | None, theirs: Any, view: Rearrange = unchanged) -> None:
        """`view` rearranges PyTorch's tensor, or its gradient, into our layout."""
        if ours is not None:
            view(theirs.data).copy_(_tensor(ours))
            self.counterparts[ours] = theirs, view


def _build(name: str, *arguments: Any, **options: Any) -> Any:
    return getattr(torch.nn, name)(*arguments, **options)


def _tensor(x: Tensor) -> torch.Tensor:
    return torch.tensor(x.numpy())


def _ctc(targets: Any, frames: Any, letters: Any, logits: torch.Tensor) -> torch.Tensor:
    steps = logits.log_softmax(-1).transpose(0, 1)
    return functional.ctc_loss(steps, targets, frames, letters, reduction="none").mean()
