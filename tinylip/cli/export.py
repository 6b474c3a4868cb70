"""`tinylip export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tinylip.cli import options
from tinylip.cli.output import check_new, save
from tinylip.errors import InputError


def export(
    run: options.Run,
    out: Annotated[
        Path, Option(help="NAME.onnx, or NAME.safetensors for weights in PyTorch's layouts.")
    ],
    frames: Annotated[
        int | None, Option(min=1, help="For a sentence model: the longest clip to take.")
    ] = None,
    overwrite: options.Replace = False,
) -> None:
    """Write a run's model for other software, with its labels and preprocessing."""
    from tinylip import lipreading
    from tinylip.lipreading.runs.files import RESULTS

    check_new(out, overwrite, (".onnx", ".safetensors"))
    if out.name in RESULTS and out.parent.resolve() == run.resolve():
        raise InputError(f"{out} is a part of the run. Give --out another name")
    is_onnx = out.suffix.lower() == ".onnx"
    save(out, lipreading.export(run, "onnx" if is_onnx else "torch", frames))
