"""How far back in time a gradient reaches, in an untrained RNN and LSTM. Writes vanishing.svg."""

import numpy as np
from matplotlib.figure import Figure

import tinylip as tl
from tinylip import nn

STEPS, FEATURES, HIDDEN = 100, 8, 32


def lstm(forget_bias):
    layer = nn.LSTM(FEATURES, HIDDEN, return_sequences=False)
    layer.directions[0].bias.assign(np.repeat([0, forget_bias, 0, 0], HIDDEN))
    return layer


tl.manual_seed(0)
layers = {
    "RNN": nn.RNN(FEATURES, HIDDEN, return_sequences=False),
    "LSTM, forget bias 0": lstm(0),
    "LSTM, forget bias 1 (the default)": lstm(1),
    "LSTM, forget bias 3": lstm(3),
}
x = tl.Tensor(np.random.default_rng(0).standard_normal((64, STEPS, FEATURES), "f4"), True)

figure = Figure((7, 3.8), layout="constrained")
axes = figure.subplots()
for (name, layer), line in zip(layers.items(), ["-", ":", "--", "-."], strict=True):
    sizes = tl.flow_by_time(layer(x).sum(), x).sizes[::-1]
    axes.semilogy(sizes / sizes[0], line, label=name)
    print(f"{name:36}{sizes[-1] / sizes[0]:.0e} of the gradient reaches {STEPS - 1} steps back")
axes.set(xlabel="steps back from the loss", ylabel="gradient, relative to the last step")
axes.legend()
figure.savefig("vanishing.svg", metadata={"Date": None})
