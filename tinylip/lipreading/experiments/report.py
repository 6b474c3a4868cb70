"""What an experiment found, as Markdown for people and as JSON for programs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, SupportsFloat, TypeAlias

from tinylip.training.storage import write_atomically, write_json

MARKDOWN, JSON = "results.md", "results.json"


@dataclass(frozen=True)
class Figure:
    """A quantity with one value for each seed or fold. It prints as their mean ± deviation."""

    values: tuple[float, ...]
    form: str

    @property
    def mean(self) -> float:
        return fmean(self.values)

    def __str__(self) -> str:
        spread = f" ± {stdev(self.values):{self.form}}" if len(self.values) > 1 else ""
        return f"{self.mean:{self.form}}{spread}"


def share(values: Iterable[float]) -> Figure:
    return Figure(tuple(map(float, values)), ".1%")


def number(values: Iterable[SupportsFloat], form: str = ".3g") -> Figure:
    return Figure(tuple(map(float, values)), form)


def published(percent: float | None) -> Figure | None:
    """A paper's accuracy, with as many decimals as the paper gives."""
    if percent is None:
        return None
    return Figure((round(percent / 100, 6),), f".{len(f'{percent:g}'.partition('.')[2])}%")


Row: TypeAlias = Mapping[str, Figure | str | float | None]  # by column; None is an empty cell


@dataclass
class Report:
    """Notes on the data, tables by their titles, and PNG files by their names.

    `scopes` says what the test scores hold for: known speakers, or new ones.
    """

    title: str = ""
    notes: list[str] = field(default_factory=list)
    tables: dict[str, Sequence[Row]] = field(default_factory=dict)
    pictures: dict[str, bytes] = field(default_factory=dict, repr=False)
    scopes: list[str] = field(default_factory=list)

    def caption(self, title: str) -> str:
        """What must be said under a table."""
        scored = any("test" in text.lower() for text in (title, *self.tables[title][0]))
        return " ".join(self.scopes) if scored else ""

    def cells(self, title: str) -> list[list[str]]:
        """A table as text. The first row names the columns."""
        rows = self.tables[title]
        body = [["" if cell is None else str(cell) for cell in row.values()] for row in rows]
        return [list(rows[0]), *body]

    def markdown(self) -> str:
        parts = [f"# {self.title}", *map(_escaped, self.notes)]
        for title in self.tables:
            names, *body = ([_escaped(cell) for cell in row] for row in self.cells(title))
            lines = (f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), *body))
            parts += [f"## {title}", "\n".join(lines), *filter(None, [self.caption(title)])]
        parts += [f"![{Path(name).stem}]({name})" for name in self.pictures]
        return "\n\n".join(parts) + "\n"

    def to_dict(self) -> dict[str, Any]:
        def plain(cell: object) -> object:
            if isinstance(cell, Figure):
                return {"mean": cell.mean, "values": list(cell.values)}
            return cell

        tables = {
            title: [{column: plain(cell) for column, cell in row.items()} for row in rows]
            for title, rows in self.tables.items()
        }
        pictures = list(self.pictures)
        text = {"title": self.title, "notes": self.notes, "scopes": self.scopes}
        return text | {"tables": tables, "figures": pictures}

    def save(self, folder: Path) -> None:
        for name, picture in self.pictures.items():
            write_atomically(folder / name, picture)
        write_json(folder / JSON, self.to_dict())
        write_atomically(folder / MARKDOWN, self.markdown().encode(errors="backslashreplace"))


def _escaped(text: str) -> str:
    """Words and speakers are named by the user, and must not turn into markup."""
    return re.sub(r"[\\`*_\[\]<>|&$~]", lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
