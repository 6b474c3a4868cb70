"""A report as text: a line for each row while the race runs, and Markdown at the end."""

import re
from collections.abc import Callable, Iterable
from statistics import geometric_mean

from benchmarks.harness.results import Entry, Report, Row

NOTHING = "–"


def duration(seconds: float) -> str:
    """Three significant digits. The thresholds are such that 999.6 ms shows as "1.00 s"."""
    if seconds >= 99.95:
        return f"{seconds:.0f} s"
    scale, unit = (1e3, "ms") if seconds >= 9.995e-5 else (1e6, "µs")
    if seconds >= 0.9995:
        scale, unit = 1, "s"
    return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"


def line(report: Report, row: Row) -> str:
    cells = [f"{row.name:<44}"]
    for name, entry in row.entries.items():
        ratio, share = not entry.peer and row.speedup(name), report.share_of_peak(row, name)
        cell = f"{name} {entry.failure or _timing(entry):>13}"
        cell += f" {share:4.0%}" if share else ""
        cells.append(cell + (f" {_ratio(ratio):>6}" if ratio else ""))
    return "   ".join(cells)


def summary(report: Report) -> list[str]:
    sentences = []
    for name in report.contenders:
        ratios = report.speedups(name)
        if report.has_baselines and len(ratios) > 1:
            worst, mean = min(ratios, key=ratios.__getitem__), geometric_mean(ratios.values())
            sentences.append(
                f"{name} is faster in {sum(ratio > 1 for ratio in ratios.values())} of "
                f"{len(ratios)}. The geometric mean of its speed-ups is {_ratio(mean)}, and the "
                f"lowest is {_ratio(ratios[worst])} ({worst})."
            )
    return sentences


def markdown(report: Report) -> str:
    """Times for every engine. The other figures are for the first engine and its baseline."""
    first, contenders = report.engines[0], report.contenders
    columns: dict[str, Callable[[Row], str]] = {"Workload": lambda row: row.name}

    def add(title: str, cell: Callable[[Row, str], str], engine: str) -> None:
        columns[title] = lambda row: cell(row, engine) if engine in row.entries else NOTHING

    def add_pair(
        title: str, figure: Callable[[Row, str], float | None], show: Callable[[float], str]
    ) -> None:
        def cell(row: Row, engine: str) -> str:  # "the engine's / its baseline's"
            pair = [figure(row, n) for n in dict.fromkeys([engine, row.baseline(engine)]) if n]
            return " / ".join(NOTHING if value is None else show(value) for value in pair)

        if any(figure(row, first) is not None for row in report.rows if first in row.entries):
            add(title, cell, first)

    for engine in report.engines:
        add(engine, lambda row, name: _timing(row.entries[name]), engine)
    for engine in contenders:
        title = "Speed-up" if contenders == [first] else f"Speed-up of {engine}"
        add(title, lambda row, name: _ratio(row.speedup(name)), engine)
    add_pair("Share of peak", report.share_of_peak, "{:.0%}".format)
    add_pair("Memory, MB", lambda row, name: row.entries[name].memory, lambda n: f"{n / 1e6:.0f}")
    add_pair("First call", lambda row, name: row.entries[name].first_call, duration)

    failures = [
        f"{name} on {row.name}: {entry.failure}."
        for row in report.rows
        for name, entry in row.entries.items()
        if entry.failure
    ]
    table = _table(columns, ([cell(row) for cell in columns.values()] for row in report.rows))
    return "\n\n".join([table, *map(_escaped, summary(report) + failures), method(report)]) + "\n"


def headline(report: Report) -> str:
    """The short table for the README."""
    rows = []
    for row in report.rows:
        if (ratio := row.speedup("tinylip")) and (peer := row.baseline("tinylip")):
            ours, theirs = duration(row.times["tinylip"]), duration(row.times[peer])
            rows.append([row.name, ours, f"{theirs} ({peer})", _ratio(ratio)])
    titles = "Training step", "tinylip", "Fastest tuned peer", "Speed-up"
    return f"{_table(titles, rows)}\n\nMeasured on {hardware(report)} by `{report.command}`.\n"


def hardware(report: Report) -> str:
    machine = report.machine
    cores = f"{report.threads} core{'s' * (report.threads > 1)}"
    text = f"{cores} of an {machine['processor']} with {machine['vectors']}"
    return f"{text}, and {machine['gpu']}" if machine["gpu"] else text


def method(report: Report) -> str:
    versions = ", ".join(map(" ".join, report.machine["versions"].items()))
    ending = "the race did not finish"
    if report.finished:
        ending = f"other programs used {report.disturbance:.0%} of the processor"
    return (
        f"`{report.command}` on {hardware(report)}; the measured peak was "
        f"{2 * report.peak / 1e9:.0f} GFLOP/s, and {ending}. Versions: {versions}."
    )


def _timing(entry: Entry) -> str:
    if entry.median is None:
        return entry.failure.split(":")[0]
    return duration(entry.median) + ("" if entry.spread is None else f" ±{entry.spread:.0%}")


def _ratio(ratio: float | None) -> str:
    return NOTHING if ratio is None else f"{ratio:.2f}×"


def _table(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head, *body = ("| " + " | ".join(map(_escaped, cells)) + " |" for cells in [titles, *rows])
    return "\n".join([head, "|:--|" + "--:|" * (len(list(titles)) - 1), *body])


def _escaped(text: str) -> str:
    return re.sub(r"[\\|*_`<\[]", lambda mark: "&lt;" if mark[0] == "<" else "\\" + mark[0], text)
