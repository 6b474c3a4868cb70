"""What MkDocs adds to the Markdown, which also has to read well as it stands in the repository.

- A line that is only `[name](../path/file.py "include")` becomes that definition's source. The
  name may be `Class.method`, or the file's own name for all of it. A missing name fails the build.
- Other links that leave docs/ become plain text, because the site does not hold those files.
- Equations become MathML, so that no page needs a script or the network.
"""

import ast
import html
import re
from pathlib import Path
from textwrap import dedent

from latex2mathml.converter import convert
from mkdocs.exceptions import PluginError

DOCS = Path(__file__).resolve().parent
INCLUDE = re.compile(r'^\[`?([\w.]+)`?\]\((\S+) "include"\)$', re.MULTILINE)
LINK = re.compile(r"(?<!!)\[([^\]]+)\]\((\.\./[^)#\s]*)(?:#[^)]*)?\)")
MATH = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def definition(path: Path, name: str) -> str:
    """The source of a function, class or method, with its decorators."""
    text = path.read_text(encoding="utf-8")
    if name == path.name:
        return text.rstrip()
    node = ast.parse(text)
    for part in name.split("."):
        found = [child for child in node.body if getattr(child, "name", None) == part]
        if not found:
            raise PluginError(f"{path} does not define {name}")
        node = found[-1]
    first = min(item.lineno for item in [node, *node.decorator_list])
    return dedent("\n".join(text.splitlines()[first - 1 : node.end_lineno]))


def on_config(config):
    manual = next(section["Manual"] for section in config.nav if "Manual" in section)
    pages = {path.name for path in DOCS.glob("*.md")}
    manual += sorted(pages - {"index.md", *manual})


def on_page_markdown(markdown, page, **_):
    folder = Path(page.file.abs_src_path).parent

    def target(link: str) -> Path:
        if not (path := (folder / link).resolve()).exists():
            raise PluginError(f"{page.file.src_uri} links to {link}, which does not exist")
        return path

    def include(match):
        path = target(match[2])
        language = "python" if path.suffix == ".py" else "cpp"
        title = path.relative_to(DOCS.parent).as_posix()
        return f'```{language} title="{title}"\n{definition(path, match[1])}\n```'

    def unlink(match):
        return match[0] if target(match[2]).is_relative_to(DOCS) else match[1]

    return INCLUDE.sub(include, LINK.sub(unlink, markdown))


def on_page_content(content, **_):
    def typeset(match):
        mathml = convert(
            html.unescape(match[2]), display="block" if match[1] == "div" else "inline"
        )
        mathml = re.sub(r"<mi>(log|tanh)</mi>", r"<mo rspace='0.2em'>\1</mo>", mathml)
        return f'<{match[1]} class="arithmatex">{mathml}</{match[1]}>'

    return MATH.sub(typeset, content)
