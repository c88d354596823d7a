#!/usr/bin/env python3
"""Shuffle a matrix, and compare the halos of biloba's own order with those of METIS's partition.

    halo.py BILOBA PEER_DIR FILE.petsc [--ranks 16] [--at-most RATIO]

The matrix has a symmetric pattern. A halo is the values that a rank sends in one product. Needs numpy and scipy.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from compare import output_of
from problems import read_petsc, write_petsc
from scaling import launcher, phase


def by_metis(gpmetis: Path, a: sp.csr_matrix, ranks: int, path: Path) -> int:
    """The largest halo, where the rows weigh as much as their entries."""
    with path.open("w") as file:
        print(a.shape[0], (a.nnz - a.shape[0]) // 2, "010", file=file)
        for row, columns in enumerate(np.split(a.indices, a.indptr[1:-1])):
            print(len(columns), *(columns[columns != row] + 1), file=file)
    output_of([gpmetis, path, ranks])
    owners, entries = np.loadtxt(f"{path}.part.{ranks}", dtype=int), a.tocoo()
    cut = owners[entries.row] != owners[entries.col]
    sent = np.unique(np.stack([entries.col[cut], owners[entries.row[cut]]]), axis=1)[0]
    return int(np.bincount(owners[sent]).max())


def by_biloba(biloba: Path, ranks: int, path: Path) -> int:
    """From the bytes that ten more iterations send."""
    command = [*launcher(os.getenv("BILOBA_MPIEXEC", "mpirun"), ranks), biloba.resolve(), "solve", path, "--reorder"]
    command += ["--solver", "cg", "--precond", "none", "--rtol", 0, "--threads", 1, "--profile", "--json"]
    reports = [json.loads(output_of([*command, "--max-iters", count], statuses=(1,))) for count in (10, 20)]
    short, long = (phase(report, "solve")["message_bytes"] for report in reports)
    return (long - short) // 10 // 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ["biloba", "peer_dir", "matrix"]:
        parser.add_argument(name, type=Path)
    parser.add_argument("--ranks", type=int, default=16)
    parser.add_argument("--at-most", type=float, default=1.2)
    args = parser.parse_args()
    a, _ = read_petsc(args.matrix)
    order = np.random.default_rng(1).permutation(a.shape[0])
    a = sp.csr_matrix(a[order][:, order]).sorted_indices()
    with tempfile.TemporaryDirectory() as folder:
        write_petsc(Path(folder, "shuffled.petsc"), a)
        ours = by_biloba(args.biloba, args.ranks, Path(folder, "shuffled.petsc"))
        theirs = by_metis(args.peer_dir / "bin" / "gpmetis", a, args.ranks, Path(folder, "graph"))
    print(f"the largest halo has {ours} values, and {theirs} by METIS: {ours / theirs:.2f} times")
    sys.exit(ours > args.at_most * theirs)


if __name__ == "__main__":
    main()
