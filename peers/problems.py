#!/usr/bin/env python3
"""Write the benchmark systems, so that every solver is timed on the same bytes.

    problems.py DIR [NAME[:SIZE] ...] [--mtx]

Each system becomes DIR/NAME.petsc (PETSc binary AIJ) and, with --mtx, DIR/NAME.mtx.
The right-hand side is all ones. Needs numpy and scipy.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay

PETSC_MAT_CLASSID = 1211216


def kron3(x: sp.spmatrix, y: sp.spmatrix, z: sp.spmatrix) -> sp.csr_matrix:
    return sp.kron(z, sp.kron(y, x, "csr"), "csr")


def sum_over_axes(line: sp.spmatrix) -> sp.csr_matrix:
    eye = sp.identity(line.shape[0])
    return kron3(line, eye, eye) + kron3(eye, line, eye) + kron3(eye, eye, line)


def poisson(n: int) -> sp.csr_matrix:
    """7-point Laplacian. Its values are small integers, exact in every float type."""
    return sum_over_axes(sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (n, n)))


def diffusion(n: int) -> sp.csr_matrix:
    """7-point diffusion with a log-normal coefficient per face: all values differ."""
    rng = np.random.default_rng(1)
    eye = sp.identity(n)
    step = sp.diags([1.0, -1.0], [0, -1], (n + 1, n))
    gradient = sp.vstack([kron3(step, eye, eye), kron3(eye, step, eye), kron3(eye, eye, step)])
    return gradient.T @ sp.diags(rng.lognormal(0.0, 1.5, gradient.shape[0])) @ gradient


def convection(n: int) -> sp.csr_matrix:
    """Nonsymmetric: upwind convection on top of `diffusion`."""
    return diffusion(n) + sum_over_axes(sp.diags([-0.7, 0.7], [-1, 0], (n, n)))


def triangles(n: int) -> sp.csr_matrix:
    """Linear finite elements on an unstructured mesh of n*n jittered points, in RCM order."""
    rng = np.random.default_rng(2)
    grid = np.indices((n, n)).reshape(2, -1).T
    inside = ((grid > 0) & (grid < n - 1)).all(axis=1)
    points = grid + inside[:, None] * rng.uniform(-0.42, 0.42, grid.shape)
    cells = Delaunay(points).simplices
    edges = np.roll(points[cells], -1, axis=1) - np.roll(points[cells], 1, axis=1)
    area = np.abs(edges[:, 0, 0] * edges[:, 1, 1] - edges[:, 0, 1] * edges[:, 1, 0]) / 2
    local = np.einsum("cik,cjk->cij", edges, edges) / (4 * area[:, None, None])
    rows, cols = np.repeat(cells, 3, axis=1), np.tile(cells, 3)
    a = sp.csr_matrix((local.ravel(), (rows.ravel(), cols.ravel())))[inside][:, inside]
    order = reverse_cuthill_mckee(a, symmetric_mode=True)
    return a[order][:, order]


def elasticity(n: int) -> sp.csr_matrix:
    """Trilinear elasticity on an n^3 cube clamped at one face: 3 unknowns a node, up to 81 entries a row."""
    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    lam, mu = 0.577, 0.385
    element = np.zeros((8, 3, 8, 3))
    for point in 0.5 + (corners - 0.5) / np.sqrt(3):
        shape = np.where(corners, point, 1 - point)
        grad = (2 * corners - 1) * shape.prod(axis=1, keepdims=True) / shape
        element += lam * np.einsum("ai,bj->aibj", grad, grad) / 8
        element += mu * np.einsum("aj,bi->aibj", grad, grad) / 8
        element += mu * np.einsum("ak,bk,ij->aibj", grad, grad, np.eye(3)) / 8
    cells = np.indices((n, n, n)).reshape(3, -1).T
    nodes = (cells[:, None, :] + corners) @ [(n + 1) ** 2, n + 1, 1]
    dofs = (3 * nodes[:, :, None] + np.arange(3)).reshape(-1, 24).astype(np.int32)
    values = np.random.default_rng(3).lognormal(0.0, 0.5, (len(cells), 1)) * element.ravel()
    rows, cols = np.repeat(dofs, 24, axis=1), np.tile(dofs, 24)
    a = sp.csr_matrix((values.ravel(), (rows.ravel(), cols.ravel())))
    clamped = 3 * (n + 1) ** 2
    return a[clamped:, clamped:]


SYSTEMS = {
    "poisson": (poisson, 128),
    "diffusion": (diffusion, 128),
    "convection": (convection, 128),
    "triangles": (triangles, 1200),
    "elasticity": (elasticity, 44),
}


def build(name: str, size: int) -> sp.csr_matrix:
    a = sp.csr_matrix(SYSTEMS[name][0](size))
    if name != "convection":
        a = sp.csr_matrix((a + a.T) / 2)  # symmetric to the last bit
    a.sort_indices()
    return a


def read_petsc(path: Path) -> tuple[sp.csr_matrix, np.ndarray]:
    """The matrix, and the vector after it, or else ones."""
    with path.open("rb") as file:
        _, rows, columns, entries = np.fromfile(file, ">i4", 4)
        offsets = np.concatenate([[0], np.cumsum(np.fromfile(file, ">i4", rows))]).astype(np.int32)
        indices = np.fromfile(file, ">i4", entries).astype(np.int32)
        a = sp.csr_matrix((np.fromfile(file, ">f8", entries).astype(float), indices, offsets), (rows, columns))
        has_vector = np.fromfile(file, ">i4", 2).size > 0
        return a, np.fromfile(file, ">f8", rows).astype(float) if has_vector else np.ones(rows)


def write_petsc(path: Path, a: sp.csr_matrix) -> None:
    partial = path.with_suffix(".partial")  # so that an interrupted run leaves no cut file to be reused
    with partial.open("wb") as file:
        for part in ([PETSC_MAT_CLASSID, *a.shape, a.nnz], np.diff(a.indptr), a.indices):
            np.asarray(part, ">i4").tofile(file)
        a.data.astype(">f8").tofile(file)
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("names", nargs="*", default=list(SYSTEMS))
    parser.add_argument("--mtx", action="store_true")
    args = parser.parse_args()
    args.dir.mkdir(parents=True, exist_ok=True)
    for spec in args.names:
        name, _, size = spec.partition(":")
        a = build(name, int(size or SYSTEMS[name][1]))
        write_petsc(args.dir / f"{name}{size}.petsc", a)
        if args.mtx:
            scipy.io.mmwrite(args.dir / f"{name}{size}.mtx", a, symmetry="general")
        print(f"{name}{size}: {a.shape[0]} rows, {a.nnz} entries")


if __name__ == "__main__":
    main()
