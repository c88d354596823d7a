#!/usr/bin/env python3
"""Test biloba on this machine's GPU, time it beside the peers that are installed, and print a row for each result.

    python3 gpu.py [--quick] [--amgx LIBRARY] [--hypre LIBRARY] [--applications DIR]

Runs in the folder that scripts/gpu-bundle makes, and needs numpy and scipy. With CuPy it times cuSPARSE and CuPy's CG,
and AmgX and hypre (built for CUDA, without MPI) where their libraries are named. It goes on after a failure. The exit
status is 1 if anything fails, or if a ratio misses its target at the full sizes.
"""

import argparse
import inspect
import json
import os
import shutil
import site
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import problems
from compare_applications import ELLIPTIC, hints_for

try:
    import cupy
    import cupyx.scipy.sparse.linalg
except ImportError:
    cupy = None

HERE = Path(__file__).resolve().parent
# CUDA's wheels keep their libraries where the loader does not look.
WHEELS = [str(path) for root in site.getsitepackages() for path in Path(root).glob("nvidia/*/lib")]
ENV = os.environ | {"LD_LIBRARY_PATH": ":".join([*filter(None, [os.getenv("LD_LIBRARY_PATH")]), *WHEELS])}
NONSYMMETRIC = ["convection", "recirculation"]
ONE_RANK_TESTS = ["--ignored", "hardware", "--skip", "two_ranks"]


class Row(NamedTuple):
    what: str
    result: str
    passed: bool | None  # None where nothing was judged


def median_seconds(work: Callable[[], object], repeats: int = 30) -> float:
    def once() -> float:
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        work()
        cupy.cuda.runtime.deviceSynchronize()
        return time.perf_counter() - start

    once()
    return statistics.median(once() for _ in range(repeats))


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.end = time.monotonic() + (args.seconds or (290 if args.quick else 1e6))

    def run(self, *command: object, **settings: str) -> subprocess.CompletedProcess[str]:
        words, left = [str(word) for word in command], self.end - time.monotonic()
        done = subprocess.run(words, env=ENV | settings, capture_output=True, text=True, check=False, timeout=left)
        if done.returncode:
            print(*command, done.stdout[-3000:], done.stderr[-3000:], sep="\n", file=sys.stderr)
        return done

    def biloba(self, *arguments: object, device: str = "cuda", **settings: str) -> dict[str, float]:
        done = self.run(self.args.biloba, *arguments, "--device", device, "--json", **settings)
        done.check_returncode()
        return dict(json.loads(done.stdout))

    def ratio(self, what: str, ours: float, theirs: float | None, peer: str, target: float) -> Row:
        if theirs is None:
            return Row(what, f"{1e3 * ours:9.3f} ms  with no peer", None)
        result = f"{1e3 * ours:9.3f} ms  {theirs / ours:5.2f}x {peer} (target {target})"
        return Row(what, result, None if self.args.quick else theirs / ours >= target)

    def test(self, what: str, *command: object) -> Iterator[Row]:
        done = self.run(*command)
        summary = [line for line in done.stdout.splitlines() if line.startswith("test result")]
        yield Row(what, summary[-1] if summary else f"exit status {done.returncode}", not done.returncode)

    def sanitizers(self) -> Iterator[Row]:
        if self.args.quick or not shutil.which("compute-sanitizer"):
            yield Row("compute-sanitizer", "not run", None)
            return
        for tool in ["memcheck", "racecheck", "synccheck"]:
            sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1]
            # One test runs out of memory on purpose.
            sanitizer += ["--report-api-errors", "no"] if tool == "memcheck" else []
            yield from self.test(tool, *sanitizer, self.args.tests, *ONE_RANK_TESTS, "--skip", "many_tiles")

    def two_ranks(self) -> Iterator[Row]:
        with_mpi = HERE / "gpu-tests-mpi"
        if with_mpi.exists() and shutil.which("mpiexec") and "not found" not in self.run("ldd", with_mpi).stdout:
            yield from self.test("two ranks", with_mpi, "--ignored", "two_ranks")
        else:
            yield Row("two ranks", "no Open MPI, or no tests for it", None)

    def vectors(self) -> Iterator[Row]:
        length, one_stream = 1 << (10 if self.args.tiny else 24 if self.args.quick else 26), None
        if cupy:
            x, y = cupy.ones(length), cupy.empty(length)
            one_stream = median_seconds(lambda: y.data.copy_from_device(x.data, x.nbytes)) / 2
            yield Row("copy", f"{x.nbytes / one_stream / 1e9:.0f} GB/s", None)
        times = self.biloba("bench", "vectors", "--length", length)
        for name, streams in [("dot", 2), ("norm", 1), ("axpy", 3)]:
            yield self.ratio(name, times[f"{name}_s"], one_stream and streams * one_stream, "the copy", 0.85)

    def multigrid(self, path: Path) -> Iterator[Row]:
        """The solve phase, against the configuration of either peer whose solve phase is shortest."""
        what, hints = f"{path.stem}: AMG", hints_for(path)
        options = ["--nonsymmetric"] if path.stem in NONSYMMETRIC else []
        options += ["--block-size", hints[hints.index("--block-size") + 1]] if "--block-size" in hints else []
        ours, reports = self.biloba("solve", path, "--precond", "amg", "--warm-up", *hints), []
        for peer in ["amgx", "hypre"]:
            if library := getattr(self.args, peer):
                said = self.run(sys.executable, HERE / "gpu_peer.py", peer, library, path, *options).stdout
                reports += [json.loads(line) for line in said.splitlines() if line.startswith("{")]
        solved = [report for report in reports if report["true_residual"] <= 2e-8]
        best: dict[str, Any] = min(solved, key=lambda report: report["solve_s"], default={})
        _, result, passed = self.ratio(what, ours["solve_s"], best.get("solve_s"), best.get("peer", ""), 1.5)
        theirs = f" against {1e3 * (best['upload_s'] + best['setup_s']):.0f} ms" if best else ""
        yield Row(what, f"{result}; set-up {1e3 * ours['setup_s']:.0f} ms{theirs}", passed)

    def system(self, name: str, size: int) -> Iterator[Row]:
        size = max(4, size // 20) if self.args.tiny else size // 2 if self.args.quick else size
        path, on_host = self.folder / f"{name}.petsc", problems.build(name, size)
        problems.write_petsc(path, on_host)
        product = jacobi_cg = None
        if cupy:
            a, b = cupyx.scipy.sparse.csr_matrix(on_host), cupy.ones(on_host.shape[0])
            product = median_seconds(lambda: a @ b)
        if cupy and name not in NONSYMMETRIC:
            cg, jacobi = cupyx.scipy.sparse.linalg.cg, cupyx.scipy.sparse.diags(1 / a.diagonal()).tocsr()
            tolerance = {"rtol" if "rtol" in inspect.signature(cg).parameters else "tol": 1e-8}
            jacobi_cg = median_seconds(lambda: cg(a, b, M=jacobi, **tolerance), 3)
        ours = self.biloba("bench", "kernels", path, *["--stream-mb", 1] * self.args.quick)["spmv_s"]
        yield self.ratio(f"{name}: product", ours, product, "cuSPARSE", 1.3)
        if name not in NONSYMMETRIC:
            ours = self.biloba("solve", path, "--solver", "cg", "--precond", "jacobi", "--warm-up")["solve_s"]
            yield self.ratio(f"{name}: Jacobi CG", ours, jacobi_cg, "CuPy", 1.5)
        yield from self.multigrid(path)
        path.unlink()

    def small_levels(self) -> Iterator[Row]:
        """The entries up to which products share one block, whose default is an estimate."""
        solve = ["solve", f"poisson2d:{30 if self.args.tiny else 300}", "--precond", "amg", "--warm-up"]
        for entries in [0, 4096, 8192, 16384, 32768, 65536]:
            seconds = self.biloba(*solve, BILOBA_GPU_SMALL_ENTRIES=str(entries))["solve_s"]
            yield Row(f"one block to {entries}", f"{1e3 * seconds:9.3f} ms", None)

    def threads(self) -> Iterator[Row]:
        solve = ["solve", f"poisson3d:{10 if self.args.tiny else 100 if self.args.quick else 160}", "--warm-up"]
        for count in (it for it in [1, 2, 4, 8, 16] if it <= len(os.sched_getaffinity(0))):
            times = self.biloba(*solve, "--threads", count, device="cpu")
            yield Row(f"{count} CPU threads", f"set-up {times['setup_s']:.3f} s, solve {times['solve_s']:.3f} s", None)

    def parts(self) -> Iterator[tuple[str, Callable[[], Iterator[Row]]]]:
        """What matters most comes first, since the time may run out."""
        yield "tests", partial(self.test, "tests", self.args.tests, *ONE_RANK_TESTS)
        yield from [("vectors", self.vectors), ("small levels", self.small_levels), ("threads", self.threads)]
        for name, (_, size) in problems.SYSTEMS.items():
            yield name, partial(self.system, name, size)
        for name in ELLIPTIC if self.args.applications else []:
            yield name, partial(self.multigrid, self.args.applications / f"{name}.petsc")
        yield from [("two ranks", self.two_ranks), ("compute-sanitizer", self.sanitizers)]

    def rows(self) -> Iterator[Row]:
        for what, part in self.parts():
            try:
                yield from part() if time.monotonic() < self.end else [Row(what, "no time was left", None)]
            except subprocess.TimeoutExpired:
                yield Row(what, "the time ran out", False if what == "tests" else None)
            except Exception as error:  # noqa: BLE001  (the other parts may still tell something)
                traceback.print_exc()
                yield Row(what, type(error).__name__, False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="smaller sizes and no targets, within 5 minutes")
    parser.add_argument("--tiny", action="store_true", help="sizes that only show that all runs")
    parser.add_argument("--seconds", type=float, help="another time limit")
    parser.add_argument("--applications", type=Path, metavar="DIR", help="what applications.py has written")
    for peer in ["amgx", "hypre"]:
        parser.add_argument(f"--{peer}", type=Path, metavar="LIBRARY")
    parser.add_argument("--biloba", type=Path, default=HERE / "biloba", help="the program, with the feature cuda")
    parser.add_argument("--tests", type=Path, default=HERE / "gpu-tests")
    has_failed = False
    with tempfile.TemporaryDirectory() as folder:
        for what, result, passed in Bench(parser.parse_args(), Path(folder)).rows():
            verdict = {True: "ok", False: "FAILED", None: ""}[passed]
            print(f"{what:26}{verdict:8}{result}", flush=True)
            has_failed |= passed is False
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
