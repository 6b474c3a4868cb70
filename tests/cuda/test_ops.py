"""Every op, with its derivatives, gives on CUDA what it gives on the reference."""

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops, optim
from tinylip.study.cases import CASES

pytestmark = pytest.mark.cuda


def value_and_derivatives(case, device, dtype):
    inputs = [tl.Tensor(x).to(device) for x in case.inputs(dtype=dtype)]
    for x in inputs:
        x.requires_grad = True
    output = case.function(*inputs)
    upstream = np.random.default_rng(1).normal(size=output.shape)
    results = [output, *tl.grad(output, inputs, upstream=upstream, retain_graph=True)]
    if case.order == 2 and dtype == np.float64:
        first = tl.grad(output, inputs, upstream=upstream, create_graph=True)
        results += tl.grad(sum((grad * grad).sum() for grad in first), inputs)
    assert {(x.device, x.dtype) for x in results} == {(device, np.dtype(dtype))}
    return [x.numpy() for x in results]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-10)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_op_matches_reference(case, dtype, tolerance):
    expected = value_and_derivatives(case, "cpu", dtype)
    for got, want in zip(value_and_derivatives(case, "cuda", dtype), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    "mix",
    [
        lambda host, device: host + device,
        lambda host, device: device @ host,
        lambda host, device: ops.concatenate([device, host]),
        lambda host, device: ops.mse_loss(device, host),
        lambda host, device: nn.Dense(2, 2)(device),
        lambda host, device: nn.LSTM(2, 2).to("cuda")(host[None]),
    ],
)
def test_mixing_devices_names_both(mix):
    host = tl.Tensor(np.eye(2, dtype=np.float32))
    with pytest.raises(ValueError, match=r"'cpu'.*'cuda'"):
        mix(host, host.to("cuda"))


def test_gradient_flows_back_to_the_host():
    x = tl.Tensor([1.0, 2.0], requires_grad=True)
    (x.to("cuda") * 3).sum().backward()
    assert (x.grad.device, x.grad.numpy().tolist()) == ("cpu", [3, 3])


@pytest.mark.parametrize("index", [[0, 2], (slice(None), [-4]), ([0], [3])])
def test_an_index_out_of_range_is_refused_and_not_wrapped(index):
    with pytest.raises(IndexError, match="out of bounds"):
        tl.Tensor(np.zeros((2, 3))).to("cuda")[index]


def test_a_label_out_of_range_is_named():
    logits, labels = tl.Tensor(np.zeros((2, 3))).to("cuda"), tl.Tensor([0, 3]).to("cuda")
    with pytest.raises(ValueError, match=r"between 0 and 2, but include \[3\]"):
        ops.cross_entropy(logits, labels)


def test_state_moves_between_devices_in_the_middle_of_training():
    def train(devices):
        tl.manual_seed(0)
        state, x = None, np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
        for device in devices:
            model = nn.Sequential(nn.Dense(3, 4), nn.BatchNorm(4), nn.Dense(4, 1)).to(device)
            optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
            if state:
                model.load_state_dict(state[0])
                optimizer.load_state_dict(state[1])
            ops.mse_loss(model(tl.Tensor(x).to(device)), x[:, :1]).backward()
            optim.clip_grad_norm(model.parameters(), 1.0)
            optimizer.step()
            state = model.state_dict(), optimizer.state_dict()
        return np.concatenate([x.numpy().ravel() for x in state[0].values()])

    np.testing.assert_allclose(train(["cuda", "cpu", "cuda"]), train(["cpu"] * 3), atol=1e-5)


def test_saved_dropout_key_is_taken_up_by_a_process_that_has_not_used_the_gpu_yet():
    x = tl.Tensor(np.ones(64)).to("cuda")
    ops.dropout(x)
    state, expected = tl.random.get_state(), ops.dropout(x).numpy()
    del tl.random._keys["cuda"]
    tl.random.set_state(state)
    np.testing.assert_array_equal(ops.dropout(x).numpy(), expected)


def test_gradcheck_runs_on_the_device():
    x, w = (tl.Tensor(x).to("cuda") for x in np.random.default_rng(0).normal(size=(2, 3, 2, 2)))
    assert tl.gradcheck(lambda x, w: ops.tanh(ops.conv1d(x, w, padding="same")), x, w)
    wrong = tl.custom_op(lambda x: (x * x, lambda grad: (2.1 * x * grad,)))
    assert not tl.gradcheck(wrong, x)
