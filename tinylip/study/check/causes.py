"""From the pattern of a wrong gradient to the mistake that usually makes it."""

from itertools import combinations

import numpy as np

from tinylip.study.check.compare import Finding, Settings, measure
from tinylip.study.check.differences import norm
from tinylip_kernels import Array

MAX_MEASURED = 256  # elements, each of which costs two calls of the function


def likely_cause(finding: Finding, settings: Settings) -> str:
    probe, gradient, worst = finding.probe, finding.gradient, finding.row.worst
    assert worst is not None
    if not np.isfinite(gradient).all():
        return "the gradient is NaN or infinite. Look for 0/0, 0·inf, log 0 or an overflow"
    if not gradient.any():
        return "the gradient is all zeros. The rule returns None or zeros for this input"
    doubled = probe.gradient_for(2 * probe.upstream)
    if _close(doubled, gradient):
        return "the upstream gradient is ignored. The chain rule multiplies the slope by it"
    negated = probe.gradient_for(-probe.upstream)
    if not (_close(doubled, 2 * gradient) and _close(negated, -gradient)):
        return (
            "the result is not proportional to the upstream gradient. Some term leaves it out, "
            "or a mask or function is applied to it in place of the input"
        )

    element = int(np.ravel_multi_index(worst.where, gradient.shape)) if worst.where else 0
    complete = gradient.size <= MAX_MEASURED
    sample = np.arange(gradient.size)
    if not complete:
        sample = np.union1d(settings.generator.choice(sample, 32, replace=False), [element])
    claimed, measured = gradient.ravel()[sample], measure(probe, sample, finding.step)
    return (
        _constant_factor(claimed, measured, [gradient.size, probe.result.size, *gradient.shape])
        or _transposed(finding, sample, measured)
        or (complete and _permuted(claimed, measured))
        or _paths_missing(finding, element)
        or _few_wrong(claimed, measured, gradient.size)
        or "no common pattern fits. Derive the slope of the worst element by hand, and compare"
    )


def _close(a: Array, b: Array) -> bool:
    return norm(a - b) <= 1e-4 * norm(b)


def _constant_factor(claimed: Array, measured: Array, sizes: list[int]) -> str | None:
    if not measured.any():
        return "the result does not depend on this input here, so its gradient should be zero"
    factor = float(np.vdot(claimed, measured / norm(measured))) / norm(measured)
    residual = norm(claimed - factor * measured)
    if residual > 0.01 * min(norm(claimed), norm(claimed - measured)):
        return None
    if abs(factor + 1) < 1e-4:
        return "the sign is wrong. Every element is the negative of what it should be"
    cause = f"a constant factor. Every element is {factor:.5g} times what it should be"
    for size in sizes:
        if size > 2 and min(abs(factor / size - 1), abs(factor * size - 1)) < 1e-4:
            return f"{cause}: a sum in place of a mean over {size}, or the reverse?"
    return cause


def _transposed(finding: Finding, sample: Array, measured: Array) -> str | None:
    probe, gradient = finding.probe, finding.gradient
    for first, second in combinations(range(gradient.ndim), 2):
        square = gradient.shape[first] == gradient.shape[second] > 1
        if square and _close(gradient.swapaxes(first, second).ravel()[sample], measured):
            return f"a missing transpose. Axes {first} and {second} of the gradient are swapped"
    if gradient.size == probe.result.size:
        # A backward pass multiplies by Jᵀ. Stepping along the upstream gradient measures J itself.
        step = finding.step * float(probe.scale.mean())
        shift = step * probe.upstream.reshape(gradient.shape)
        forward = (probe.result_change(shift) - probe.result_change(-shift)) / (2 * step)
        if _close(gradient.ravel(), forward.ravel()):
            return (
                "a missing transpose. The rule applies the forward map again, as in g @ W "
                "where g @ W.T is needed"
            )
    return None


def _permuted(claimed: Array, measured: Array) -> str | None:
    if not _close(np.sort(claimed), np.sort(measured)) or _close(claimed, measured):
        return None
    return "the right values in the wrong places. Look at each transpose, reshape, flip and index"


def _paths_missing(finding: Finding, element: int) -> str | None:
    """For each result that the worst element affects, backpropagate from that result alone."""
    probe = finding.probe
    shift = finding.step * probe.direction_of(element)
    slopes = (
        (probe.result_change(shift) - probe.result_change(-shift)) / (2 * shift.flat[element])
    ).ravel()
    affected = np.flatnonzero(np.abs(slopes) > 1e-3 * np.abs(slopes).max())
    if not 2 <= len(affected) <= MAX_MEASURED:
        return None
    counted = 0
    for result in affected:
        one_hot = np.zeros(probe.result.shape)
        one_hot.flat[result] = 1
        claimed = probe.gradient_for(one_hot).flat[element]
        if abs(claimed / slopes[result] - 1) < 1e-3:
            counted += 1
        elif claimed != 0:
            return None
    if not 0 < counted < len(affected):
        return None
    return (
        f"overwriting in place of accumulating. This element affects {len(affected)} results, but "
        f"only {counted} of them reach its gradient. Use += for =, and np.add.at where an index "
        "repeats; or a term is missing"
    )


def _few_wrong(claimed: Array, measured: Array, size: int) -> str | None:
    wrong = np.abs(claimed - measured) > 1e-5 * np.abs(measured) + 1e-7 * np.abs(measured).max()
    if not 0 < wrong.sum() <= len(claimed) / 2:
        return None
    among = f"{size}" if size == len(claimed) else f"{len(claimed)} sampled"
    return (
        f"only {wrong.sum()} of {among} elements {'is' if wrong.sum() == 1 else 'are'} wrong. "
        "Look at boundaries, index ranges and branches"
    )
