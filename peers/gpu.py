#!/usr/bin/env python3
"""Test biloba on this machine's GPU, time it beside cuSPARSE, CuPy, AmgX and hypre, and print one table.

    python3 gpu.py [--quick] [--applications DIR]

Runs in the folder that scripts/gpu-bundle makes. Needs numpy, scipy and CuPy. If the bundle has the sources
of AmgX and hypre, the first run builds them, with nvcc, cmake and ninja. The exit status is 1 if a test fails
or a ratio misses its target.
"""

import argparse
import inspect
import json
import math
import os
import shutil
import site
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import cupy
import cupyx.scipy.sparse
import cupyx.scipy.sparse.linalg
import problems
from compare_applications import ELLIPTIC, hints_for

HERE = Path(__file__).resolve().parent
# CUDA's wheels keep their libraries where the loader does not look.
WHEELS = [str(path) for root in site.getsitepackages() for path in Path(root).glob("nvidia/*/lib")]
ENV = os.environ | {"LD_LIBRARY_PATH": ":".join([*WHEELS, *filter(None, [os.getenv("LD_LIBRARY_PATH")])])}
PEERS = {"amgx": HERE / "peers" / "libamgxsh.so", "hypre": HERE / "peers" / "libHYPRE.so"}
NONSYMMETRIC = ["convection", "recirculation"]
ONE_RANK_TESTS = ["--ignored", "hardware", "--skip", "two_ranks"]


class Row(NamedTuple):
    what: str
    result: str
    passed: bool | None  # None where it did not run


def run(*command: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([str(word) for word in command], env=ENV, capture_output=True, text=True, check=False)
    if done.returncode:
        print(*command, done.stdout[-3000:], done.stderr[-3000:], sep="\n", file=sys.stderr)
    return done


def test(what: str, *command: object) -> Row:
    done = run(*command)
    summary = [line for line in done.stdout.splitlines() if line.startswith("test result")]
    return Row(what, summary[-1] if summary else f"exit status {done.returncode}", not done.returncode)


def tests() -> Iterator[Row]:
    yield test("tests", HERE / "gpu-tests", *ONE_RANK_TESTS)
    for tool in ["memcheck", "racecheck", "synccheck"]:
        if shutil.which("compute-sanitizer"):
            sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1]
            # One test runs out of memory on purpose.
            sanitizer += ["--report-api-errors", "no"] if tool == "memcheck" else []
            yield test(tool, *sanitizer, HERE / "gpu-tests", *ONE_RANK_TESTS, "--skip", "many_tiles")
        else:
            yield Row(tool, "no compute-sanitizer", None)
    with_mpi = HERE / "gpu-tests-mpi"
    if with_mpi.exists() and shutil.which("mpiexec") and "not found" not in run("ldd", with_mpi).stdout:
        yield test("two ranks", with_mpi, "--ignored", "two_ranks")
    else:
        yield Row("two ranks", "no Open MPI", None)


def biloba(*arguments: object) -> dict[str, float]:
    done = run(HERE / "biloba", *arguments, "--device", "cuda", "--json")
    # A run that fails takes for ever, and so fails its row and not the whole table.
    return defaultdict(lambda: math.inf) if done.returncode else json.loads(done.stdout)


def median_seconds(work: Callable[[], object], repeats: int = 30) -> float:
    def once() -> float:
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        work()
        cupy.cuda.runtime.deviceSynchronize()
        return time.perf_counter() - start

    once()
    return statistics.median(once() for _ in range(repeats))


def ratio(what: str, ours: float, theirs: float, peer: str, target: float) -> Row:
    result = f"{1e3 * ours:9.3f} ms  {theirs / ours:5.2f}x {peer} (target {target})"
    return Row(what, result, theirs / ours >= target)


def vectors(length: int) -> Iterator[Row]:
    x, y = cupy.ones(length), cupy.empty(length)
    one_stream = median_seconds(lambda: y.data.copy_from_device(x.data, x.nbytes)) / 2
    yield Row("copy", f"{x.nbytes / one_stream / 1e9:.0f} GB/s", True)
    times = biloba("bench", "vectors", "--length", length)
    for name, streams in [("dot", 2), ("norm", 1), ("axpy", 3)]:
        yield ratio(name, times[f"{name}_s"], streams * one_stream, "the copy's bandwidth", 0.85)


def build_peers() -> Iterator[Row]:
    sources = HERE / "peer-sources.tar.xz"
    if sources.exists() and not all(library.exists() for library in PEERS.values()):
        shutil.unpack_archive(sources, HERE / "sources")
        yield test("building the peers", HERE / "build_gpu_peers", HERE / "sources", HERE / "peers")


def multigrid(path: Path) -> Iterator[Row]:
    """The solve phase, against the configuration of either peer whose solve phase is shortest."""
    what, hints = f"{path.stem}: AMG", hints_for(path)
    options = ["--nonsymmetric"] if path.stem in NONSYMMETRIC else []
    options += ["--block-size", hints[hints.index("--block-size") + 1]] if "--block-size" in hints else []
    ours, reports = biloba("solve", path, "--precond", "amg", "--warm-up", *hints), []
    for peer, library in PEERS.items():
        if library.exists():
            lines = run(sys.executable, HERE / "gpu_peer.py", peer, library, path, *options).stdout.splitlines()
            reports += [json.loads(line) for line in lines if line.startswith("{")]
    set_up = f"; set-up {1e3 * ours['setup_s']:.0f} ms"
    solved = [report for report in reports if report["true_residual"] <= 2e-8]
    if solved:
        best = min(solved, key=lambda report: report["solve_s"])
        _, result, passed = ratio(what, ours["solve_s"], best["solve_s"], best["peer"], 1.5)
        yield Row(what, f"{result}{set_up} against {1e3 * (best['upload_s'] + best['setup_s']):.0f} ms", passed)
    else:
        why = "no peer solved it" if reports else "no peer ran"
        yield Row(what, f"{1e3 * ours['solve_s']:9.3f} ms  {why}{set_up}", None)


def applications(folder: Path | None) -> Iterator[Row]:
    for name in ELLIPTIC:
        if folder and (folder / f"{name}.petsc").exists():
            yield from multigrid(folder / f"{name}.petsc")
        else:
            yield Row(f"{name}: AMG", "not in --applications", None)


def system(name: str, size: int, folder: Path) -> Iterator[Row]:
    path, on_host = folder / f"{name}.petsc", problems.build(name, size)
    problems.write_petsc(path, on_host)
    a, b = cupyx.scipy.sparse.csr_matrix(on_host), cupy.ones(on_host.shape[0])
    ours = biloba("bench", "kernels", path)["spmv_s"]
    yield ratio(f"{name}: product", ours, median_seconds(lambda: a @ b), "cuSPARSE", 1.3)
    if name not in NONSYMMETRIC:
        cg, jacobi = cupyx.scipy.sparse.linalg.cg, cupyx.scipy.sparse.diags(1 / a.diagonal()).tocsr()
        tolerance = {"rtol" if "rtol" in inspect.signature(cg).parameters else "tol": 1e-8}
        theirs = median_seconds(lambda: cg(a, b, M=jacobi, **tolerance), 3)
        solve = ["solve", path, "--solver", "cg", "--precond", "jacobi", "--warm-up"]
        yield ratio(f"{name}: Jacobi CG", biloba(*solve)["solve_s"], theirs, "CuPy", 1.5)
    yield from multigrid(path)
    path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="small sizes, at which targets may be missed")
    parser.add_argument("--applications", type=Path, metavar="DIR", help="what applications.py has written")
    args = parser.parse_args()
    quick = args.quick
    rows = [*tests(), *build_peers(), *vectors(1 << (20 if quick else 26))]
    with tempfile.TemporaryDirectory() as folder:
        for name, (_, size) in problems.SYSTEMS.items():
            rows += system(name, size // 4 if quick else size, Path(folder))
    rows += applications(args.applications)
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    for what, result, passed in rows:
        verdict = {True: "ok", False: "FAILED", None: "skipped"}[passed]
        print(f"{what:24}{verdict:9}{result}")
    sys.exit(any(row.passed is False for row in rows))


if __name__ == "__main__":
    main()
