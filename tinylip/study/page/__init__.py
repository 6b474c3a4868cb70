"""An explanation as one web page. All text is escaped here; the script only switches steps."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from tinylip.study.page.diagram import diagram
from tinylip.study.steps import Step, Value
from tinylip.study.watching import Source, op_around


def render(steps: Sequence[Step]) -> str:
    values = [value for step in steps for value in (step.result, *(s.value for s in step.shares))]
    ids = {value: number for number, value in enumerate(dict.fromkeys(values))}
    rules = dict.fromkeys(step.source for step in steps if step.source)
    sources = {rule: number for number, rule in enumerate(rules)}
    here = files(__name__)
    return Template(here.joinpath("page.html").read_text("utf-8")).substitute(
        name=escape(steps[0].result.name),
        count=len(steps),
        style=here.joinpath("page.css").read_text("utf-8"),
        script=here.joinpath("page.js").read_text("utf-8"),
        diagram=diagram(steps, ids),
        steps="\n".join(_step(step, ids, sources) for step in steps),
        sources="\n".join(_source(rule, number) for rule, number in sources.items()),
    )


def _step(step: Step, ids: dict[Value, int], sources: dict[Source, int]) -> str:
    parts = [f"<h2>{escape(step.call)}</h2>"]
    if step.rule:
        backward = "<br>".join(map(escape, step.rule.backward.split(";  ")))
        parts.append(
            f"<dl><dt>Forward</dt><dd>y = {escape(step.rule.forward)}</dd>"
            f"<dt>Backward</dt><dd>{backward}</dd></dl>"
        )
    elif step.source:
        parts.append(f"<pre>{escape(step.source.code)}</pre>")
    if step.settings:
        parts.append(f"<dl><dt>With</dt><dd>{'<br>'.join(map(escape, step.settings))}</dd></dl>")
    if step.source:
        link = f'<a href="#source-{sources[step.source]}">{escape(str(step.source))}</a>'
        parts.append(f'<p class="link">Source: {link}</p>')
    parts.append("<table>")
    for row, (symbol, meaning, summary, remark) in enumerate(step.quantities()):
        kind = "gradient" if row > len(step.shares) else "value"
        parts.append(
            f'<tr class="{kind}"><th>{escape(symbol)}</th>'
            f"<td>{escape(meaning)}<small>{escape(remark)}</small></td>"
            f"<td><pre>{escape(str(summary or 'none'))}</pre></td></tr>"
        )
    parts.append("</table>")
    receivers = " ".join(str(ids[share.value]) for share in step.shares if share.gradient)
    data = f'data-result="{ids[step.result]}" data-receivers="{receivers}"'
    return f'<section class="step" {data}>{"".join(parts)}</section>'


def _source(rule: Source, number: int) -> str:
    """The whole op, with the lines of its rule marked."""
    op = op_around(rule)
    first = rule.line - op.line + 1
    marked = range(first, first + len(rule.code.splitlines()))
    formatter = HtmlFormatter(linenos="inline", linenostart=op.line, hl_lines=list(marked))
    code = highlight(op.code or "# The source is not on file.", PythonLexer(), formatter)
    heading = f"<h3>{escape(op.short_file)}</h3>"
    return f'<section class="source" id="source-{number}">{heading}{code}</section>'
