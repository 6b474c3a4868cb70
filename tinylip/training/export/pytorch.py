"""Weights in PyTorch's names and layouts, and back. PyTorch itself is never imported.

    Dense      (in, out)                 → (out, in)
    Conv       (*kernel, in, out)        → (out, in, *kernel); transposed: (in, out, *kernel)
    recurrent  w_ih, w_hh, bias, b_hn    → weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0

PyTorch has channels first, so it flattens a feature map in another order. The layer after an
`nn.Flatten` of one, and the layer before an `nn.Reshape` into one, are permuted to match.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tinylip import nn
from tinylip.errors import listing
from tinylip.nn.conv import Conv, ConvTranspose
from tinylip.nn.recurrent import Direction, Recurrent
from tinylip.tensor import Tensor
from tinylip_kernels import Array


class Link(NamedTuple):
    """PyTorch's entry `name` is `tensor.flat[places]`. A place of −1 holds a zero."""

    name: str
    tensor: Tensor
    places: Array


def to_torch(model: nn.Module, convert: Callable[[Array], Any] = np.asarray) -> dict[str, Any]:
    """The state dict of the same model in PyTorch: `to_torch(model, torch.from_numpy)`."""
    state = {
        name: np.append(x.numpy(), x.dtype.type(0))[places] for name, x, places in _links(model)
    }
    for name in [name for name in state if name.endswith("running_var")]:
        state[name.replace("running_var", "num_batches_tracked")] = np.zeros((), np.int64)
    return {name: convert(np.asarray(array, order="C")) for name, array in state.items()}


def load_torch(model: nn.Module, state: Mapping[str, Any]) -> None:
    """Take a PyTorch `state_dict()`. Nothing changes unless all the names and shapes match."""
    given = {
        name: _as_array(x) for name, x in state.items() if not name.endswith("num_batches_tracked")
    }
    links = list(_links(model))
    shapes = {link.name: link.places.shape for link in links}
    faults = [f"'{name}' is missing" for name in shapes if name not in given]
    for name, array in given.items():
        if name not in shapes:
            faults.append(f"'{name}' is not in the model")
        elif array.shape != shapes[name]:
            faults.append(f"'{name}' has shape {array.shape}, not {shapes[name]}")
    if faults:
        raise ValueError(f"the PyTorch state does not fit this model: {listing(faults, 8)}")

    sums = {
        x: np.zeros(x.size + 1, np.float64 if x.dtype.kind == "f" else x.dtype) for _, x, _ in links
    }
    for name, x, places in links:
        if "bias_hh" in name:  # PyTorch's second bias adds to the first, but for the GRU's b_hn
            first = next(link for link in links if link.name == name.replace("bias_hh", "bias_ih"))
            sums[first.tensor][first.places] += np.where(places < 0, given[name], 0)
        sums[x][places] += given[name].astype(sums[x].dtype)
    for x, values in sums.items():
        x.assign(values[:-1].reshape(x.shape))


def _as_array(x: Any) -> Array:
    """Floats are widened, since NumPy has no bfloat16. Integers stay integers, and so exact."""
    if hasattr(x, "cpu"):
        x = x.detach().cpu()
        x = x.double() if x.is_floating_point() else x
    return np.asarray(x)


def _links(model: nn.Module) -> Iterator[Link]:
    """The layers are taken to run in the order in which they were created."""
    modules = model.named_modules()
    layers = list(modules.values())
    tensors = set(model.parameters())
    channels = flattened = 1  # of the latest feature map, and of the one that was flattened
    for at, (path, layer) in enumerate(modules.items()):
        own = {
            name: x
            for name, x in vars(layer).items()
            if isinstance(x, Tensor) and (x in tensors or isinstance(x, nn.Buffer))
        }
        prefix, places = _torch_prefix(path, modules), {name: _places(own[name]) for name in own}
        if isinstance(layer, Conv | ConvTranspose):
            places["weight"] = np.moveaxis(places["weight"], (-1, -2), (0, 1))
            channels = layer.weight.shape[-1 if isinstance(layer, Conv) else -2]
        elif isinstance(layer, nn.Flatten):
            flattened = channels
        elif isinstance(layer, nn.BatchNorm):
            places = {name: _channels_first(x, flattened) for name, x in places.items()}
        elif isinstance(layer, nn.Dense):
            places["weight"] = _channels_first(places["weight"], flattened).T
            reshaped = _reshaped_to(layers[at + 1 :])
            places = {name: _channels_first(x, reshaped) for name, x in places.items()}
            channels = flattened = 1
        elif isinstance(layer, Recurrent):
            yield from _recurrent_links(prefix, layer, flattened)
            channels = flattened = 1
        if not isinstance(layer, Direction):
            yield from (Link(prefix + name, own[name], places[name]) for name in own)


def _recurrent_links(prefix: str, layer: Recurrent, flattened: int) -> Iterator[Link]:
    for each, suffix in zip(layer.directions, ("_l0", "_l0_reverse"), strict=False):
        w_ih = _channels_first(_places(each.w_ih), flattened).T
        yield Link(f"{prefix}weight_ih{suffix}", each.w_ih, w_ih)
        yield Link(f"{prefix}weight_hh{suffix}", each.w_hh, _places(each.w_hh).T)
        yield Link(f"{prefix}bias_ih{suffix}", each.bias, _places(each.bias))
        second = np.full(each.bias.size, -1)
        if each.b_hn is not None:
            second[-each.b_hn.size :] = _places(each.b_hn)
        yield Link(
            f"{prefix}bias_hh{suffix}", each.bias if each.b_hn is None else each.b_hn, second
        )


def _places(x: Tensor) -> Array:
    return np.arange(x.size).reshape(x.shape)


def _channels_first(rows: Array, channels: int) -> Array:
    """Rows in the order (position, channel), put in the order (channel, position)."""
    return rows.reshape(-1, channels, *rows.shape[1:]).swapaxes(0, 1).reshape(rows.shape)


def _reshaped_to(following: list[nn.Module]) -> int:
    """The channels of the feature map that comes next, if a Reshape makes one for a convolution."""
    channels = 1
    for layer in following:
        if isinstance(layer, nn.Reshape) and len(layer.shape) > 1:
            channels = layer.shape[-1]
        elif isinstance(layer, Conv | ConvTranspose):
            return channels
        elif isinstance(layer, nn.Dense | Recurrent):
            break
    return 1


def _torch_prefix(path: str, modules: Mapping[str, nn.Module]) -> str:
    """PyTorch's Sequential numbers its layers directly: "layers.0" is "0."."""
    parts = path.split(".") if path else []
    return "".join(
        f"{part}."
        for at, part in enumerate(parts)
        if not (part == "layers" and isinstance(modules.get(".".join(parts[:at])), nn.Sequential))
    )
