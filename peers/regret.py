#!/usr/bin/env python3
"""Time `auto` against the best method that can be named, in one process of two threads.

    regret.py BILOBA DIR [--set-aside | --only FAMILY ...] [--coarsening] [--mean-at-most R] [--each-at-most R]

DIR holds the systems that families.py writes. The regret is `auto`'s time over that of the best named method.
Every method that suits a system is timed once, into DIR/times.json. Later runs time only `auto` and the best
one, in turns. Without --set-aside it scores the families that may be tuned on. With --coarsening it scores
multigrid's own choice against the best named coarsening, on the systems that a coarsening solves.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path

from compare import count, duration, output_of
from families import NAMES, SET_ASIDE

# The direct solver comes first, since its time limits that of the others.
HERMITIAN = ["auto ldlt", "cg amg", "cg jacobi", "cg ic", "cg block-ic", "cg pmg", "auto cholesky"]
GENERAL = ["auto lu", "bicgstab amg", "fgmres amg", "bicgstab jacobi", "bicgstab ilu", "bicgstab block-ilu"]
GENERAL += ["gmres ilut", "fgmres cpr", "fgmres pmg"]
COUPLED = ["fgmres field-split", "fgmres elimination"]
COARSENINGS = ["smoothed", "semi", "plain", "petrov-galerkin"]
LONGEST, START_UP = 10.0, 0.3  # seconds
NOT_CONVERGED, REFUSED, TIMED_OUT = 1, 2, 124  # exit statuses


def command(biloba: Path, system: Path) -> list[object]:
    line: list[object] = [biloba.resolve(), "solve", system, "--json", "--threads", 2]
    if (fields := system.with_suffix(".fields.mtx")).exists():
        line += ["--fields", fields]
    if (points := system.with_suffix(".coordinates.mtx")).exists():
        size = next(text for text in points.read_text().splitlines() if not text.startswith("%"))
        line += ["--coordinates", points, "--block-size", size.split()[1]]
    return line


def run(line: list[object], method: str, patience: float) -> tuple[float, str]:
    """The seconds of set-up and solve, which are infinite after a failure, and the preconditioner at the end."""
    solver, precond, *coarsening = method.split()
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
        config.write(f"solver = '{solver}'\nprecond.type = '{precond}'\n")
        config.writelines(f"precond.coarsening = '{name}'\n" for name in coarsening)
        config.flush()
        limited = ["timeout", patience + START_UP, *line, "--config", config.name]
        if not (output := output_of(limited, silent=(NOT_CONVERGED, REFUSED, TIMED_OUT))):
            return math.inf, "unsolved"
    report = json.loads(output.splitlines()[-1])
    return report["setup_s"] + report["solve_s"], report["precond"]


def named_times(biloba: Path, system: Path, of_coarsenings: bool) -> dict[str, float]:
    symmetry = json.loads(output_of([biloba.resolve(), "info", system, "--json"]))["symmetry"]
    is_hermitian = symmetry in ("symmetric", "hermitian")
    methods, longest = (HERMITIAN if is_hermitian else GENERAL) + COUPLED, LONGEST
    if of_coarsenings:
        names = COARSENINGS[:-1] if is_hermitian else COARSENINGS
        methods, longest = [f"{'cg' if is_hermitian else 'bicgstab'} amg {name}" for name in names], START_UP
    times: dict[str, float] = {}
    for method in methods:
        times[method], _ = run(command(biloba, system), method, min([longest, *times.values()]))
    return {method: seconds for method, seconds in times.items() if math.isfinite(seconds)}


def regret(biloba: Path, system: Path, best: str, rounds: int) -> float:
    line, (solver, precond, *coarsening) = command(biloba, system), best.split()
    methods = (f"{solver} {precond}" if coarsening else "auto auto", best)
    runs = [[run(line, method, 3 * LONGEST) for method in methods] for _ in range(rounds)]
    (own, choice), (other, _) = map(statistics.median_low, zip(*runs))
    said = f"auto {choice:12} {duration(own):>8}   {best:20} {duration(other):>8}"
    # The saved times may be of another build, whose best method now fails.
    ratio = own / other if math.isfinite(other) else 1.0
    print(f"{system.stem:36} {ratio:5.2f}   {said}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("biloba", type=Path)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--set-aside", action="store_true")
    parser.add_argument("--only", nargs="+", metavar="FAMILY", choices=NAMES)
    parser.add_argument("--coarsening", action="store_true")
    parser.add_argument("--rounds", type=count, default=3, help="runs to take each median of")
    parser.add_argument("--mean-at-most", type=float, default=math.inf)
    parser.add_argument("--each-at-most", type=float, default=math.inf)
    args = parser.parse_args()
    saved, regrets = args.dir / ("coarsenings.json" if args.coarsening else "times.json"), []
    times = json.loads(saved.read_text()) if saved.exists() else {}
    for name in args.only or [name for name in NAMES if (name in SET_ASIDE) == args.set_aside]:
        for system in sorted(args.dir.glob(f"{name}-*.petsc")):
            if system.stem not in times:
                times[system.stem] = named_times(args.biloba, system, args.coarsening)
                saved.write_text(json.dumps(times, indent=1))
            if known := times[system.stem]:
                regrets.append(regret(args.biloba, system, min(known, key=known.get), args.rounds))
            else:
                print(f"{system.stem:36} no named method solves it", flush=True)
    if not regrets:
        sys.exit(f"{args.dir} has no systems: write them with families.py")
    mean, worst = statistics.geometric_mean(regrets), max(regrets)
    print(f"{len(regrets)} systems, regret {mean:.2f} (geometric mean), worst {worst:.2f}")
    sys.exit(mean > args.mean_at_most or worst > args.each_at_most)


if __name__ == "__main__":
    main()
