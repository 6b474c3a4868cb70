"""`tinylip gradcheck`: every op on every back end."""

import sys
from contextlib import nullcontext
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import tinylip as tl
from tinylip.errors import InputError
from tinylip.study import Report
from tinylip.study.cases import CASES, Case
from tinylip_kernels.backends import HOST_BACKENDS, use_backend


def gradcheck(
    ops: Annotated[
        list[str] | None,
        Argument(help="Check only the ops whose names contain one of these."),
    ] = None,
    backend: Annotated[
        Literal["reference", "cpu", "cuda"] | None,
        Option(help="Check only this back end. The default is all that can run here."),
    ] = None,
    order: Annotated[int, Option(min=1, max=2, help="The highest derivative to check.")] = 2,
    seed: Annotated[int, Option(min=0, help="Seeds the inputs and upstream gradients.")] = 0,
) -> None:
    """Check the gradient of every op against finite differences, on every back end."""
    for word in ops or ():
        if not any(word.lower() in case.name for case in CASES):
            known = sorted({case.name.split(",")[0] for case in CASES})
            raise InputError(f"no op is named like {word!r}. The ops are {', '.join(known)}")
    cases = [case for case in CASES if not ops or any(word.lower() in case.name for word in ops)]
    backends = [backend] if backend else [*sorted(HOST_BACKENDS, reverse=True), "cuda"]
    if "cuda" in backends and (obstacle := cuda_obstacle()):
        if backend:
            raise InputError(obstacle)
        print(f"Skipping cuda: {obstacle}", file=sys.stderr)
        backends.remove("cuda")
    if "cpu" in backends:
        print("The first run compiles the float64 kernels, which takes a while.", file=sys.stderr)

    width = max(len(case.name) for case in cases)

    def show(name: str, cells: list[str]) -> None:
        print(f"{name:<{width}}{''.join(f'  {cell:<14}' for cell in cells)}".rstrip(), flush=True)

    print("The largest relative error, by back end and order of derivative\n")
    show("op", [f"{name}, {n}" for name in backends for n in range(1, order + 1)])
    failures = []
    for case in cases:
        reports = {name: _check(case, name, order, seed) for name in backends}
        show(case.name, [_cell(r, n, case) for r in reports.values() for n in range(1, order + 1)])
        failures += [f"{case.name}, on {name}. {r}" for name, r in reports.items() if not r]
    for failure in failures:
        print(f"\n{failure}")
    checks = len(cases) * len(backends)
    print(f"\n{checks - len(failures)} of {checks} checks passed.")
    if failures:
        raise typer.Exit(1)


def _check(case: Case, backend: str, order: int, seed: int) -> Report:
    inputs = [tl.Tensor(x).to("cuda" if backend == "cuda" else "cpu") for x in case.inputs(seed)]
    with nullcontext() if backend == "cuda" else use_backend(backend):
        return tl.gradcheck(case.function, *inputs, order=min(order, case.order), seed=seed)


def _cell(report: Report, order: int, case: Case) -> str:
    if order > case.order:
        return "has none"
    rows = [row for row in report.rows if row.order == order]
    if rows and all(row.passed for row in rows):
        return f"ok {max(row.error for row in rows):.0e}"
    return "FAILED"


def cuda_obstacle() -> str | None:
    """Why CUDA cannot be used here, or None if it can."""
    try:
        tl.Tensor(0.0).to("cuda")
    except (ImportError, RuntimeError) as error:
        return str(error)
    return None
