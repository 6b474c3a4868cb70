"""The graph as SVG: ops down one column in the order they ran, and their leaves to the left.

That order is the backward pass's own, reversed, and it needs no layout program.
"""

from collections.abc import Sequence
from html import escape

from tinylip.study.steps import Step, Value

WIDTH, HEIGHT, GAP = 176, 40, 16  # of a box, and between two
LEAVES, OPS = 8, 8 + WIDTH + 44  # the left edges of the columns
ARCS = 64  # room on the right, for edges that pass other ops


def diagram(steps: Sequence[Step], ids: dict[Value, int]) -> str:
    tops: dict[Value, int] = {}
    bottom, edges, previous = GAP // 2, [], None
    for number, step in reversed(list(enumerate(steps))):
        inputs = list(dict.fromkeys(share.value for share in step.shares))
        new = [value for value in inputs if value not in tops]
        for row, leaf in enumerate(new):
            tops[leaf] = bottom + row * (HEIGHT + GAP // 2)
        span = max(len(new) - 1, 0) * (HEIGHT + GAP // 2)
        tops[step.result] = bottom + span // 2
        bottom += span + HEIGHT + GAP
        for value in inputs:
            path = _route(value, tops[value], tops[step.result], adjacent=value is previous)
            edges.append(f'<path class="edge {value.kind}" data-step="{number}" d="{path}"/>')
        previous = step.result
    ops = {step.result: step.op for step in steps}
    boxes = [_box(value, ids[value], top, ops.get(value)) for value, top in tops.items()]
    size = f'viewBox="0 0 {OPS + WIDTH + ARCS} {bottom}" width="{OPS + WIDTH + ARCS}"'
    return f'<svg {size} aria-label="The graph">{"".join(edges + boxes)}</svg>'


def _route(source: Value, start: int, end: int, adjacent: bool) -> str:
    if adjacent:
        return f"M{OPS + WIDTH // 2} {start + HEIGHT}V{end}"
    start, end = start + HEIGHT // 2, end + HEIGHT // 2
    if source.kind != "op":
        middle = (LEAVES + WIDTH + OPS) // 2
        return f"M{LEAVES + WIDTH} {start}C{middle} {start} {middle} {end} {OPS} {end}"
    side = OPS + WIDTH
    bulge = side + min(ARCS + 12, 16 + (end - start) // 6)
    return f"M{side} {start}C{bulge} {start} {bulge} {end} {side} {end}"


def _box(value: Value, number: int, top: int, op: str | None) -> str:
    detail = f"{op} · {value.shape}" if op and not value.name.startswith(op[:3]) else value.shape
    return (
        f'<g class="node {value.kind}" id="node-{number}" '
        f'transform="translate({OPS if op else LEAVES} {top})">'
        f"<title>{escape(value.name)}: {escape(detail)}</title>"
        f'<rect width="{WIDTH}" height="{HEIGHT}" rx="{6 if op else 18}"/>'
        f'<text x="{WIDTH // 2}" y="17">{escape(_tail(value.name, 23))}</text>'
        f'<text class="detail" x="{WIDTH // 2}" y="32">{escape(_tail(detail, 30))}</text></g>'
    )


def _tail(text: str, most: int) -> str:
    return text if len(text) <= most else f"…{text[1 - most :]}"
