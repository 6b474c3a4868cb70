"""What the study tools share: attaching an observer, and finding source lines."""

import ast
import inspect
import linecache
import sys
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from textwrap import dedent
from types import FrameType
from typing import Any, NamedTuple

from tinylip.autograd import Observer, observers
from tinylip_kernels.scopes import Scope

PACKAGE = Path(__file__).parents[1]
_PARTS = "autograd", "tensor", "gradients", "habits", "interop", "ops", "nn", "study"
_ENGINE = tuple(str(PACKAGE / part) for part in _PARTS)


def watching(observer: Observer) -> Scope:
    """Show every op within the block to `observer`."""
    return Scope(observers, (*observers.get(), observer))


class Source(NamedTuple):
    """A place in a program, and the code there. The code is empty if the file is gone."""

    file: str
    line: int
    code: str

    def __str__(self) -> str:
        return f"{self.short_file}:{self.line}"

    @property
    def short_file(self) -> str:
        path = Path(self.file)
        for base in Path.cwd(), PACKAGE.parent:
            if path.is_relative_to(base):
                return path.relative_to(base).as_posix()
        return self.file

    def listing(self, most: int = 16) -> str:
        """The code with its line numbers."""
        lines = self.code.splitlines()
        shown = [f"{self.line + offset:>5} | {text}" for offset, text in enumerate(lines[:most])]
        return "\n".join(shown + ["      | ..."] * (len(lines) > most))


def in_engine(file: str) -> bool:
    return file.startswith(_ENGINE)


def source_at(file: str, line: int) -> Source:
    return Source(file, line, linecache.getline(file, line).strip())


def users_line() -> Source | None:
    """The innermost line now running that is not the engine's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and in_engine(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else source_at(frame.f_code.co_filename, frame.f_lineno)


def source_of(function: Callable[..., Any]) -> Source | None:
    """Where a function is defined. For the rule of a custom op, that is the user's own code."""
    function = inspect.unwrap(function)
    code = getattr(getattr(function, "func", function), "__code__", None)
    if code is None:
        return None
    last = max(end or 0 for _, end, _, _ in code.co_positions())
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last]
    return Source(code.co_filename, code.co_firstlineno, dedent("".join(lines)).rstrip())


def op_around(rule: Source) -> Source:
    """The whole op, forward and backward: the innermost function within which a rule begins."""
    lines = linecache.getlines(rule.file)
    around = [span for span in _functions("".join(lines)) if span[0] < rule.line <= span[1]]
    if not around:
        return rule
    first, last = max(around)
    return Source(rule.file, first, dedent("".join(lines[first - 1 : last])).rstrip())


@lru_cache(maxsize=32)
def _functions(text: str) -> list[tuple[int, int]]:
    """The first and last line of each function."""
    try:
        nodes = ast.walk(ast.parse(text))
    except SyntaxError:  # the file was edited after it was imported
        return []
    return [(n.lineno, n.end_lineno or n.lineno) for n in nodes if isinstance(n, ast.FunctionDef)]
