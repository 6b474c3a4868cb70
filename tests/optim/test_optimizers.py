"""Optimizers, schedules and clipping follow PyTorch, and can be saved and restored."""

import numpy as np
import pytest

import tinylip as tl
from tinylip import optim

START = np.random.default_rng(0).normal(size=(5, 7))
RULES = [
    ("SGD", {"lr": 0.01}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "nesterov": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.02, "weight_decay": 0.3}),
]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def descend(optimizer, w, b, steps):
    for step in steps:
        optimizer.zero_grad()
        loss = ((w - 3) ** 2 * w).mean()
        (loss + (b * b).sum() if step % 3 else loss).backward()  # b has no gradient at times
        optimizer.step()
    return np.append(w.detach().numpy(), b.detach().numpy())


def leaves(dtype=np.float64):
    return [tl.Tensor(x, requires_grad=True, dtype=dtype) for x in (START, START[0] + 5)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 2e-5)])
@pytest.mark.parametrize(("name", "settings"), RULES)
def test_fifty_steps_match_pytorch(name, settings, dtype, tolerance, backend, torch):
    ours = leaves(dtype)
    theirs = [torch.tensor(x.numpy(), requires_grad=True) for x in ours]
    expected = descend(getattr(torch.optim, name)(theirs, **settings), *theirs, range(50))
    result = descend(getattr(optim, name)(ours, **settings), *ours, range(50))
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(("name", "settings"), RULES)
def test_a_restored_optimizer_continues_exactly(name, settings):
    weights = leaves()
    first = getattr(optim, name)(weights, **settings)
    descend(first, *weights, range(5))
    copies = [tl.Tensor(x, requires_grad=True) for x in weights]
    second = getattr(optim, name)(copies, lr=9, weight_decay=0.7)
    second.load_state_dict(first.state_dict())
    np.testing.assert_array_equal(
        descend(second, *copies, range(5)), descend(first, *weights, range(5))
    )


def test_a_state_without_settings_keeps_those_that_were_given():
    optimizer = optim.Adam(leaves(), betas=(0.5, 0.6))
    optimizer.load_state_dict({"lr": 0.25, "0.mean": START, "0.square": START**2, "0.step": [3]})
    assert (optimizer.lr, optimizer.betas) == (0.25, (0.5, 0.6))
    assert optimizer.state_dict()["0.step"].item() == 3


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"alpha": 0.9}, "'alpha' in the state does not fit this Adam"),
        ({"0.square": START}, "parameter 0 is incomplete"),
        ({"betas": [0.9, 1.0]}, "betas must be at least 0 and below 1"),
        ({"betas": 0.9}, r"'betas' in the state has shape \(\)"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(state, message):
    optimizer = optim.Adam(leaves())
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict({"lr": 5.0, "eps": 5.0, **state})
    assert (optimizer.lr, optimizer.eps) == (1e-3, 1e-8)


@pytest.mark.parametrize(
    "order", ["optimizer build load", "build optimizer load", "build load optimizer"]
)
@pytest.mark.parametrize("saved_rate", [True, False])  # release 0.1 saved none with the schedule
@pytest.mark.parametrize(
    ("build", "losses"),
    [
        (lambda optimizer: optim.CosineLR(optimizer, 12, warmup=3), ()),
        (lambda optimizer: optim.StepLR(optimizer, 2), ()),
        (lambda optimizer: optim.ReduceLROnPlateau(optimizer, patience=1), (1.0,)),
    ],
)
def test_a_schedule_resumes_at_the_saved_rate_in_any_order(build, losses, saved_rate, order):
    def rates(schedule):
        return [(schedule.optimizer.lr, schedule.step(*losses))[0] for _ in range(5)]

    first, optimizer = build(optim.SGD(leaves(), 0.1)), optim.SGD(leaves(), 7)
    rates(first)
    state = {key: x for key, x in first.state_dict().items() if saved_rate or key != "current_lr"}
    for action in order.split():
        if action == "optimizer":
            optimizer.load_state_dict(first.optimizer.state_dict())
        elif action == "build":
            second = build(optimizer)
        else:
            second.load_state_dict(state)
    assert rates(second) == rates(first)


def test_a_rate_that_was_set_by_hand_survives_loading_the_schedule():
    schedule = optim.CosineLR(optim.SGD(leaves(), 0.1), 12)
    schedule.optimizer.lr = 0.003
    state = schedule.state_dict()
    schedule.step()
    schedule.load_state_dict(state)
    assert schedule.optimizer.lr == 0.003
    with pytest.raises(ValueError, match=r"not the state of a StepLR.*gamma"):
        optim.StepLR(schedule.optimizer, 2).load_state_dict(state)


@pytest.mark.parametrize(("name", "settings"), [RULES[2], ("RMSprop", {"alpha": 0.9}), RULES[5]])
def test_decaying_state_never_turns_subnormal(name, settings, backend):
    w = tl.Tensor(np.ones(9, np.float32), requires_grad=True)
    optimizer = getattr(optim, name)([w], **settings)
    for step in range(900):
        w.grad = tl.Tensor(np.full(9, step == 0, np.float32))
        optimizer.step()
        state = optimizer.state[w][0]
        assert (state == 0).all() or (state >= np.finfo(np.float32).tiny).all()
    assert not state.any()


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments"),
    [("StepLR", "StepLR", (3, 0.5)), ("CosineLR", "CosineAnnealingLR", (12, 0.01))],
)
def test_schedules_match_pytorch(ours, theirs, arguments, torch):
    a, b = optim.SGD(leaves(), 0.1), torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
    schedules = (
        getattr(optim, ours)(a, *arguments),
        getattr(torch.optim.lr_scheduler, theirs)(b, *arguments),
    )
    for _ in range(12):
        b.step()
        for schedule in schedules:
            schedule.step()
        assert a.lr == pytest.approx(b.param_groups[0]["lr"])


def test_the_plateau_schedule_matches_pytorch(torch):
    a, b = optim.SGD(leaves(), 0.1), torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
    settings = {"factor": 0.5, "patience": 1, "min_lr": 0.02}
    ours = optim.ReduceLROnPlateau(a, **settings)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(b, **settings)
    for loss in [3, 2, 2, 1.99999, 2, 1, 1, 1, 1, 1, 1, 1]:
        ours.step(loss)
        theirs.step(loss)
        assert a.lr == b.param_groups[0]["lr"]
    assert a.lr == 0.02


def test_a_warm_up_rises_to_the_peak_and_the_next_step_uses_each_rate():
    w = tl.Tensor(np.zeros(1), requires_grad=True)
    optimizer = optim.SGD([w], lr=3)
    schedule, moves = optim.CosineLR(optimizer, total=4, warmup=2), []
    for _ in range(6):
        before, w.grad = w.item(), tl.Tensor(np.ones(1))
        optimizer.step()
        schedule.step()
        moves.append(before - w.item())
    assert moves == pytest.approx([1, 2, 3, 1.5, 0, 0])


def test_clipping_scales_all_gradients_alike_even_when_they_are_huge():
    a, b = (tl.Tensor([0.0], requires_grad=True) for _ in range(2))
    a.grad, b.grad = tl.Tensor([3e30]), tl.Tensor([-4e30])
    assert optim.clip_grad_norm([a, b], 10).item() == pytest.approx(5e30)
    assert optim.clip_grad_norm([a, b], 99).item() == pytest.approx(10)
    optim.clip_grad_value([a, b], 7)
    assert [a.grad.item(), b.grad.item()] == pytest.approx([6, -7])


@pytest.mark.parametrize("settings", [{"lr": -1}, {"lr": np.nan}, {"betas": (0.9, 1)}, {"eps": -1}])
def test_senseless_settings_are_refused(settings):
    with pytest.raises(ValueError, match="must be at least 0"):
        optim.Adam(leaves(), **settings)


def test_clipping_takes_a_lone_tensor():
    w = tl.Tensor([0.0, 0.0], requires_grad=True)
    w.grad = tl.Tensor([6.0, 8.0])
    assert optim.clip_grad_norm(w, 5).item() == 10
    optim.clip_grad_value(w, 3.5)
    assert w.grad.numpy().tolist() == pytest.approx([3, 3.5])


@pytest.mark.parametrize("name", ["SGD", "RMSprop", "Adam"])
def test_an_infinite_weight_with_no_gradient_stays_as_it_is(name, backend):
    w = tl.Tensor([0.0, -np.inf], requires_grad=True)
    w.grad = np.zeros(2)
    getattr(optim, name)([w]).step()
    assert w.numpy().tolist() == [0, -np.inf]
