#!/usr/bin/env python3
"""Time biloba and PETSc in turn on the systems of applications.py, on two ranks.

    compare_applications.py BILOBA PEER_DIR [--only NAME ...] [--at-least MEAN] [--each-at-least RATIO]

Set-up and solve to 1e-8. biloba is given no method, and those of the hints that it takes. The peer is
given all hints, and runs the fastest configuration found among PETSc's own methods, hypre and MUMPS.
A system that biloba has not solved within a minute and a half fails the run.
"""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from compare import BOOMERAMG, HERE, JACOBI_CG, Mode, Result, add_options, launchers, output_of, rows_of

SECONDS = 90
RIGID_BODY = "--block-size 3 --coordinates {}.coordinates.mtx"
HINTS = {"bracket": RIGID_BODY, "lever": RIGID_BODY, "pressure": "--null-space constants"}

UNAGGRESSIVE = BOOMERAMG.removesuffix(" -pc_hypre_boomeramg_agg_nl 1")
AMG_CG = f"-ksp_type cg {BOOMERAMG}"
RIGID = "-ksp_type cg -pc_type gamg -block_size 3 -rigid"
SCHUR = (
    "-fields -ksp_type gmres -ksp_gmres_restart 100 -pc_type fieldsplit -pc_fieldsplit_type schur "
    "-pc_fieldsplit_schur_fact_type upper -fieldsplit_u_ksp_type preonly -fieldsplit_p_ksp_type preonly "
) + BOOMERAMG.replace("-pc_", "-fieldsplit_u_pc_")
ELLIPTIC = {
    "tets": [AMG_CG],
    "quadratic": [AMG_CG],
    "bracket": [RIGID],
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
    "waves": ["-ksp_type richardson -pc_type cholesky -pc_factor_mat_solver_type mumps"],
}
SOLVE = f"solve --profile --max-seconds {SECONDS}"
MODES = {
    "applications": Mode("Applications that are a job for multigrid", SOLVE, ELLIPTIC),
    "beyond": Mode("Saddle points, edge elements and waves", SOLVE, OTHERS),
}


def measure(command: list[object]) -> tuple[float, int, float]:
    """Seconds, which are infinite if it did not solve the system, iterations, and a rank's most megabytes."""
    report = json.loads(output_of(command, statuses=(0, 1)).splitlines()[-1])
    seconds = report["setup_s"] + report["solve_s"]
    solved = report["true_residual"] <= 2e-8 and seconds <= SECONDS
    return seconds if solved else math.inf, report["iterations"], report["profile"]["peak_resident_bytes"] / 1e6


def compare(args: argparse.Namespace, mode: str) -> Iterator[Result]:
    biloba, petsc = launchers(args)
    folder = args.systems or args.peer_dir / "applications"
    for name, peers in MODES[mode].peers.items():
        if args.only and name not in args.only:
            continue
        path = folder / f"{name}.petsc"
        if not path.exists():
            output_of([args.peer_dir / "bin" / "python", HERE / "applications.py", folder, name])
        hints = [word.format(folder / name) for word in HINTS.get(name, "").split()]
        ours = [*biloba, *MODES[mode].command.split(), path, "--json", "--threads", 1, *hints]
        commands = [ours] + [[*petsc, path, "-rhs", *peer.split()] for peer in peers]
        times = [[measure(command) for command in commands] for _ in range(args.rounds)]
        mine, *theirs = map(statistics.median_low, zip(*times))
        best = min(theirs)
        result = Result(mode, name, rows_of(path), mine[0], mine[1], best[0], best[1], mine[2], best[2])
        print(result, flush=True)
        yield result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("biloba", type=Path)
    parser.add_argument("peer_dir", type=Path)
    add_options(parser)
    parser.add_argument("--at-least", type=float, default=0, help="fail under this geometric mean")
    parser.add_argument("--each-at-least", type=float, default=0)
    args = parser.parse_args()
    if args.sizes:
        parser.error("--sizes is for compare.py: write other scales with applications.py, and name them by --systems")

    ratios = [result.ratio for mode in MODES for result in compare(args, mode)]
    if not ratios:
        parser.error("--only leaves no system")
    solved = [ratio for ratio in ratios if ratio]
    mean, least = (statistics.geometric_mean(solved), min(solved)) if solved else (0, 0)
    print(f"{len(solved)} of {len(ratios)} solved, {mean:.2f}x the peer (geometric mean), least {least:.2f}x")
    sys.exit(len(solved) < len(ratios) or mean < args.at_least or least < args.each_at_least)


if __name__ == "__main__":
    main()
