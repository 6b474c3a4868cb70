"""Tensors beside NumPy: dtypes, mixed operands, indexing and awkward values."""

import operator
import pickle
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest

import tinylip as tl
from tinylip import ops

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]


def leaf(values):
    return tl.Tensor(values, requires_grad=True)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (np.ones(2, np.float32), "float32"),
        (np.ones(2, ">f8"), "float64"),
        (np.float64(1), "float64"),
        ([1.5], "float32"),
        (1.5, "float32"),
        ([1, 2], "int64"),
    ],
)
def test_float_arrays_keep_their_dtype_and_python_floats_are_float32(data, dtype):
    assert tl.Tensor(data).dtype == dtype


def test_integers_turn_float32_for_gradients_and_arithmetic():
    assert leaf([1, 2]).dtype == "float32"
    assert (tl.Tensor(np.array([200], np.uint8)) * 2.5).numpy().tolist() == [500]


@pytest.mark.parametrize("data", ["text", [1j], None, np.ones(2, np.float16), [tl.Tensor(1.0)]])
def test_what_a_tensor_cannot_hold_is_refused(data):
    with pytest.raises(TypeError):
        tl.Tensor(data)


@pytest.mark.parametrize(
    "other", [2, 2.0, np.float64(2), np.float32(2), np.int64(2), np.full(2, 2.0)]
)
@pytest.mark.parametrize("function", ARITHMETIC)
def test_numbers_and_arrays_join_the_graph_and_never_widen_it(function, other):
    for ordered in lambda x: (x, other), lambda x: (other, x):
        x = leaf([1.0, 3.0])
        y = function(*ordered(x))
        y.sum().backward()
        assert y.dtype == x.grad.dtype == "float32"
        np.testing.assert_allclose(y.numpy(), function(*ordered(x.numpy())), rtol=1e-6)


def test_an_array_times_a_tensor_matrix_is_in_the_graph():
    x = leaf([[1.0], [2.0]])
    (np.array([[3.0, 4.0]]) @ x).sum().backward()
    assert x.grad.numpy().tolist() == [[3], [4]]


def test_tensors_of_two_float_types_do_not_mix():
    with pytest.raises(TypeError, match=r"float32.*float64.*astype"):
        tl.Tensor(np.ones(2)) + tl.Tensor([1.0, 1.0])


def test_astype_carries_the_gradient_back():
    x = leaf([1.0])
    (x.astype(np.float64) * 3).sum().backward()
    assert (x.grad.dtype, x.grad.item()) == ("float32", 3)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        ([1, 0, 1], [1, 2]),
        (np.array([-1, 1]), [0, 2]),
        (tl.Tensor([0, 0]), [2, 0]),
        (np.array([False, True]), [0, 1]),
        ([], [0, 0]),
        (-1, [0, 1]),
        (slice(None, None, -1), [1, 1]),
    ],
)
def test_indexing_adds_a_gradient_for_every_use(index, expected):
    x = leaf([5.0, 6.0])
    x[index].sum().backward()
    assert x.grad.numpy().tolist() == expected


def test_comparisons_make_masks():
    x = leaf([-1.0, 2.0])
    x[x > 0].sum().backward()
    assert x.grad.numpy().tolist() == [0, 1]
    assert (tl.Tensor([2**24, 1]) == np.array([2**24 + 1, 1])).numpy().tolist() == [False, True]
    assert operator.eq(x, None) is False


@pytest.mark.parametrize(("power", "expected"), [(2, [-4, 0]), (1, [1, 1]), (0, [0, 0])])
def test_powers_of_zero_and_of_negative_numbers_have_clean_gradients(power, expected):
    x = leaf([-2.0, 0.0])
    (x**power).sum().backward()
    assert x.grad.numpy().tolist() == expected


def test_updating_a_weight_with_an_in_place_operator_is_refused():
    w = leaf([1.0])
    total = w * 1
    total += w
    total.sum().backward()
    with pytest.raises(RuntimeError, match="assign"):
        w -= w.grad
    w.assign(w - w.grad)
    assert w.item() == -1


def test_a_failed_matrix_product_names_both_shapes():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(4, 5\)"):
        tl.Tensor(np.ones((2, 3))) @ np.ones((4, 5))


def test_empty_tensors_pass_through():
    x, w = leaf(np.ones((0, 3))), leaf(np.ones((3, 2)))
    ops.relu(x @ w).sum().backward()
    assert x.grad.shape == (0, 3)
    assert not w.grad.numpy().any()


def test_tensors_convert_copy_and_print():
    x = leaf([[1.0, 2.0]])
    for twin in np.asarray(x), np.from_dlpack(x), deepcopy(x), pickle.loads(pickle.dumps(x)):
        np.testing.assert_array_equal(twin, x.numpy(), strict=True)
    assert repr(x * 2) == "Tensor([[2., 4.]], float32, from multiply)"
    assert f"{x.sum():.2f}" == "3.00"


def test_a_pickled_weight_trains_in_a_process_whose_clock_is_younger():
    w = leaf([1.0])
    for _ in range(100):
        w.assign([3.0])
    program = "import pickle, sys; w = pickle.load(sys.stdin.buffer); (w * w).backward()"
    program += "; print(w.grad.item())"
    assert (
        float(subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(w))) == 6
    )


def test_importing_loads_no_heavy_library():
    heavy = {"numba", "cupy", "cv2", "matplotlib", "rich", "torch"}
    program = f"import sys, tinylip; print(*{heavy} & set(sys.modules), end='')"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == ""


def test_long_float32_sums_do_not_drift():
    b = leaf([0.1, 0.1])
    x = tl.Tensor(np.zeros((1_000_000, 2), np.float32)) + b
    np.testing.assert_allclose(x.mean(axis=0), 0.1, rtol=1e-6)
    x.mean().backward()
    np.testing.assert_allclose(b.grad, 0.5, rtol=1e-6)


def test_integers_survive_joining_and_serve_as_python_numbers():
    labels = ops.pad(ops.concatenate([tl.Tensor([2**24 + 1]), tl.Tensor([1])]), (0, 1))
    assert (labels.dtype, int(labels.max()), int(labels.min())) == ("int64", 2**24 + 1, 0)
    assert "ab"[tl.Tensor([0.1, 0.9]).argmax()] == "b"
    assert (~(labels > 1) & (labels > 0) | (labels == 0)).numpy().tolist() == [False, True, True]


def test_without_a_float_tensor_a_float64_array_keeps_its_precision():
    assert ops.where([True], 0.0, np.ones(1)).dtype == (tl.Tensor([1]) * np.ones(1)).dtype == "f8"
