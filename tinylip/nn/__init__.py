"""Layers: ops together with their parameters."""

from tinylip.nn import init
from tinylip.nn.conv import (
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    Conv1D,
    Conv2D,
    Conv3D,
    ConvTranspose1D,
    ConvTranspose2D,
    ConvTranspose3D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
)
from tinylip.nn.layers import (
    BatchNorm,
    Dense,
    Dropout,
    Flatten,
    ReLU,
    Reshape,
    Sigmoid,
    Softmax,
    Tanh,
)
from tinylip.nn.module import Buffer, Module, Parameter
from tinylip.nn.recurrent import GRU, LSTM, RNN
from tinylip.nn.sequential import Sequential

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "BatchNorm",
    "Buffer",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "ConvTranspose1D",
    "ConvTranspose2D",
    "ConvTranspose3D",
    "Dense",
    "Dropout",
    "Flatten",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "Module",
    "Parameter",
    "ReLU",
    "Reshape",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "init",
]
