"""JAX, with each task compiled whole by `jit`, and Optax's Adam on donated buffers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax import numpy as jnp

from benchmarks.engines import Runner, Variants
from benchmarks.engines.xla_layers import translate
from benchmarks.harness.arithmetic import output_shape
from benchmarks.workload import LEARNING_RATE, Workload, upstream
from tinylip_kernels import Array

MOMENTUM = 0.9


def start() -> None:
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # the thread switch slows small calls
    jnp.zeros(1).block_until_ready()


def variants(workload: Workload) -> Variants:
    return {"": partial(runner, workload)}


def runner(workload: Workload) -> Runner:
    apply, arrays = translate(workload)
    arrays = {name: jnp.array(array) for name, array in arrays.items()}
    names = ["x"] * workload.needs_input_gradient + list(workload.weights)
    wanted = {name: arrays.pop(name) for name in names}
    key = jax.random.key(0)

    def by_name(gradients: Any, scale: float = 1) -> dict[str, Array]:
        pairs = zip(workload.gradient_names, names, strict=True)
        return {label: np.array(gradients[name]) * scale for label, name in pairs}

    if workload.task == "step":
        return _step(apply, wanted, arrays, by_name)
    if not wanted:
        return Runner(_jitted(apply, arrays, key), lambda y: {"output": np.array(y[0])})

    def pullback(wanted: Any, fixed: Any, key: Any) -> Any:
        return jax.vjp(lambda wanted: apply(wanted | fixed, key)[0], wanted)[1]

    dy = jnp.array(upstream(output_shape(workload.model, workload.x.shape)))
    if workload.task == "forward and backward":
        call = _jitted(lambda dy, *rest: pullback(*rest)(dy)[0], dy, wanted, arrays, key)
    else:  # a pullback holds what the forward pass saved, and jit takes that as arguments
        call = _jitted(lambda back, dy: back(dy)[0], jax.jit(pullback)(wanted, arrays, key), dy)
    return Runner(call, by_name)


def _step(apply: Any, weights: Any, fixed: Any, by_name: Any) -> Runner:
    adam, x = optax.adam(LEARNING_RATE, MOMENTUM), fixed.pop("x")

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: Any) -> Any:
        weights, fixed, moments, step = state
        key = jax.random.fold_in(jax.random.key(0), step)  # XLA removes this if there is no dropout
        forward = jax.value_and_grad(lambda w: apply(w | fixed | {"x": x}, key), has_aux=True)
        (loss, statistics), gradients = forward(weights)
        changes, moments = adam.update(gradients, moments)
        return (optax.apply_updates(weights, changes), fixed | statistics, moments, step + 1), loss

    state = weights, fixed, jax.jit(adam.init)(weights), jnp.array(np.int32(0))

    def step() -> Any:
        nonlocal state
        state, loss = update(state, x)
        return loss.block_until_ready()

    def read(loss: Any) -> dict[str, Array]:
        """The step returns no gradient. After one step, Adam's mean is (1 − MOMENTUM) times it."""
        return {"loss": np.array(loss), **by_name(state[2][0].mu, 1 / (1 - MOMENTUM))}

    return Runner(step, read)


def _jitted(function: Any, *arguments: Any) -> Callable[[], Any]:
    compiled = jax.jit(function)
    return lambda: jax.block_until_ready(compiled(*arguments))
