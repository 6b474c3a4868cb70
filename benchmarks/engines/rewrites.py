"""What an expert would change in a model to speed up a peer, without changing its results."""

from copy import copy
from typing import Any

import numpy as np

from benchmarks.workload import Workload, layers_of
from tinylip import nn
from tinylip.nn.conv import Conv, MaxPool


def tuned_layers(workload: Workload) -> list[Any]:
    layers = list(layers_of(workload.model))
    if workload.task == "inference":
        layers = _fold_batch_norm(layers)
    # ReLU and max pooling commute, and after the pool the ReLU has far fewer elements to visit.
    for i in range(len(layers) - 1):
        if isinstance(layers[i], nn.ReLU) and isinstance(layers[i + 1], MaxPool):
            layers[i], layers[i + 1] = layers[i + 1], layers[i]
    return layers


def _fold_batch_norm(layers: list[Any]) -> list[Any]:
    """For inference, fold each batch norm that follows a convolution into its weights."""
    kept: list[Any] = []
    for layer in layers:
        if isinstance(layer, nn.BatchNorm) and kept and isinstance(kept[-1], Conv):
            conv = kept[-1] = copy(kept[-1])
            scale = layer.weight.numpy() / np.sqrt(layer.running_var.numpy() + layer.eps)
            shift = (0 if conv.bias is None else conv.bias.numpy()) - layer.running_mean.numpy()
            conv.weight = nn.Parameter(conv.weight.numpy() * scale)
            conv.bias = nn.Parameter(shift * scale + layer.bias.numpy())
        else:
            kept.append(layer)
    return kept
