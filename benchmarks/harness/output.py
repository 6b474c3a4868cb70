"""Where reports go: files in a folder, and marked places in the README and the docs."""

import json
import re
from pathlib import Path

from benchmarks.harness import tables
from benchmarks.harness.results import Report


def save(report: Report, folder: Path) -> None:
    """LABEL.json has every figure, LABEL.md the table, and LABEL.png the chart."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{report.label}.json").write_text(json.dumps(report.to_dict(), indent=1) + "\n")
    (folder / f"{report.label}.md").write_text(tables.markdown(report), "utf-8")
    if report.is_race:
        from benchmarks.harness.chart import draw  # matplotlib is slow to import

        draw(report, folder / f"{report.label}.png")


def publish(report: Report, root: Path) -> list[Path]:
    """Put the report in the project's pages, and return those that have a place for it."""
    folder = root / "docs" / "results"
    save(report, folder)
    (folder / f"{report.label}.md").unlink()  # the table stands in the page
    chart = f"![Speed-ups](results/{report.label}.png)\n\n" if report.is_race else ""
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
