"""The graph and the walk: accumulation, freeing, staleness, higher derivatives and custom ops."""

import asyncio
import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops, optim


def leaf(values):
    return tl.Tensor(values, requires_grad=True)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("run_backward", [True, False])
def test_a_long_chain_is_walked_and_freed_without_recursion(run_backward):
    x, one = leaf(0.0), tl.Tensor(1.0)
    y = x + one
    first = weakref.ref(y)
    for _ in range(100_000):
        y = y + one
    if run_backward:
        y.backward()
        assert x.grad.item() == 1
    del y
    assert first() is None


def test_a_tensor_that_is_used_twice_gets_both_gradients():
    a = leaf(1.0)
    b = a + a
    (b + b).backward()
    assert a.grad.item() == 4


def test_backward_twice_is_an_error_that_leaves_the_gradients_alone():
    x, z = leaf(3.0), leaf(1.0)
    shared = x * x
    (shared * 2).backward()
    with pytest.raises(RuntimeError, match=r"freed the graph at 'multiply'.*retain_graph"):
        (shared + z).backward()
    assert (x.grad.item(), z.grad) == (12, None)


def test_a_retained_graph_gives_exactly_twice_the_gradient():
    x = leaf(3.0)
    y = x * x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 54


def test_overwriting_the_callers_arrays_changes_no_gradient():
    values, factor, index = np.array([1.0, 2]), np.array([3.0, 4]), np.array([0, 0])
    mask = np.array([True, False])
    x = leaf(values)
    y = (x * x * factor).sum() + x[index].sum() + ops.where(mask, x, 0).sum()
    values[:], factor[:], index[:], mask[:] = 9, 9, 1, False
    x.numpy()[:] = 9
    np.asarray(x)[:] = 9
    y.backward()
    assert x.grad.numpy().tolist() == [6 + 2 + 1, 16]


@pytest.mark.parametrize("through", [lambda w: w, lambda w: w.detach().T[:1]])
def test_a_step_between_forward_and_backward_is_an_error(through):
    w, x = leaf([[2.0]]), leaf(1.0)
    optimizer = optim.SGD([w], lr=0.5)
    w.sum().backward()
    loss = (through(w) * x).sum()
    optimizer.step()
    with pytest.raises(RuntimeError, match="changed after the forward pass"):
        loss.backward()


def test_gradients_share_no_memory():
    a, b, upstream = leaf([1.0, 2]), leaf([[3.0, 4]]), tl.Tensor([[1.0, 1]])
    (a + b).backward(upstream)
    c = leaf([1.0, 2])
    c.sum().backward()
    a.grad.data[0] = c.grad.data[0] = 7
    assert b.grad.numpy().tolist() == upstream.numpy().tolist() == [[1, 1]]
    assert c.grad.numpy().tolist() == [7, 1]


def test_training_keeps_memory_flat_without_the_collector(no_collector):
    model = nn.Sequential(
        *(nn.Conv1D(2, 4, 3), nn.ReLU(), nn.MaxPool1D(2), nn.BatchNorm(4), nn.Tanh()),
        *(nn.LSTM(4, 4, return_sequences=False), nn.Dropout(0.1), nn.Dense(4, 2)),
    )
    optimizer, x = (
        optim.Adam(model.parameters()),
        tl.Tensor(np.random.default_rng(0).random((4, 8, 2), "f")),
    )

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            ops.cross_entropy(model(x), [0, 1, 0, 1]).backward()
            model(x)  # a graph that is dropped unused
            optimizer.step()

    train(2)
    gc.collect()
    train(900)
    tracemalloc.start()
    train(50)
    before = tracemalloc.get_traced_memory()[0]
    train(50)
    growth = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert growth < 30_000
    assert gc.collect() == 0  # there were no cycles for it to find


def test_backward_frees_intermediate_values(no_collector):
    hidden = ops.tanh(leaf([1.0]))
    alive, loss = weakref.ref(hidden), (hidden * hidden).sum()
    del hidden
    assert alive() is not None
    loss.backward()
    assert alive() is None


def test_no_grad_records_nothing_and_belongs_to_its_thread():
    x, seen = leaf(1.0), []
    with tl.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        assert not (x * 2).requires_grad
    assert seen == [True]
    doubled = tl.no_grad()(lambda: x * 2)
    assert not doubled().requires_grad and not doubled().requires_grad
    with pytest.raises(RuntimeError, match="no_grad"):
        doubled().backward()


def test_grad_reaches_intermediates_and_touches_no_grad_attribute():
    x, unused = leaf(2.0), leaf([1.0, 1])
    hidden = x * 3
    grads = tl.grad(hidden * hidden + x, [hidden, x, unused])
    assert [g.numpy().tolist() for g in grads] == [12, 37, [0, 0]]
    assert x.grad is None


def test_retain_grad_keeps_an_intermediate_gradient():
    hidden = (leaf(2.0) * 3).retain_grad()
    (hidden * hidden).backward()
    assert hidden.grad.item() == 12


def test_derivatives_go_on_to_any_order():
    x = leaf(2.0)
    y, found = x * x * x, []
    for _ in range(5):
        (y,) = tl.grad(y, [x], create_graph=True)
        found.append(y.item())
    assert found == [12, 12, 6, 0, 0]


def test_a_forgotten_create_graph_is_named():
    x = leaf(2.0)
    with pytest.raises(RuntimeError, match="create_graph"):
        tl.grad(tl.grad(x * x * x, [x])[0], [x])


def test_a_fused_op_keeps_repeated_inputs_apart_in_its_replay():
    def loss(w):
        return ops.rnn((w * 2).reshape(1, 2, 2), w, w)[1].sum()

    w = leaf(np.array([[0.1, -0.2], [0.3, 0.4]]))
    replayed, direct = tl.grad(loss(w), [w], create_graph=True), tl.grad(loss(w), [w])
    np.testing.assert_allclose(replayed[0].numpy(), direct[0].numpy(), rtol=1e-12)


def test_the_upstream_gradient_is_checked():
    y = leaf([1.0, 2]) * 2
    with pytest.raises(ValueError, match=r"shape \(2,\) needs an upstream"):
        y.backward()
    with pytest.raises(ValueError, match=r"shape \(3,\), not \(2,\)"):
        y.backward([1, 1, 1])


@tl.custom_op
def scaled_product(a, b, *, scale=1):
    return scale * a * b, lambda g: (scale * g * b, scale * g * a)


def test_a_custom_op_broadcasts_and_takes_settings():
    a, b = leaf([[1.0, 2], [3, 4]]), leaf([10.0, 20])
    scaled_product(a, b, scale=2).sum().backward()
    assert a.grad.numpy().tolist() == [[20, 40], [20, 40]]
    assert b.grad.numpy().tolist() == [8, 12]


def test_a_custom_op_cannot_damage_its_inputs_or_the_upstream_gradient():
    @tl.custom_op
    def double_in_place(x):
        x *= 2
        return x, lambda g: (np.multiply(g, 2, out=g),)

    x = leaf([1.0])
    (double_in_place(x) + x).sum().backward()
    assert (x.item(), x.grad.item()) == (1, 3)


@pytest.mark.parametrize(
    ("rule", "message"),
    [(lambda g: (g, g), "2 gradients for 1 inputs"), (lambda g: (g.T,), r"shape \(3, 2\)")],
)
def test_a_custom_rule_with_the_wrong_shapes_is_named(rule, message):
    @tl.custom_op
    def faulty(x):
        return x, rule

    with pytest.raises(ValueError, match=f"'faulty'.*{message}"):
        faulty(leaf(np.ones((2, 3)))).sum().backward()


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("scaled_product", lambda x: scaled_product(x, x)),
        ("ctc_loss", lambda x: ops.ctc_loss(x, [[1]], [2], [1])),
    ],
)
def test_a_missing_second_derivative_is_a_named_error(name, function):
    x = leaf(np.ones((1, 2, 2)))
    (first,) = tl.grad(function(x).sum(), [x], create_graph=True)
    with pytest.raises(NotImplementedError, match=name):
        tl.grad((first * x).sum(), [x])


def test_a_custom_op_keeps_its_own_copy_of_every_array():
    @tl.custom_op
    def masked(x, mask, *, scale):
        return x * mask * scale, lambda g: (g * mask * scale, None)

    x, mask, scale = leaf([1.0, 1.0]), np.array([1, 0]), np.array(2.0)
    y = masked(x, mask, scale=scale).sum()
    mask[...] = scale[...] = 7
    y.backward()
    assert x.grad.numpy().tolist() == [2, 0]


def test_an_overwritten_output_is_an_error():
    y = ops.exp(leaf([1.0]))
    y.detach().assign(0)
    with pytest.raises(RuntimeError, match="changed after the forward pass"):
        y.backward()


def test_a_long_stack_keeps_each_gradient_with_its_input():
    parts = [leaf([0.0]) for _ in range(11)]
    ops.stack(parts, axis=1).backward([list(range(11))])
    assert [x.grad.item() for x in parts] == list(range(11))


def test_a_refused_assignment_leaves_the_graph_usable():
    w = tl.Tensor([1.0, 2.0], requires_grad=True)
    loss = (w * w).sum()
    with pytest.raises(ValueError, match="shape"):
        w.assign([1.0, 2.0, 3.0])
    loss.backward()
    assert w.grad.numpy().tolist() == [2, 4]


@pytest.mark.parametrize("same_pass", [False, True])
def test_a_freed_branch_does_not_block_a_gradient_that_avoids_it(same_pass):
    a, b = leaf(2.0), leaf(3.0)
    p = a * a * a
    loss = p + b * b
    (p + b * 7 if same_pass else p).backward()
    assert tl.grad(loss, [b])[0].item() == 6


@pytest.mark.parametrize("target", ["leaf", "intermediate"])
def test_a_gradient_that_needs_a_freed_branch_is_not_given_in_part(target):
    a, b = leaf(2.0), leaf(3.0)
    hidden = b * 2
    p = (a * hidden + 1) * a
    loss = p + hidden * b
    tl.grad(p, [a])
    with pytest.raises(RuntimeError, match="freed"):
        tl.grad(loss, [b if target == "leaf" else hidden])


def test_a_changed_weight_does_not_block_a_gradient_that_avoids_it():
    a, b = leaf(2.0), leaf(3.0)
    loss = a * a + b * b
    a.assign(0)
    assert tl.grad(loss, [b])[0].item() == 6


@pytest.mark.parametrize(
    ("part", "is_view"),
    [
        (lambda w: w[[0]], False),
        (lambda w: w[w > 1], False),
        (lambda w: w[0, 0], False),
        (lambda w: w.T.reshape(-1), False),
        (lambda w: w[0], True),
        (lambda w: w.T[None, ::-1][0], True),
        (lambda w: w.reshape(-1)[1:], True),
    ],
)
@pytest.mark.parametrize("size", [2, 200])  # the larger one lies in the pool of memory
def test_only_writing_to_a_view_changes_a_graph(part, is_view, size):
    w = leaf(np.full((size, size), 2.0))
    loss = (w * w).sum()
    part(w.detach()).assign(0.0)
    assert (w.numpy() == 0).any() == is_view
    if is_view:
        with pytest.raises(RuntimeError, match="changed"):
            loss.backward()
    else:
        loss.backward()
        assert (w.grad.numpy() == 4).all()


def test_no_grad_holds_while_a_generator_runs_and_not_while_it_is_paused():
    x, seen = leaf(1.0), []

    @tl.no_grad()
    def scaled(factor):
        try:
            while factor:
                factor = yield x * factor
        finally:
            seen.append((x * 2).requires_grad)

    results = scaled(2)
    assert not next(results).requires_grad and (x * 2).requires_grad
    third = results.send(3)
    assert third.item() == 3 and not third.requires_grad
    results.close()
    assert seen == [False] and len(list(scaled(1))) == 1


def test_no_grad_holds_within_a_coroutine():
    @tl.no_grad()
    async def doubled(x):
        await asyncio.sleep(0)
        return x * 2

    assert not asyncio.run(doubled(leaf(1.0))).requires_grad
