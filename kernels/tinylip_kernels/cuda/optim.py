"""Optimizer updates, in place."""

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.geometry import expect

from .graphs import depend_on
from .launch import kernel


def sgd(
    weight: Array,
    grad: Array,
    velocity: Array,
    lr: Array,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> None:
    _check(weight, lr, grad, velocity)
    launch = kernel("optim.cu", "sgd", weight.dtype)
    launch.for_each(weight.size, weight, grad, velocity, lr, momentum, nesterov, weight_decay)


def rmsprop(
    weight: Array,
    grad: Array,
    square: Array,
    lr: Array,
    alpha: float,
    eps: float,
    weight_decay: float,
) -> None:
    _check(weight, lr, grad, square)
    launch = kernel("optim.cu", "rmsprop", weight.dtype)
    launch.for_each(weight.size, weight, grad, square, lr, alpha, 1 - alpha, eps, weight_decay)


def adam(
    weight: Array,
    grad: Array,
    mean: Array,
    square: Array,
    step: Array,
    lr: Array,
    betas: tuple[float, float],
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> None:
    _check(weight, lr, grad, mean, square)
    expect("the step count", step, (1,), np.int64)
    step += 1  # not in the kernel, where one block would write it while others still read it
    rates = (betas[0], 1 - betas[0], betas[1], 1 - betas[1])
    kernel("optim.cu", "adam", weight.dtype).for_each(
        weight.size, weight, grad, mean, square, step, lr, *rates, eps, weight_decay, decoupled
    )


def _check(weight: Array, lr: Array, *others: Array) -> None:
    depend_on(lr)  # it is freed with the optimizer, whose state a replay writes to
    expect("the learning rate", lr, (1,), weight.dtype)
    for array in others:
        expect("a gradient or optimizer state", array, weight.shape, weight.dtype)
