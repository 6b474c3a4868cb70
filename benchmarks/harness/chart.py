"""A report as a picture: each workload's speed-up over the fastest peer, on a log scale."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks.harness.results import Report
from benchmarks.harness.tables import hardware

COLOURS, SLOWER = ["#1f6fb2", "#3a9c6b", "#8a63b8", "#777777"], "#d1603d"


@rc_context({"text.parse_math": False, "font.size": 9})
def draw(report: Report, file: Path) -> None:
    engines = report.contenders
    names = [row.name for row in report.rows if any(map(row.speedup, engines))]
    figure = Figure(figsize=(8, 1.2 + 0.22 * len(names) * len(engines)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(engines)
    for index, engine in enumerate(engines):
        ratios, colour = report.speedups(engine), COLOURS[index % len(COLOURS)]
        bars = axes.barh(
            [names.index(name) - 0.4 + (index + 0.5) * height for name in ratios],
            [ratio - 1 for ratio in ratios.values()],
            height,
            left=1,
            color=[SLOWER if r < 1 and len(engines) == 1 else colour for r in ratios.values()],
        )
        bars.set_label(f" {engine}")  # a legend leaves out a label that starts with an underscore
        axes.bar_label(bars, [f"{ratio:.2f}×" for ratio in ratios.values()], padding=3)
    shown = [ratio for engine in engines for ratio in report.speedups(engine).values()]
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set(xlim=(min(1, *shown) / 1.5, max(1, *shown) * 1.5), ylim=(len(names) - 0.4, -0.6))
    axes.xaxis.set(major_locator=LogLocator(2), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel(f"speed of {' and '.join(engines)} over that of the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{report.suite}, on {hardware(report)}")
    if len(engines) > 1:
        figure.legend(loc="outside lower center", ncols=len(engines), frameon=False)
    figure.savefig(file, dpi=110)
