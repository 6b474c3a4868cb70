"""A run as one web page that needs no network: everything is inside it."""

import io
import os
from base64 import b64encode
from hashlib import sha256
from html import escape
from typing import Any

import numpy as np

from tinylip.errors import InputError
from tinylip.lipreading.data import Dataset
from tinylip.lipreading.runs.reading import evaluate
from tinylip.lipreading.runs.run import Run, load_run
from tinylip.lipreading.tasks.results import Evaluation, Mistake
from tinylip.training import plots

MISTAKES = 24
MOST_FRAMES = 200  # of one clip

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
       max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5dae1 }
img { max-width: 100% }
.headline { font-size: 1.25rem }
.warning { background: #fff4d6; border-left: 4px solid #d99a00; padding: .5rem 1rem }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: 0 1.5rem }
dt, small { color: #566070 }
dd { margin: 0 }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .9rem; text-align: left }
tr:nth-child(even) { background: #f2f4f7 }
.clips { display: grid; grid-template-columns: repeat(auto-fill, minmax(14rem, 1fr)); gap: 1.5rem }
figure { margin: 0 }
.screen { overflow: hidden; border-radius: 4px }
.screen img { display: block; width: 100% }
.controls { display: flex; gap: .5rem; margin: .3rem 0 }
.controls button { width: 4rem }
.controls input { flex: 1; min-width: 0 }
"""

# A clip is one tall picture of its frames, which slides behind a window one frame high.
SCRIPT = """
const speed = document.getElementById("speed");
for (const figure of document.querySelectorAll("figure")) {
  const [film, button, slider] = figure.querySelectorAll("img, button, input");
  const frames = Number(slider.max) + 1;
  let timer = null;
  const show = () => { film.style.transform = `translateY(${-100 * slider.value / frames}%)`; };
  const wait = () => 1000 / figure.dataset.fps / speed.value;
  const advance = () => {
    slider.value = (Number(slider.value) + 1) % frames;
    show();
    timer = setTimeout(advance, wait() + (slider.value === slider.max ? 600 : 0));
  };
  const play = (playing) => {
    clearTimeout(timer);
    timer = playing ? setTimeout(advance, wait()) : null;
    button.textContent = playing ? "Pause" : "Play";
  };
  button.onclick = () => play(timer === null);
  slider.oninput = () => { play(false); show(); };
  play(!matchMedia("(prefers-reduced-motion)").matches);
}
"""


def report(
    run: Run | str | os.PathLike[str],
    data: Dataset | str | os.PathLike[str] | None = None,
    **options: Any,
) -> str:
    """The page's HTML. The arguments are `evaluate`'s. It holds crops of the misread clips."""
    run = load_run(run)
    try:
        result: Evaluation | None = evaluate(run, data, **options)
    except InputError as error:
        if data is not None:
            raise
        result, missing = None, f"The test clips cannot be shown: {error}"

    title = escape(f"{run.path.resolve().name}: " if run.path else "") + escape(run.recipe.name)
    parts = [f"<h1>{title}</h1>"]
    if result:
        which = "Test split" if data is None else result.data.source
        parts.append(f'<p class="headline">{escape(f"{which}. {result.headline()}")}</p>')
    for note in result.notes if result else [missing]:
        parts.append(f'<p class="warning">{escape(note, quote=False)}</p>')
    facts = (f"<dt>{name}<dd>{escape(value)}" for name, value in run.facts().items())
    parts.append(f"<dl>{''.join(facts)}</dl>")
    if run.history:
        parts += ["<h2>Curves</h2>", _image(plots.curves(run.history), "The figures of each epoch")]
    if result:
        parts += _results(result)
    script = b64encode(sha256(SCRIPT.encode()).digest()).decode()
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    policy += f"script-src 'sha256-{script}'"
    head = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{STYLE}</style>",
    ]
    return "\n".join([*head, *parts, f"<script>{SCRIPT}</script>\n</html>\n"])


def _results(result: Evaluation) -> list[str]:
    parts = []
    for name, picture in result.pictures().items():
        title = name.removesuffix(".png").replace("-", " ").capitalize()
        parts += [f"<h2>{escape(title)}</h2>", _image(picture, title)]
    parts.append("<h2>Worst mistakes</h2>")
    if mistakes := result.mistakes(MISTAKES):
        parts += [
            '<p><label>Speed <select id="speed"><option value="0.25">¼</option>'
            '<option value="0.5" selected>½</option><option value="1">1</option></select></label>',
            '<div class="clips">',
            *(_player(mistake, result.data) for mistake in mistakes),
            "</div>",
        ]
    else:
        parts.append("<p>Every clip was read correctly.</p>")
    for title, (columns, *rows) in result.tables().items():
        lines = [_row("th", columns), *(_row("td", row) for row in rows)]
        parts += [f"<h2>{escape(title)}</h2>", '<div class="table"><table>']
        parts += [*lines, "</table></div>"]
    return parts


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _player(mistake: Mistake, data: Dataset) -> str:
    from PIL import Image

    clip = data.clip(mistake.index)
    stride = -(-len(clip) // MOST_FRAMES)
    frames, height, width = clip[::stride].shape
    film = io.BytesIO()
    Image.fromarray(np.vstack(list(clip[::stride]))).save(film, "PNG")
    return f"""<figure data-fps="{data.preprocessing.fps / stride}">
<div class="screen" style="aspect-ratio: {width} / {height}">
{_image(film.getvalue(), "The mouth")}</div>
<div class="controls"><button>Play</button>
<input type="range" max="{frames - 1}" value="0" aria-label="Frame"></div>
<figcaption>Said <b><bdi>{escape(mistake.said)}</bdi></b>,
read <b><bdi>{escape(mistake.read)}</bdi></b> at {mistake.probability:.0%}<br>
<small>{escape(data.name(mistake.index))}</small></figcaption></figure>"""


def _image(png: bytes, description: str) -> str:
    source = f"data:image/png;base64,{b64encode(png).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'
