#!/usr/bin/env python3
"""Count the messages, collectives and memory of CG on more and more ranks, and print them as a table.

    scaling.py BILOBA [--peer-dir DIR] [--ranks 2 8 64] [--only grid mesh]

Each rank owns a cube of a 7-point Laplacian (grid), or of the graph of an unstructured tetrahedral mesh
(mesh). With a peer's folder, PETSc's GAMG and BoomerAMG are counted too, through MPI's profiling interface.
A second table extrapolates from the two largest runs, and prices the traffic of a solve on a model network.
Counts do not depend on the machine, so the ranks may share a few cores. BILOBA is built with the `mpi` feature,
and is started by $BILOBA_MPIEXEC or mpirun, which must be Open MPI's. Needs numpy and scipy.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from compare import ENV, FAST_BOOMERAMG, HERE, output_of
from problems import kron3, write_petsc
from scipy.spatial import Delaunay

HEADER = ["System", "Method", "Ranks", "Iterations", "Messages an iteration", "Collectives an iteration"]
HEADER += ["Messages of set-up", "Collectives of set-up", "Peak MB"]
PEERS = {"GAMG": "-pc_type gamg", "BoomerAMG": FAST_BOOMERAMG}

ESTIMATED_RANKS = [4096, 65536]
# Of one rank, which shares a network port with the others of its node.
LATENCY_S, BYTES_A_SECOND = 2e-6, 1e9


def cubes_along_axes(ranks: int) -> list[int]:
    """Three factors of `ranks`, as near to each other as can be."""
    divisors = [divisor for divisor in range(1, ranks + 1) if ranks % divisor == 0]
    return min(([a, b, ranks // a // b] for a in divisors for b in divisors if ranks % (a * b) == 0), key=sum)


def grid(shape: list[int]) -> sp.csr_matrix:
    z, y, x = (sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (n, n)) for n in shape)
    i, j, k = (sp.identity(n) for n in shape)
    return kron3(x, j, i) + kron3(k, y, i) + kron3(k, j, z)


def mesh(shape: list[int]) -> sp.csr_matrix:
    """The Laplacian of the Delaunay graph of jittered points, within a layer of fixed ones."""
    places = np.indices([n + 2 for n in shape]).reshape(3, -1).T
    points = places + np.random.default_rng(1).uniform(-0.4, 0.4, places.shape)
    offsets, others = Delaunay(points).vertex_neighbor_vertices
    lengths = np.linalg.norm(np.repeat(points, np.diff(offsets), axis=0) - points[others], axis=1)
    weights, inside = sp.csr_matrix((lengths**-2, others, offsets)), ((places > 0) & (places <= shape)).all(axis=1)
    return sp.csr_matrix(sp.diags(np.ravel(weights.sum(axis=1))) - weights)[inside][:, inside]


# Each with the points along the edge of a rank's cube, which give both about as many entries.
SYSTEMS = {"grid": (grid, 24), "mesh": (mesh, 18)}


def write_system(path: Path, name: str, ranks: int) -> None:
    (build, edge), cubes = SYSTEMS[name], cubes_along_axes(ranks)
    shape = [edge * count for count in cubes]
    cube_by_cube = np.argsort(np.ravel_multi_index(np.indices(shape).reshape(3, -1) // edge, cubes), kind="stable")
    a = sp.csr_matrix(build(shape))
    a.eliminate_zeros()
    write_petsc(path, a[cube_by_cube][:, cube_by_cube].sorted_indices())


def launcher(mpirun: object, ranks: int) -> list[object]:
    return [mpirun, "--oversubscribe", "--mca", "mpi_yield_when_idle", 1, "--mca", "pml", "ob1", "-n", ranks]


def run_biloba(biloba: Path, ranks: int, *arguments: object) -> dict[str, Any]:
    command = [*launcher(os.getenv("BILOBA_MPIEXEC", "mpirun"), ranks), biloba.resolve(), "solve", *arguments]
    return json.loads(output_of([*command, "--threads", 1, "--profile", "--json"]))


def phase(report: dict[str, Any], name: str) -> dict[str, Any]:
    return next(phase for phase in report["profile"]["phases"] if phase["name"] == name)


def traffic(counts: dict[str, Any], per: int) -> Iterator[str]:
    for kind in ["message", "collective"]:
        count, size = counts[f"{kind}s"] / per, counts[f"{kind}_bytes"] / per
        yield f"{round(count, 1):g}, " + (f"{size:.0f} B" if size < 1000 else f"{size / 1e3:.0f} kB")


def estimate(method: str, reports: dict[int, dict[str, Any]], ranks: int) -> str:
    """Iterations, messages in each, and the time that a solve communicates for, if nothing overlaps."""
    fewer, most = sorted(reports)[-2:]

    def counts(at: int) -> np.ndarray:
        iterations, solve = reports[at]["iterations"], phase(reports[at], "solve")
        return np.array([iterations, solve["messages"] / iterations, solve["message_bytes"] / iterations])

    if method == "`jacobi`":
        # Its neighbours stay the same, and its iterations grow with the edge of the domain.
        iterations, messages, size = counts(most) * [(ranks / most) ** (1 / 3), 1, 1]
    else:
        # Each doubling of the ranks adds the same fraction of a level.
        iterations, messages, size = counts(most) + (counts(most) - counts(fewer)) * math.log(
            ranks / most, most / fewer
        )
    rounds = phase(reports[most], "solve")["collectives"] / reports[most]["iterations"] * math.log2(ranks)
    seconds = iterations * ((messages + rounds) * LATENCY_S + size / BYTES_A_SECOND)
    return f"{iterations:.0f}, {messages:.0f}, {1e3 * seconds:.0f} ms"


def print_table(header: list[str], rows: list[list[object]]) -> None:
    lines: list[list[Any]] = [header, ["---"] * len(header), *rows]
    for line in lines:
        print("|", " | ".join(map(str, line)), "|")


def print_tables(runs: dict[tuple[str, str], dict[int, dict[str, Any]]]) -> None:
    """`runs` has, for each system and method, the report from each number of ranks."""
    counted: list[list[object]] = []
    estimated: list[list[object]] = []
    for (name, method), reports in runs.items():
        for ranks, report in sorted(reports.items()):
            counts = [*traffic(phase(report, "solve"), report["iterations"]), *traffic(phase(report, "set-up"), 1)]
            peak = round(report["profile"]["peak_resident_bytes"] / 1e6)
            counted.append([name, method, ranks, report["iterations"], *counts, peak])
        if len(reports) > 1:
            estimated.append([name, method, *(estimate(method, reports, ranks) for ranks in ESTIMATED_RANKS)])
    print_table(HEADER, counted)
    if estimated:
        print("\nEstimated iterations, messages an iteration, and time that a solve communicates for:\n")
        print_table(["System", "Method", *(f"{ranks:,} ranks" for ranks in ESTIMATED_RANKS)], estimated)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("biloba", type=Path)
    parser.add_argument("--peer-dir", type=Path)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 8, 64])
    parser.add_argument("--only", nargs="+", choices=list(SYSTEMS), default=list(SYSTEMS))
    args = parser.parse_args()
    if min(args.ranks) < 1:
        parser.error("--ranks must be at least 1")

    ENV["OMPI_MCA_btl"] = "^tcp,ofi,openib,uct"
    runs: dict[tuple[str, str], dict[int, dict[str, Any]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        path, counter = Path(folder, "system.petsc"), Path(folder, "count_mpi.so")
        if args.peer_dir:
            flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-I", args.peer_dir / "include"]
            output_of(["cc", *flags, HERE / "count_mpi.c", args.peer_dir / "lib" / "libmpi.so", "-o", counter])
        for name, ranks in ((name, ranks) for name in args.only for ranks in args.ranks):
            print(f"{name} on {ranks} ranks", file=sys.stderr)
            write_system(path, name, ranks)
            reports = {
                f"`{precond}`": run_biloba(args.biloba, ranks, path, "--solver", "cg", "--precond", precond)
                for precond in ["jacobi", "amg"]
            }
            for peer, options in PEERS.items() if args.peer_dir else []:
                command = [*launcher(args.peer_dir / "bin" / "mpirun", ranks), "-x", f"LD_PRELOAD={counter}"]
                command += [args.peer_dir / "bin" / "python", HERE / "petsc_peer.py", path, "-ksp_type", "cg"]
                reports[peer] = json.loads(output_of([*command, "-count", *options.split()]).splitlines()[-1])
            for method, report in reports.items():
                runs.setdefault((name, method), {})[ranks] = report
    print_tables(runs)


if __name__ == "__main__":
    main()
