"""Optimizer updates. Each reads and writes every array once."""

from functools import lru_cache
from typing import Any

from tinylip_kernels import Array

from .elementwise import chunk, for_each_chunk
from .runtime.jit import inline
from .runtime.memory import flat, float_type, in_place
from .runtime.threads import kernel
from .simd.vector_math import flushed
from .simd.vectors import Vector, lanes, load, sqrt, store

COST = 32  # of an element, in multiply-adds


def sgd(
    weight: Array,
    grad: Array,
    velocity: Array,
    lr: Array,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> None:
    settings = lr.item(), float(momentum), bool(nesterov), float(weight_decay)
    _update(_sgd, settings, grad, weight, velocity)


@kernel
def _sgd(
    task: int,
    _: int,
    grads: Array,
    weights: Array,
    velocities: Array,
    lr: float,
    momentum: float,
    nesterov: bool,
    weight_decay: float,
) -> None:
    first, end = chunk(task, weights)
    for at in range(first, end, lanes(weights)):
        left = end - at
        weight = load(weights, at, left)
        grad = _decayed(load(grads, at, left), weight, weight_decay)
        if momentum:
            velocity = _decay(velocities, at, left, momentum, grad)
            grad = grad + momentum * velocity if nesterov else velocity
        store(weights, at, left, weight - lr * grad)


def rmsprop(
    weight: Array,
    grad: Array,
    square: Array,
    lr: Array,
    alpha: float,
    eps: float,
    weight_decay: float,
) -> None:
    settings = lr.item(), float(alpha), float(eps), float(weight_decay)
    _update(_rmsprop, settings, grad, weight, square)


@kernel
def _rmsprop(
    task: int,
    _: int,
    grads: Array,
    weights: Array,
    squares: Array,
    lr: float,
    alpha: float,
    eps: float,
    weight_decay: float,
) -> None:
    first, end = chunk(task, weights)
    for at in range(first, end, lanes(weights)):
        left = end - at
        weight = load(weights, at, left)
        grad = _decayed(load(grads, at, left), weight, weight_decay)
        square = _decay(squares, at, left, alpha, (1 - alpha) * grad * grad)
        store(weights, at, left, weight - lr * grad / (sqrt(square) + eps))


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
    count = step.item() + 1
    settings = _adam_settings(count, lr.item(), *betas, eps, weight_decay, decoupled)
    _update(_adam, settings, grad, weight, mean, square)
    step[0] = count


@lru_cache(maxsize=16)
def _adam_settings(
    count: int,
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> tuple[float, ...]:
    """The bias corrections are the same for every element, so they fold into two factors."""
    factors = rate / (1 - beta1**count), (1 - beta2**count) ** -0.5
    decay = (1 - rate * weight_decay, 0) if decoupled else (1, weight_decay)
    return tuple(map(float, (beta1, beta2, eps, *factors, *decay)))


@kernel
def _adam(
    task: int,
    _: int,
    grads: Array,
    weights: Array,
    means: Array,
    squares: Array,
    beta1: float,
    beta2: float,
    eps: float,
    step_size: float,
    root_factor: float,
    shrink: float,
    weight_decay: float,
) -> None:
    first, end = chunk(task, weights)
    for at in range(first, end, lanes(weights)):
        left = end - at
        weight = load(weights, at, left)
        grad = _decayed(load(grads, at, left), weight, weight_decay)
        mean = _decay(means, at, left, beta1, (1 - beta1) * grad)
        square = _decay(squares, at, left, beta2, (1 - beta2) * grad * grad)
        change = step_size * mean / (sqrt(square) * root_factor + eps)
        store(weights, at, left, shrink * weight - change)


@inline
def _decayed(grad: Vector, weight: Vector, weight_decay: float) -> Vector:
    return grad + weight_decay * weight if weight_decay else grad


@inline
def _decay(state: Array, at: int, count: int, rate: float, news: Vector) -> Vector:
    """state ← rate·state + news."""
    updated = flushed(rate * load(state, at, count) + news)
    store(state, at, count, updated)
    return updated


def _update(rule: Any, settings: tuple[Any, ...], grad: Array, *updated: Array) -> None:
    """Check the gradient, the weight and its state, and run the rule on them."""
    shape, dtype = updated[0].shape, float_type(updated[0])
    arrays = [flat("the gradient", grad, shape, dtype)]
    for array in updated:
        arrays.append(in_place("a weight or its state", array, shape, dtype))
    for_each_chunk(rule, len(arrays[0]), *arrays, *settings, cost=COST)
