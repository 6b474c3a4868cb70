"""Where reports go: files in a folder, and marked places in the README and the docs."""

import re
from pathlib import Path

from benchmarks.harness import tables
from benchmarks.harness.results import Report
from tinylip.training.storage import write_atomically, write_json


def save(report: Report, folder: Path) -> None:
    """LABEL.json has every figure, LABEL.md the table, and LABEL.png a finished race's chart."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / f"{report.label}.json", report.to_dict())
    write_atomically(folder / f"{report.label}.md", tables.markdown(report).encode())
    chart = folder / f"{report.label}.png"
    chart.unlink(missing_ok=True)  # it may be left from an earlier race
    if report.finished and report.has_baselines:
        from benchmarks.harness.chart import draw  # matplotlib is slow to import

        draw(report, chart)


def publish(report: Report, root: Path) -> list[Path]:
    """Put the report in the project's pages, and return those that have a place for it."""
    folder = root / "docs" / "results"
    save(report, folder)
    (folder / f"{report.label}.md").unlink()  # the table goes in the page instead
    chart = f"![Speed-ups](results/{report.label}.png)\n\n" if report.has_baselines else ""
    blocks = {
        root / "docs" / "benchmarks.md": chart + tables.markdown(report),
        root / "README.md": tables.headline(report),
    }
    return [page for page, block in blocks.items() if _fill(page, report.label, block)]


def _fill(page: Path, label: str, block: str) -> bool:
    start, end = f"<!-- results: {label} -->", "<!-- end of results -->"
    place = re.compile(f"{re.escape(start)}.*?{end}", re.DOTALL)
    text, found = place.subn(lambda _: f"{start}\n\n{block}\n{end}", page.read_text("utf-8"))
    if found:
        page.write_text(text, "utf-8")
    return bool(found)
