"""Grade the exercises with the gradient checker.

python examples/grade.py               one line for each exercise
python examples/grade.py 3             the full report on exercise 3
python examples/grade.py --solutions   check the solutions instead
"""

import argparse
import runpy
import sys
from pathlib import Path

import numpy as np

import tinylip as tl

HERE = Path(__file__).resolve().parent
EXERCISES = {int(path.name[:2]): path for path in sorted(HERE.glob("exercises/[0-9]*.py"))}


def grade(path, solution=False):
    """An exercise has `inputs`, `forward` and `backward`. A solution replaces only the last."""
    exercise = runpy.run_path(str(path))
    answer = runpy.run_path(str(HERE / "solutions" / path.name)) if solution else exercise
    inputs = exercise["inputs"](np.random.default_rng(0))
    return tl.gradcheck(exercise["forward"], *inputs, backward=answer["backward"])


def main():
    parser = argparse.ArgumentParser(description="Grade the exercises with the gradient checker.")
    parser.add_argument("number", nargs="?", type=int, choices=EXERCISES)
    parser.add_argument("--solutions", action="store_true", help="check the solutions instead")
    given = parser.parse_args()
    if given.number:
        print(report := grade(EXERCISES[given.number], given.solutions))
        return 0 if report else 1
    passed = 0
    for path in EXERCISES.values():
        report = grade(path, given.solutions)
        unwritten = "NotImplementedError" in (report.problem or "")
        print(f"{path.name:20}{'passed' if report else 'to write' if unwritten else 'has a bug'}")
        passed += bool(report)
    print(f"{passed} of {len(EXERCISES)} passed. Give an exercise's number to see its report.")
    return 0 if passed == len(EXERCISES) else 1


if __name__ == "__main__":
    sys.exit(main())
