"""The race's command line."""

import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import tinylip as tl
from benchmarks.engines import ENGINES, Engine
from benchmarks.harness import cores, machine

# The seconds for which each engine runs each workload, unless the user says otherwise.
SECONDS = {"steps": 1.0, "inference": 0.3, "kernels": 0.12, "random": 0.3, "interfaces": 1.0}
# XLA's 3D convolutions on a CPU are so slow that they would take up most of a race.
DEFAULT_ENGINES = [
    ENGINES["tinylip"],
    ENGINES["torch"],
    replace(ENGINES["jax"], sits_out=(tl.nn.Conv3D, tl.nn.ConvTranspose3D)),
]


def parse(arguments: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(
        prog="python -m benchmarks.race", description="Race tinylip against other frameworks."
    )
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        default=["steps"],
        metavar="SUITE",
        help=f"{', '.join(SECONDS)}, or a Python file of your own",
    )
    add("-k", "--only", action="append", metavar="GLOB", help="only workloads with such a name")
    add("-e", "--engines", metavar="A,B", help=f"from {', '.join(ENGINES)}; +A adds one; or all")
    add("-s", "--seconds", type=_positive(float), help="for each engine on each workload")
    add("-t", "--threads", type=_positive(int), help="default: all")
    add("--avx2", action="store_true", help="hold every engine to AVX2")
    add("--fresh", action="store_true", help="start new processes for each workload")
    add("--seed", type=int, default=0, help="for drawing the random models")
    add("--count", type=_positive(int), default=16, help="of random models")
    add("--data", type=Path, metavar="VIDEOS", help="for the interfaces; default: synthetic clips")
    add("--out", type=Path, metavar="FOLDER", help="write JSON, Markdown and a chart there")
    add("--publish", action="store_true", help="fill the tables in the docs and the README")
    add("--check", action="store_true", help="fail if one of the project's goals is missed")
    given = parser.parse_intermixed_args(arguments)
    given.threads = given.threads or tl.get_num_threads()
    for suite in given.suites:
        if suite not in SECONDS and not Path(suite).is_file():
            parser.error(f"{suite!r} is neither a file nor one of {', '.join(SECONDS)}")
    if given.threads > cores():
        parser.error(f"{given.threads} threads are more than this machine's {cores()} cores")
    if given.avx2 and not machine.has_avx2():
        parser.error("this processor has no AVX2")
    if given.data and not given.data.is_dir():
        parser.error(f"{given.data} is not a folder")
    if given.out and given.out.exists() and not given.out.is_dir():
        parser.error(f"{given.out} is not a folder")
    if given.publish and given.only:
        parser.error("a published table shows the whole suite, so --publish excludes --only")
    try:
        given.chosen, given.engines = given.engines, _engines(given.engines or "+tinylip")
    except ArgumentTypeError as error:
        parser.error(str(error))
    return given


def command_for(suite: str, given: Namespace) -> str:
    """What repeats this one suite's measurement, with no path of the user's in it."""
    words = ["python", "-m", "benchmarks.race", Path(suite).name]
    words += [word for pattern in given.only or () for word in ("-k", pattern)]
    options = {"-e": given.chosen, "-s": given.seconds}
    options["-t"] = given.threads < cores() and given.threads
    if suite == "random":
        options |= {"--seed": str(given.seed), "--count": given.count}
    if suite == "interfaces":
        options["--data"] = given.data and given.data.resolve().name
    words += [str(word) for flag, value in options.items() if value for word in (flag, value)]
    return shlex.join(words + ["--avx2"] * given.avx2 + ["--fresh"] * given.fresh)


def _engines(names: str) -> list[Engine]:
    if names == "all":
        gpu = ENGINES["tinylip-cuda"].installed
        return [e for e in ENGINES.values() if e.installed and (gpu or e.device == "cpu")]
    chosen = dict.fromkeys(name.strip() for name in names.removeprefix("+").split(","))
    for name in chosen:
        if name not in ENGINES:
            raise ArgumentTypeError(f"{name!r} is not one of {', '.join(ENGINES)}")
        if not ENGINES[name].installed:
            raise ArgumentTypeError(f"{name} needs {' and '.join(ENGINES[name].needs)} installed")
    usual = {e.name: e for e in DEFAULT_ENGINES if e.installed and names.startswith("+")}
    return list((usual | {name: ENGINES[name] for name in chosen}).values())


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < float("inf"):
            raise ArgumentTypeError(f"{text} is not a positive number")
        return kind(text)

    return number
