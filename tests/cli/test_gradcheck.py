"""`tinylip gradcheck`."""

import re

import pytest

from tinylip.cli import main
from tinylip_kernels import reference


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["gradcheck", *arguments])
    return stop.value.code, *capsys.readouterr()


def test_the_table_has_each_op_back_end_and_order(capsys):
    status, out, _ = run(capsys, "tanh", "CTC")
    assert status == 0
    assert re.search(r"op +reference, 1 +reference, 2 +cpu, 1 +cpu, 2", out)
    assert re.search(r"tanh( +ok \de[-+]\d+){4}", out)
    assert re.search(r"ctc_loss +ok \S+ +has none", out)


def test_a_wrong_kernel_fails_with_its_report(capsys, monkeypatch):
    monkeypatch.setattr(reference, "relu_backward", lambda dy, y: -dy * (y > 0))
    status, out, _ = run(capsys, "relu", "--backend", "reference")
    assert status == 1
    assert re.search(r"relu +FAILED", out)
    assert "the sign is wrong" in out


def test_an_unknown_op_gets_the_list(capsys):
    status, _, error = run(capsys, "nothing")
    assert status == 1
    assert "conv3d" in error
