"""Optimizer updates. Each reads and writes every array once."""

from functools import lru_cache
from typing import Any

from tinylip_kernels import Array

from .elementwise import chunk, in_chunks
from .runtime.jit import inline
from .runtime.memory import flat, float_type, in_place
from .runtime.tasks import Task, kernel
from .simd.vector_math import flush_subnormal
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
    _sgd(in_chunks(weight.size, COST), _checked(grad, weight, velocity), settings)


@kernel
def _sgd(task: Task, arrays: tuple[Array, ...], settings: Any) -> None:
    (grads, weights, velocities), (lr, momentum, nesterov, weight_decay) = arrays, settings
    for at in chunk(task, weights, lanes(weights)):
        left = len(weights) - at
        weight = load(weights, at, left)
        grad = _with_decay(load(grads, at, left), weight, weight_decay)
        if momentum:
            velocity = _accumulate(velocities, at, left, momentum, grad)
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
    _rmsprop(in_chunks(weight.size, COST), _checked(grad, weight, square), settings)


@kernel
def _rmsprop(task: Task, arrays: tuple[Array, ...], settings: Any) -> None:
    (grads, weights, squares), (lr, alpha, eps, weight_decay) = arrays, settings
    for at in chunk(task, weights, lanes(weights)):
        left = len(weights) - at
        weight = load(weights, at, left)
        grad = _with_decay(load(grads, at, left), weight, weight_decay)
        square = _accumulate(squares, at, left, alpha, (1 - alpha) * grad * grad)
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
    settings = _adam_settings(count, lr.item(), tuple(betas), eps, weight_decay, decoupled)
    _adam(in_chunks(weight.size, COST), _checked(grad, weight, mean, square), settings)
    step[0] = count


@lru_cache(maxsize=16)  # every parameter of a model asks for the same ones
def _adam_settings(
    count: int, rate: float, betas: tuple[float, ...], eps: float, decay: float, decoupled: bool
) -> tuple[float, ...]:
    """The bias corrections are the same for every element, so they fold into two factors."""
    corrections = rate / (1 - betas[0] ** count), (1 - betas[1] ** count) ** -0.5
    decays = (1 - rate * decay, 0) if decoupled else (1, decay)
    return tuple(map(float, (*betas, eps, *corrections, *decays)))


@kernel
def _adam(task: Task, arrays: tuple[Array, ...], settings: Any) -> None:
    grads, weights, means, squares = arrays
    beta1, beta2, eps, step_size, root_factor, shrink, weight_decay = settings
    for at in chunk(task, weights, lanes(weights)):
        left = len(weights) - at
        weight = load(weights, at, left)
        grad = _with_decay(load(grads, at, left), weight, weight_decay)
        mean = _accumulate(means, at, left, beta1, (1 - beta1) * grad)
        square = _accumulate(squares, at, left, beta2, (1 - beta2) * grad * grad)
        change = step_size * mean / (sqrt(square) * root_factor + eps)
        store(weights, at, left, shrink * weight - change)


@inline
def _with_decay(grad: Vector, weight: Vector, weight_decay: float) -> Vector:
    return grad + weight_decay * weight if weight_decay else grad


@inline
def _accumulate(state: Array, at: int, count: int, rate: float, term: Vector) -> Vector:
    """state ← rate·state + term."""
    updated = flush_subnormal(rate * load(state, at, count) + term)
    store(state, at, count, updated)
    return updated


def _checked(grad: Array, *updated: Array) -> tuple[Array, ...]:
    """The gradient, the weight and its state, as flat arrays."""
    shape, dtype = updated[0].shape, float_type(updated[0])
    arrays = [flat("the gradient", grad, shape, dtype)]
    for array in updated:
        arrays.append(in_place("a weight or its state", array, shape, dtype))
    return tuple(arrays)
