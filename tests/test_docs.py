"""The docs stay true: their Python runs, prints what they show, and the site builds.

A page's blocks run in order, in one namespace, in an empty folder. A `text` block titled "output"
is what the block before it prints, with ... for anything. A block that needs data or a GPU has
`<!-- not run: why -->` on the line before it, and only its syntax and its imports are checked.
"""

import ast
import doctest
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"(?P<skip><!-- not run: .*-->\s*)?^ *```python\n(?P<code>(?s:.*?))^ *```\n"
    r'(?:\n```text title="output"\n(?P<output>(?s:.*?))^```)?',
    re.MULTILINE,
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def imports_only(code):
    imports = [n for n in ast.parse(code).body if isinstance(n, ast.Import | ast.ImportFrom)]
    return "\n".join(line for line in map(ast.unparse, imports) if "tinylip" in line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_python_on_a_page_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(BLOCK.finditer(page.read_text(encoding="utf-8")), 1):
        code = dedent(block["code"])
        script = tmp_path / f"block{number}.py"  # a real file, for the tools that quote source
        script.write_text(imports_only(code) if block["skip"] else code, encoding="utf-8")
        exec(compile(script.read_bytes(), str(script), "exec"), namespace)
        printed = capsys.readouterr().out
        if block["output"] and not block["skip"]:
            loosely = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            shown = block["output"].rstrip() + "..."
            assert doctest.OutputChecker().check_output(shown, printed, loosely), printed


@pytest.mark.slow
def test_the_site_builds_strictly_with_source_and_equations(tmp_path):
    pytest.importorskip("mkdocs")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", str(tmp_path)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    chapter = (tmp_path / "book/chain-rule.html").read_text(encoding="utf-8")
    assert "<math" in chapter
    assert "def backpropagate(" in re.sub(r"<[^>]+>", "", chapter)
