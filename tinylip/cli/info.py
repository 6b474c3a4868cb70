"""`tinylip info`."""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from tinylip.cli.gradcheck import cuda_obstacle
from tinylip.cli.output import print_table, show
from tinylip.text import printable

PACKAGES = "tinylip", "numpy", "numba", "opencv-python-headless", "mpi4py", "onnx"


def info(
    path: Annotated[Path | None, Argument(help="A run or prepared data to describe.")] = None,
) -> None:
    """Show the versions, the devices and the models; or what a run or prepared data holds."""
    from tinylip import lipreading
    from tinylip.lipreading.data import is_prepared
    from tinylip.lipreading.models import DEFAULT_MODEL, REGISTRY

    if path is None:
        _print_facts(_machine())
        typer.echo()
        models = [
            [recipe.name, about + ("; the default" if recipe.name == DEFAULT_MODEL else "")]
            for recipe, about in REGISTRY
        ]
        print_table([["model", "what it is"], *models])
    elif is_prepared(path):
        show(lipreading.open_data(path).summary())
    else:
        _print_facts(lipreading.load_run(path).facts())


def _print_facts(facts: dict[str, str]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        typer.echo(f"{name:{width}}  {printable(value)}")


def _machine() -> dict[str, str]:
    from tinylip.lipreading.data import cache_folder

    facts = {"python": f"{platform.python_version()} on {platform.system()} {platform.machine()}"}
    for package in PACKAGES:
        try:
            facts[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            facts[package] = "not installed"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    facts["cpu"] = f"{cores} cores"
    facts["cuda"] = " ".join((cuda_obstacle() or "available").split())
    return facts | {"data cache": str(cache_folder())}
