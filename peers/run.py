#!/usr/bin/env python3
"""Compare biloba with PETSc and hypre: install the peer, build, time, print the table and draw the chart.

    peers/run.py [MODE ...] [--sizes NAME:SIZE ...] [--add]
    peers/run.py --redraw

Needs Rust, MPI and micromamba. compare_applications.py, time_step.py, compare_bindings.py,
compare_programs.py and compare.py
describe the modes. Results are saved as they come.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import chart
import compare
import compare_applications
import compare_bindings
import compare_programs
import time_step
from compare import HERE, Result, add_options, built, duration

ROOT = HERE.parent
SCRIPTS = [compare_applications, time_step, compare_bindings, compare_programs, compare]
MODES = {name: mode for script in SCRIPTS for name, mode in script.MODES.items()}


def load(path: Path) -> list[Result]:
    try:
        return [Result(**fields) for fields in json.loads(path.read_text())]
    except (OSError, TypeError, ValueError) as cause:
        sys.exit(f"no saved results in {path}: {cause}")


def measure(args: argparse.Namespace, kept: list[Result]) -> list[Result]:
    subprocess.run([HERE / "setup", args.peer_dir], check=True)
    args.biloba = args.biloba or built()
    args.results.parent.mkdir(parents=True, exist_ok=True)
    results = {(result.mode, result.case, result.rows): result for result in kept}
    for mode in args.modes or MODES:
        print(MODES[mode].title, flush=True)
        for result in next(script for script in SCRIPTS if mode in script.MODES).compare(args, mode):
            results[mode, result.case, result.rows] = result
            args.results.write_text(json.dumps([each._asdict() for each in results.values()], indent=1) + "\n")
    return list(results.values())


def by_mode(results: list[Result]) -> dict[str, list[Result]]:
    """Under each mode's title, its results in the order of its cases, and the largest first."""
    groups = {}
    for name, mode in MODES.items():
        largest_first = sorted((result for result in results if result.mode == name), key=lambda it: -it.rows)
        if ordered := [result for case in mode.peers for result in largest_first if result.case == case]:
            groups[mode.title] = ordered
    return groups


def table(groups: dict[str, list[Result]]) -> Iterator[str]:
    yield "| System | Rows | biloba | Peer | Times faster | Iterations of each | Peak MB of a rank of each |"
    yield "|---|---|---|---|---|---|---|"
    for title, results in groups.items():
        ratios = [it.ratio for it in results]
        mean = f"**{statistics.geometric_mean(ratios):.2f}** " if all(ratios) and results[0].mode != "steps" else ""
        yield f"| **{title}** | | | | {mean}| | |"
        for it in results:
            times = f"{duration(it.seconds)} | {duration(it.peer_seconds)} | {it.ratio:.2f}"
            iterations = f" {it.iterations}, {it.peer_iterations}" if it.iterations else ""
            memory = f" {it.megabytes:.0f}, {it.peer_megabytes:.0f}" if it.megabytes else ""
            yield f"| {it.label} | {it.rows:,} | {times} |{iterations} |{memory} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("modes", nargs="*", metavar="MODE", help=f"{', '.join(MODES)} (default: all)")
    add_options(parser)
    parser.add_argument("--add", action="store_true", help="keep the saved results of other cases and sizes")
    parser.add_argument("--redraw", action="store_true", help="time nothing: use the saved results")
    parser.add_argument("--biloba", type=Path, help="a program with the feature `mpi` (default: build it)")
    for option, path in [
        ("--peer-dir", "target/peers"),
        ("--results", "target/comparison.json"),
        ("--chart", "docs/performance.svg"),
    ]:
        parser.add_argument(option, type=Path, default=ROOT / path, help=f"default: {path}")
    args = parser.parse_args()
    for mode in set(args.modes) - set(MODES):
        parser.error(f"unknown mode {mode}: use {', '.join(MODES)}")

    results = load(args.results) if args.add or args.redraw else []
    try:
        groups = by_mode(results if args.redraw else measure(args, results))
    except (OSError, subprocess.CalledProcessError) as cause:
        sys.exit(str(cause))
    if not groups:
        sys.exit("there are no results to show")
    print("", *table(groups), sep="\n")
    bars = {title: [(f"{it.label}, {it.rows:,} rows", it.ratio) for it in group] for title, group in groups.items()}
    chart.draw(args.chart, "Times faster than the peer, on 2 cores", bars)


if __name__ == "__main__":
    main()
