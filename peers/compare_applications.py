#!/usr/bin/env python3
"""Time biloba and PETSc in turn on the systems of applications.py, on two ranks.

    compare_applications.py BILOBA PEER_DIR [--direct] [--only NAME ...] [--at-least MEAN] [--each-at-least RATIO]

Set-up and solve to 1e-8. biloba is given the hints and no method. The peer is
given the same hints, and runs the fastest configuration found among PETSc's own methods, hypre and MUMPS.
A system that biloba has not solved within a minute and a half fails the run. With --direct, biloba is given
the name of a direct solver, and the peer is MUMPS.
"""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from compare import (
    AMG_CG,
    BOOMERAMG,
    FAST_BOOMERAMG,
    HERE,
    JACOBI_CG,
    Mode,
    Result,
    add_options,
    launchers,
    output_of,
    rows_of,
)

SECONDS = 90
RIGID_BODY = "--block-size 3 --coordinates {}.coordinates.mtx"
FIELDS = "--fields {}.fields.mtx --schur {}.schur.petsc"
HINTS = {
    "bracket": RIGID_BODY,
    "lever": RIGID_BODY,
    "pressure": "--null-space constants",
    "elasticity": "--block-size 3",
    "stokes": FIELDS,
    "oseen": FIELDS,
    "maxwell": "--gradient {}.gradient.petsc --coordinates {}.coordinates.mtx",
}

UNAGGRESSIVE = FAST_BOOMERAMG.replace("agg_nl 1", "agg_nl 0")
RIGID = "-ksp_type cg -pc_type gamg -block_size 3 -rigid"
SCHUR = (
    "-fields -ksp_type gmres -ksp_gmres_restart 100 -pc_type fieldsplit -pc_fieldsplit_type schur "
    "-pc_fieldsplit_schur_fact_type upper -fieldsplit_u_ksp_type preonly -fieldsplit_p_ksp_type preonly "
) + FAST_BOOMERAMG.replace("-pc_", "-fieldsplit_u_pc_")
MUMPS = "-ksp_type richardson -pc_factor_mat_solver_type mumps"
ELLIPTIC = {
    "tets": [AMG_CG],
    "quadratic": [AMG_CG],
    "bracket": [f"{RIGID} -pc_gamg_threshold 0.02"],
    "lever": [f"{RIGID} -pc_gamg_threshold 0.01"],
    "reservoir": [AMG_CG],
    "pressure": [f"{AMG_CG} -constants -pc_hypre_boomeramg_relax_type_coarse symmetric-SOR/Jacobi"],
    "anisotropic": [f"-ksp_type cg {UNAGGRESSIVE}"],
    "recirculation": [f"-ksp_type gmres {BOOMERAMG}"],
    "network": [JACOBI_CG, "-ksp_type cg -pc_type bjacobi -sub_pc_type icc", AMG_CG],
}
OTHERS = {
    "stokes": [f"{SCHUR} -schur -1 -fieldsplit_p_pc_type bjacobi"],
    "oseen": [f"{SCHUR} -pc_fieldsplit_schur_precondition selfp {UNAGGRESSIVE.replace('-pc_', '-fieldsplit_p_pc_')}"],
    "maxwell": ["-ksp_type cg -pc_type hypre -pc_hypre_type ams -edges"],
    "waves": [f"{MUMPS} -pc_type cholesky"],
}
# A case is a system's name, and then any options of its own for biloba.
DIRECT = {
    "waves --precond ldlt": OTHERS["waves"],
    "bracket --precond cholesky": [f"{MUMPS} -pc_type cholesky -matload_spd"],
    "oseen --precond lu": [f"{MUMPS} -pc_type lu"],
}
SOLVE = f"solve --profile --max-seconds {SECONDS}"
MODES = {
    "applications": Mode("Applications that are a job for multigrid", SOLVE, ELLIPTIC),
    "beyond": Mode("Saddle points, edge elements and waves", SOLVE, OTHERS),
    "direct": Mode("Direct solvers, against MUMPS", SOLVE, DIRECT),
}


def hints_for(system: Path) -> list[str]:
    return [word.format(system.with_suffix("")) for word in HINTS.get(system.stem, "").split()]


def application_file(args: argparse.Namespace, name: str) -> Path:
    """Writes the system, unless it is there."""
    folder = args.systems or args.peer_dir / "applications"
    path = folder / f"{name}.petsc"
    if not path.exists():
        output_of([args.peer_dir / "bin" / "python", HERE / "applications.py", folder, name])
    return path


def measure(command: list[object]) -> tuple[float, int, float]:
    """Seconds, which are infinite if it did not solve the system, iterations, and a rank's most megabytes."""
    report = json.loads(output_of(command, statuses=(0, 1)).splitlines()[-1])
    seconds = report["setup_s"] + report["solve_s"]
    solved = report["true_residual"] <= 2e-8 and seconds <= SECONDS
    return seconds if solved else math.inf, report["iterations"], report["profile"]["peak_resident_bytes"] / 1e6


def in_turns(mode: str, case: str, system: Path, commands: list[list[object]], rounds: int) -> Result:
    """Times the first command, which is biloba's, against the fastest of the others, and prints the result."""
    times = [[measure(command) for command in commands] for _ in range(rounds)]
    mine, *theirs = map(statistics.median_low, zip(*times))
    best = min(theirs)
    result = Result(mode, case, rows_of(system), mine[0], mine[1], best[0], best[1], mine[2], best[2])
    print(result, flush=True)
    return result


def compare(args: argparse.Namespace, mode: str) -> Iterator[Result]:
    biloba, petsc = launchers(args)
    for case, peers in MODES[mode].peers.items():
        name, *own_options = case.split()
        if args.only and name not in args.only:
            continue
        path = application_file(args, name)
        ours = [
            *biloba,
            *MODES[mode].command.split(),
            path,
            "--json",
            "--threads",
            1,
            *(own_options or hints_for(path)),
        ]
        commands = [ours] + [[*petsc, path, "-rhs", *peer.split()] for peer in peers]
        yield in_turns(mode, case, path, commands, args.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("biloba", type=Path)
    parser.add_argument("peer_dir", type=Path)
    add_options(parser)
    parser.add_argument("--direct", action="store_true")
    parser.add_argument("--at-least", type=float, default=0, help="fail under this geometric mean")
    parser.add_argument("--each-at-least", type=float, default=0)
    args = parser.parse_args()
    if args.sizes:
        parser.error("--sizes is for compare.py: write other scales with applications.py, and name them by --systems")

    modes = ["direct"] if args.direct else ["applications", "beyond"]
    ratios = [result.ratio for mode in modes for result in compare(args, mode)]
    if not ratios:
        parser.error("--only leaves no system")
    solved = [ratio for ratio in ratios if ratio]
    mean, least = (statistics.geometric_mean(solved), min(solved)) if solved else (0, 0)
    print(f"{len(solved)} of {len(ratios)} solved, {mean:.2f}x the peer (geometric mean), least {least:.2f}x")
    sys.exit(len(solved) < len(ratios) or mean < args.at_least or least < args.each_at_least)


if __name__ == "__main__":
    main()
