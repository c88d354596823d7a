#!/usr/bin/env python3
"""Time `auto` against the best method that can be named, on two ranks.

    check_auto.py BILOBA SYSTEM ... [--rounds N]

Each SYSTEM is a file that biloba reads, and gets the hints that compare_applications.py gives its name.
Every method that suits its symmetry runs once, for no longer than `auto` took. The quickest then takes turns
with `auto`. The run fails if `auto` takes more than 1.5 times as long, plus 50 ms.
"""

import argparse
import json
import math
import os
import statistics
import sys
import time
from pathlib import Path

from compare import count, duration, output_of
from compare_applications import hints_for

FACTOR, ALLOWANCE = 1.5, 0.05
HERMITIAN = ["cg jacobi", "cg ic", "cg amg", "cg cholesky", "gmres ldlt", "minres none"]
GENERAL = ["bicgstab jacobi", "bicgstab ilu", "bicgstab amg", "fgmres amg", "gmres ilut", "gmres lu"]
TIMED_OUT = 124


def seconds_of(command: list[object], patience: float) -> float:
    """Of set-up and solve. They are infinite if it fails, or runs for longer than `patience`."""
    output = output_of(["timeout", patience, *command], silent=(2, TIMED_OUT), statuses=(0, 1))
    report = json.loads(output.splitlines()[-1]) if output else {"converged": False}
    return report["setup_s"] + report["solve_s"] if report["converged"] else math.inf


def check(biloba: Path, system: Path, rounds: int) -> bool:
    launch = [os.getenv("BILOBA_MPIEXEC", "mpirun"), "-n", 2, biloba.resolve()]
    auto = [*launch, "solve", system, "--json", "--threads", 1, *hints_for(system)]
    start = time.perf_counter()
    seconds_of(auto, 600)
    patience = 1.2 * (time.perf_counter() - start)

    def named(method: str) -> list[object]:
        solver, precond = method.split()
        return [*auto, "--solver", solver, "--precond", precond]

    symmetry = json.loads(output_of([*launch, "info", system, "--json"]))["symmetry"]
    methods = HERMITIAN if symmetry in ("symmetric", "hermitian") else GENERAL
    best = min(methods, key=lambda method: seconds_of(named(method), patience))
    times = [(seconds_of(auto, 600), seconds_of(named(best), 2 * patience)) for _ in range(rounds)]
    own, other = map(statistics.median_low, zip(*times))
    if own == other == math.inf:
        print(f"{system.stem:24} no method solves it", flush=True)
        return True
    passes = own <= FACTOR * other + ALLOWANCE
    verdict = f"{own / other:.2f}x" + ("" if passes else "   too slow")
    print(f"{system.stem:24} auto {duration(own):>8}   {best:16} {duration(other):>8}   {verdict}", flush=True)
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("biloba", type=Path)
    parser.add_argument("systems", nargs="+", type=Path, metavar="SYSTEM")
    parser.add_argument("--rounds", type=count, default=3, help="runs to take each median of")
    args = parser.parse_args()
    passed = sum(check(args.biloba, system, args.rounds) for system in args.systems)
    print(f"auto kept up on {passed} of {len(args.systems)}")
    sys.exit(passed < len(args.systems))


if __name__ == "__main__":
    main()
