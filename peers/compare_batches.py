#!/usr/bin/env python3
"""Time a batch against the quicker of two compiled loops, over KLU's refactorisation and over LAPACK, on two cores.

    PEER_DIR/fem/bin/python compare_batches.py PEER_DIR [--at-least RATIO]

It needs the Python package. Every time includes the analysis. biloba also checks each residual, and the loops do not.
"""

import argparse
import ctypes
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import biloba
import numpy as np
import scipy.sparse as sp
from compare import HERE, duration, output_of


def reactions(rng: np.random.Generator, count: int) -> tuple[sp.csr_array, np.ndarray]:
    """`I - h J` for 53 species in 325 reactions of four, in most of which one of a few radicals takes part."""
    species, often = 53, 1 / np.arange(2, 55) ** 1.2
    members = [rng.choice(species, 4, False, often / often.sum()) for _ in range(325)]
    terms = [
        (i, j, r, 1.0 if at < 2 else -1.0) for r, it in enumerate(members) for j in it[:2] for at, i in enumerate(it)
    ]
    i, j, reaction, sign = map(np.array, zip(*terms, *((k, k, 325, 1.0) for k in range(species))))
    places, entry = np.unique(i * species + j, return_inverse=True)
    rates = 10 ** (rng.uniform(-3, 3, 326) + rng.uniform(-0.5, 0.5, (count, 326)))
    rates[:, -1] = 1
    values = np.ascontiguousarray(rates @ sp.csr_array((sign, (reaction, entry))))
    return sp.csr_array((values[0], divmod(places, species))), values


def collisions(rng: np.random.Generator, count: int) -> tuple[sp.csr_array, np.ndarray]:
    """An implicit step of drift and diffusion in velocity space, with nine points on a grid of 32 by 31."""
    line = partial(sp.diags_array, [1.0, 1.0, 1.0], offsets=[-1, 0, 1])
    a = sp.csr_array(sp.kron(line(shape=(32, 32)), line(shape=(31, 31)), "csr"))
    values = -rng.uniform(0.2, 1, (count, a.nnz)) * 10 ** rng.uniform(-1, 1, (count, 1))
    is_diagonal = a.indices == np.repeat(np.arange(992), np.diff(a.indptr))
    values[:, is_diagonal] = 1 - np.add.reduceat(values * ~is_diagonal, a.indptr[:-1], 1)
    return sp.csr_array((values[0], a.indices, a.indptr)), values


def by_loop(loop: Any, a: sp.csr_array, values: np.ndarray, b: np.ndarray) -> np.ndarray:
    x, (offsets, columns) = b.copy(), (it.astype(np.intc) for it in (a.indptr, a.indices))
    loop(a.shape[0], offsets.ctypes, columns.ctypes, ctypes.c_long(len(b)), values.ctypes, x.ctypes)
    return x


def by_batch(a: sp.csr_array, values: np.ndarray, b: np.ndarray) -> np.ndarray:
    return biloba.Batch(a, threads=2).solve(values, b)


def timed(work: Callable[..., np.ndarray], *system: Any) -> tuple[float, np.ndarray]:
    # The threads of the last contender spin for a while.
    time.sleep(0.2)
    start, x = time.perf_counter(), work(*system)
    return time.perf_counter() - start, x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer_dir", type=Path)
    parser.add_argument("--at-least", type=float, default=0)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        library, lib = Path(folder, "loops.so"), args.peer_dir.resolve() / "lib"
        flags = ["-O3", "-march=native", "-Wall", "-Wextra", "-Werror", "-fopenmp", "-shared", "-fPIC"]
        source = ["-isystem", args.peer_dir / "include/suitesparse", HERE / "programs/batch_loops.c"]
        output_of(["cc", *flags, *source, "-o", library, f"-L{lib}", f"-Wl,-rpath,{lib}", "-lklu", "-llapack"])
        loops = ctypes.CDLL(str(library))
    rng, ratios = np.random.default_rng(0), []
    for make, count in [(reactions, 20_000), (collisions, 2_000)]:
        a, values = make(rng, count)
        b = rng.uniform(0.5, 1, (count, a.shape[0]))
        contenders = [partial(by_batch), partial(by_loop, loops.by_klu), partial(by_loop, loops.by_lapack)]
        rounds = [[timed(work, a, values, b) for work in contenders] for _ in range(args.rounds)]
        ours, klu, lapack = (statistics.median(seconds for seconds, _ in runs) for runs in zip(*rounds))
        *found, pivoted = (x for _, x in rounds[-1])
        errors = [(abs(x - pivoted).max(1) / abs(pivoted).max(1)).max() for x in found]
        if not errors[0] < 1e-7:
            sys.exit(f"{make.__name__}: the batch differs from LAPACK by {errors[0]:.0e}")
        ratios.append(min(klu, lapack) / ours)
        print(
            f"{make.__name__}: {count} systems of {a.shape[0]} rows and {a.nnz} entries. biloba {duration(ours)}, "
            f"KLU {duration(klu)}, LAPACK {duration(lapack)}: {ratios[-1]:.2f}x. "
            f"Off LAPACK's by {errors[0]:.0e}, and KLU by {errors[1]:.0e}."
        )
    sys.exit(min(ratios) < args.at_least)


if __name__ == "__main__":
    main()
