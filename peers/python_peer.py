#!/usr/bin/env python3
"""Time biloba's Python package or PyAMG on a system of applications.py, and print one line of JSON.

    python_peer.py FILE.petsc {biloba,smoothed,plain,classical}

Both solve to 1e-8. Where coordinates lie beside the file, biloba is given those, and PyAMG blocks and the
rigid-body modes. PyAMG runs CG over smoothed aggregation, plain aggregation or Ruge-Stüben coarsening.
"""

import json
import resource
import sys
import time
from pathlib import Path

import biloba
import numpy as np
import pyamg
import scipy.io
import scipy.sparse as sp


def read(path: Path) -> tuple[sp.csr_array, np.ndarray]:
    with path.open("rb") as file:
        _, rows, _, entries = np.fromfile(file, ">i4", 4)
        lengths, columns = (np.fromfile(file, ">i4", count).astype(np.int32) for count in (rows, entries))
        values = np.fromfile(file, ">f8", entries).astype(float)
        b = np.fromfile(file, ">f8", rows, offset=8).astype(float)
    return sp.csr_array((values, columns, np.r_[0, lengths].cumsum(dtype=np.int32))), b


def with_biloba(a: sp.csr_array, b: np.ndarray, points: np.ndarray | None) -> tuple[np.ndarray, int]:
    # The two calls of `biloba.solve`, apart so as to read the report.
    solver = biloba.Solver(a, threads=2, block_size=None if points is None else 3, coordinates=points)
    x = solver.solve(b)
    assert solver.report is not None
    return x, solver.report.iterations


def with_pyamg(a: sp.csr_array, b: np.ndarray, points: np.ndarray | None, kind: str) -> tuple[np.ndarray, int]:
    options: dict[str, object] = {"max_coarse": 500}
    if points is not None:
        motions = [np.tile(axis, len(points)) for axis in np.eye(3)] + [
            np.cross(axis, points).ravel() for axis in np.eye(3)
        ]
        a, options["B"] = a.tobsr((3, 3)), np.column_stack(motions)
    relaxation = "gauss_seidel" if points is None else "block_gauss_seidel"
    options |= {"presmoother": (relaxation, {"sweep": "forward"}), "postsmoother": (relaxation, {"sweep": "backward"})}
    if kind == "classical":
        hierarchy = pyamg.ruge_stuben_solver(a, **options)
    else:
        smooth = None if kind == "plain" else ("jacobi", {"weighting": "local"})
        hierarchy = pyamg.smoothed_aggregation_solver(a, smooth=smooth, improve_candidates=None, **options)
    residuals: list[float] = []
    return hierarchy.solve(b, tol=1e-8, maxiter=1000, accel="cg", residuals=residuals), len(residuals) - 1


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    path, kind = Path(sys.argv[1]), sys.argv[2]
    (a, b), beside = read(path), path.with_suffix(".coordinates.mtx")
    points = scipy.io.mmread(beside) if beside.exists() else None
    start = time.perf_counter()
    x, iterations = with_biloba(a, b, points) if kind == "biloba" else with_pyamg(a, b, points, kind)
    times = {"setup_s": 0, "solve_s": time.perf_counter() - start}
    memory = {"peak_resident_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}
    residual = np.linalg.norm(b - a @ x) / np.linalg.norm(b)
    print(json.dumps(times | {"iterations": iterations, "true_residual": residual, "profile": memory}))


if __name__ == "__main__":
    main()
