#!/usr/bin/env python3
"""Time seven PETSc programs under `-ksp_type biloba` alone, against the quickest of PETSc's own solvers, on two ranks.

    compare_programs.py PEER_DIR [--library LIBRARY] [--only NAME ...] [--at-least MEAN] [--each-at-least RATIO]

The programs are in programs/models.c. The time is that of all their linear solves to 1e-8, set-up included. The peers
are those that came closest among PCMG, BoomerAMG, GAMG, field splits and MUMPS. The results must agree.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compare import HERE, Mode, Result, add_options, output_of

MUMPS = "-ksp_type preonly -pc_type lu -pc_factor_mat_solver_type mumps"
GMRES = "-ksp_type gmres -ksp_pc_side right -ksp_gmres_restart 100"
CG = "-ksp_type cg -ksp_norm_type unpreconditioned"
SCHUR = (
    f"{GMRES} -pc_type fieldsplit -pc_fieldsplit_type schur -pc_fieldsplit_schur_fact_type upper "
    "-pc_fieldsplit_schur_precondition selfp -fieldsplit_u_ksp_type preonly -fieldsplit_u_pc_type hypre "
    "-fieldsplit_p_ksp_type preonly -fieldsplit_p_pc_type jacobi"
)
QUADS = "-dm_plex_simplex 0 -dm_plex_box_faces"
MG = f"{GMRES} -pc_type mg"
GALERKIN = f"{MG} -pc_mg_galerkin"
SOR = "-mg_levels_ksp_type richardson"
ILU = f"{SOR} -mg_levels_pc_type bjacobi"
# Each model's own options, and its peers.
MODELS = {
    "bratu": ("-da_refine 6", [f"{CG} -pc_type mg {SOR}", f"{MG} {SOR}", f"{GALERKIN} {SOR}", f"{CG} -pc_type hypre"]),
    "cavity": ("-da_refine 5", [MG, f"{MG} {SOR}", f"{GALERKIN} {SOR}", f"{GMRES} -pc_type hypre", MUMPS]),
    "stokes": (f"{QUADS} 128,128", [SCHUR, MUMPS, MUMPS.replace("lu", "cholesky")]),
    "elasticity": (f"-dm_plex_dim 3 {QUADS} 32,32,32", [f"{CG} -pc_type gamg", f"{CG} -pc_type hypre"]),
    "navier_stokes": (f"{QUADS} 96,96", [SCHUR, MUMPS]),
    "cahn_hilliard": ("-da_refine 4", [f"{GALERKIN} {ILU}", MUMPS]),
    "adjoint": ("-da_refine 5 -ts_trajectory_type memory", [f"{GALERKIN} {ILU}", f"{MG} {ILU}"]),
}
TITLE = "Whole PETSc programs, against the best of PETSc's solvers"
MODES = {"programs": Mode(TITLE, "", {name: peers for name, (_, peers) in MODELS.items()})}


def run(command: list[object]) -> tuple[float, int, int, float]:
    """Seconds, iterations, rows and the norm of the result. A solver that fails takes for ever."""
    words = output_of(command, silent=tuple(range(1, 256))).split()
    return (float(words[0]), int(words[1]), int(words[2]), float(words[3])) if words else (float("inf"), 0, 0, 0)


def compare(args: argparse.Namespace, mode: str) -> Iterator[Result]:
    tools, library = args.peer_dir / "bin", getattr(args, "library", None)
    with tempfile.TemporaryDirectory() as folder:
        if library is None:
            subprocess.run([HERE.parent / "bindings/petsc/build", args.peer_dir, folder], check=True)
            library = Path(folder, "libbiloba_petsc.so")
        program, source = Path(folder, "models"), ["-isystem", args.peer_dir / "include", HERE / "programs/models.c"]
        compiler = ["env", f"OMPI_CC={os.getenv('CC', 'cc')}", tools / "mpicc", "-O2", "-Wall", "-Werror"]
        output_of([*compiler, *source, "-o", program, "-lpetsc", "-lm"])
        for name, (own, peers) in MODELS.items():
            if args.only and name not in args.only:
                continue
            start = [tools / "mpirun", "-n", 2, program, "-model", name, *own.split()]
            start += ["-ksp_rtol", "1e-8", "-snes_rtol", "1e-7", "-ksp_max_it", "300"]
            ways = [f"-dll_append {library} -ksp_type biloba", *peers]
            first = [run([*start, *way.split()]) for way in ways]
            best = min(range(1, len(ways)), key=first.__getitem__)
            print(f"{name}: the peers took", *(f"{it[0]:.2f}" for it in first[1:]), "s", file=sys.stderr)
            mine, theirs = (
                statistics.median_low([first[at], *(run([*start, *ways[at].split()]) for _ in range(args.rounds - 1))])
                for at in (0, best)
            )
            if not abs(mine[3] - theirs[3]) <= 1e-5 * theirs[3]:
                sys.exit(f"{name}: the results have the norms {mine[3]} and {theirs[3]}")
            result = Result(mode, name, mine[2], *mine[:2], *theirs[:2])
            print(result, flush=True)
            yield result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer_dir", type=Path)
    parser.add_argument("--library", type=Path, help="the plug-in for that PETSc (default: build it)")
    parser.add_argument("--at-least", type=float, default=0)
    parser.add_argument("--each-at-least", type=float, default=0)
    add_options(parser)
    args = parser.parse_args()
    ratios = [result.ratio for result in compare(args, "programs")]
    print(f"mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    sys.exit(statistics.geometric_mean(ratios) < args.at_least or min(ratios) < args.each_at_least)


if __name__ == "__main__":
    main()
