"""The graph, through Graphviz."""

import sys
from os import PathLike
from pathlib import Path
from typing import Any

from tinylip.gradients import gradients
from tinylip.study.graph import Names, inputs_of, name_all, ops_behind, shape_text
from tinylip.tensor import Tensor
from tinylip.text import printable

MOST_OPS = 1000  # the time that Graphviz takes grows much faster than the graph


def draw(root: Tensor, path: str | PathLike[str] | None = None, names: Names | None = None) -> Any:
    """The graph behind `root`, as a `graphviz.Digraph`, which a notebook shows as a picture.

    Scalars show their values and, if `root` is a scalar, their gradients. No `.grad` is touched.

    Args:
        root: The tensor to start from. Call this before `backward()` frees its graph.
        path: A file to write. Its suffix picks the format: .svg, .png or .pdf, which need the
            Graphviz program, or .dot.
        names: Tensors and modules by name, or a module. The default is the caller's variables.
    """
    import graphviz

    results = ops_behind(root, MOST_OPS)
    if names is None:
        caller = sys._getframe(1)
        names = {**caller.f_globals, **caller.f_locals}
    labels = name_all(results, names)
    scalars = {x for x in labels if x.requires_grad and not x.shape}
    grads = {} if root.shape else gradients(root, None, scalars, False, retain_graph=True)

    def text(*lines: str) -> Any:
        """Graphviz reads backslashes, entities and <…> as markup."""
        plain = (graphviz.escape(line.replace("&", "&amp;")) for line in lines)
        return graphviz.nohtml(r"\n".join(plain))

    style = {"fontname": "Helvetica", "fontsize": "11", "style": "filled", "color": "#8a94a1"}
    graph = graphviz.Digraph(node_attr=style, edge_attr={"color": "#626b77", "arrowsize": "0.7"})
    ids = {x: f"t{number}" for number, x in enumerate(labels)}
    for x, name in labels.items():
        lines = [name, shape_text(x) if x.shape else f"value {x.item():.4g}"]
        if x in scalars and x in grads:
            lines.append(f"grad {grads[x].item():.4g}")
        if lines[1] == f"value {name}":
            lines = [name]
        fill = "white" if x.node else "#e4eefc" if x.requires_grad else "#eeeeee"
        graph.node(ids[x], text(*lines), shape="box", fillcolor=fill)
        if x.node:
            op = f"{ids[x]}op"
            graph.node(op, text(printable(x.node.name)), fillcolor="#ffe9dc", height="0.3")
            graph.edges([*((ids[source], op) for source in inputs_of(x)), (op, ids[x])])
    if path is not None:
        _write(graph, Path(path))
    return graph


def _write(graph: Any, path: Path) -> None:
    import graphviz

    kind = path.suffix.lower()[1:]
    if kind not in graphviz.FORMATS:
        raise ValueError(f"'{path}' should end in .svg, .png, .pdf or .dot")
    try:
        path.write_bytes(graph.source.encode() if kind in ("dot", "gv") else graph.pipe(kind))
    except graphviz.ExecutableNotFound:
        raise RuntimeError(
            "drawing needs the Graphviz program, as from `apt install graphviz` or `brew install "
            "graphviz`. A .dot file needs none, and nor does tl.explain(loss).save('page.html')"
        ) from None
