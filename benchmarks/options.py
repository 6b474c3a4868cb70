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
    replace(ENGINES["jax"], skipped_layers=(tl.nn.Conv3D, tl.nn.ConvTranspose3D)),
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
    engines_help = f"from {', '.join(ENGINES)}; +A adds one; or all"
    add("-e", "--engines", dest="engine_names", metavar="A,B", help=engines_help)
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
    parsed = parser.parse_intermixed_args(arguments)
    parsed.threads = parsed.threads or tl.get_num_threads()
    for suite in parsed.suites:
        if suite not in SECONDS and not Path(suite).is_file():
            parser.error(f"{suite!r} is neither a file nor one of {', '.join(SECONDS)}")
    if parsed.threads > cores():
        parser.error(f"{parsed.threads} threads are more than this machine's {cores()} cores")
    if parsed.avx2 and not machine.has_avx2():
        parser.error("this processor has no AVX2")
    if parsed.data and not parsed.data.is_dir():
        parser.error(f"{parsed.data} is not a folder")
    if parsed.out and parsed.out.exists() and not parsed.out.is_dir():
        parser.error(f"{parsed.out} is not a folder")
    if parsed.publish and parsed.only:
        parser.error("a published table shows the whole suite, so --publish excludes --only")
    try:
        parsed.engines = _engines(parsed.engine_names or "+tinylip")
    except ArgumentTypeError as error:
        parser.error(str(error))
    return parsed


def command_for(suite: str, parsed: Namespace) -> str:
    """The command that repeats this suite's measurement. It leaves out the user's paths."""
    words = ["python", "-m", "benchmarks.race", Path(suite).name]
    words += [word for pattern in parsed.only or () for word in ("-k", pattern)]
    options = {"-e": parsed.engine_names, "-s": parsed.seconds}
    options["-t"] = parsed.threads < cores() and parsed.threads
    if suite == "random":
        options |= {"--seed": str(parsed.seed), "--count": parsed.count}
    if suite == "interfaces":
        options["--data"] = parsed.data and parsed.data.resolve().name
    words += [str(word) for flag, value in options.items() if value for word in (flag, value)]
    return shlex.join(words + ["--avx2"] * parsed.avx2 + ["--fresh"] * parsed.fresh)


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
