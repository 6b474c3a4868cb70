"""Each test here names something that a new op still lacks."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import tinylip as tl
from tinylip import nn, ops
from tinylip.autograd import history
from tinylip.errors import InputError
from tinylip.study.cases import CASES
from tinylip.study.rules import rule_for
from tinylip.training.export import to_onnx

# These have no place in a model that is exported: they train, or index or choose by value.
NOT_EXPORTED = {"index, repeats", "where", "dropout", "batch_norm", "ctc_loss"}
NOT_EXPORTED |= {case.name for case in CASES if "cross_entropy" in case.name}


@cache
def nodes_of(case):
    """The nodes of the case, and of its gradients."""
    with tl.use_backend("reference"):
        inputs = [tl.Tensor(x, requires_grad=True) for x in case.inputs()]
        y = case.function(*inputs)
        grads = tl.grad((y * y).sum(), inputs, create_graph=True) if case.order > 1 else []
    return [node for root in (y, *grads) for _, node in history(root)]


def test_every_op_has_a_case():
    package = Path(tl.__file__).parent
    source = "".join(
        f.read_text("utf-8") for f in [package / "tensor.py", *package.glob("ops/*.py")]
    )
    recorded = set(re.findall(r'record\(\s*"(.+?)"', source)) - {"to", "shift"}  # a GPU; +∞
    missing = recorded - {node.name for case in CASES for node in nodes_of(case)}
    missing |= set(ops.__all__) - {case.name for case in CASES}
    assert not missing, f"add a case to tinylip/study/cases.py for {sorted(missing)}"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_op_has_an_equation_for_explain(case):
    for node in nodes_of(case):
        rule = rule_for(node)
        assert rule, (
            f"give '{node.name}' a docstring of the form 'y = ..., so dy/dx = ....', or a row in "
            "tinylip/study/rules.py"
        )
        assert not rule.inputs or len(rule.inputs) >= len(node.inputs), node.name


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.name not in NOT_EXPORTED], ids=lambda case: case.name
)
def test_every_op_is_exported(case):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    _, *weights = case.inputs(dtype=np.float32)
    model = nn.Sequential(lambda x: case.function(x[0], *map(tl.Tensor, weights)))
    x = np.stack([case.inputs(seed, np.float32)[0] for seed in range(5)])
    with tl.use_backend("reference"):
        try:
            file, expected = to_onnx(model, {"x": x}), model(tl.Tensor(x)).numpy()
        except InputError as error:
            pytest.fail(f"{error}. Add a row to RULES in tinylip/training/export/rules.py")
    (got,) = runtime.InferenceSession(file).run(None, {"x": x})
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_a_custom_op_is_not_exported_as_the_built_in_op_of_its_name():
    pytest.importorskip("onnx")

    @tl.custom_op
    def tanh(x):
        return 2 * x, lambda g: (2 * g,)

    with pytest.raises(ValueError, match="no translation for the op 'tanh'"):
        to_onnx(nn.Sequential(tanh), {"x": np.eye(5, dtype="f")})
