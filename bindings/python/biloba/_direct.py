"""What takes the place of scipy's direct solvers."""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgWarning
from scipy.sparse.linalg import MatrixRankWarning

from ._report import NotConverged
from ._solver import Solver
from ._system import Array, Hints, Sparse, as_sparse, may_be_symmetric, working_type

if TYPE_CHECKING:
    from typing_extensions import Unpack

# About the residual that a direct solver leaves, and a backward error that still shows a sound solve.
DIRECT_RTOL = 1e-14
STABLE = 1e-10

# The columns of a sparse `b` that are dense at one time.
SLAB = 64


class Inertia(NamedTuple):
    """How many eigenvalues have each sign."""

    positive: int
    negative: int
    zero: int


class Factors(Solver):
    """A solver by complete factors, from `factor`."""

    @property
    def inertia(self) -> Inertia | None:
        """`None` unless `A` is Hermitian, is not factored by "lu", and rounding leaves no doubt."""
        counts = self._in_turn(self._solver.inertia, False)
        return None if counts is None else Inertia(*counts)

    def slogdet(self) -> tuple[complex, float]:
        """The sign of the determinant and the logarithm of its modulus, as `numpy.linalg.slogdet` gives them."""
        real, imaginary, logarithm = self._in_turn(self._solver.log_determinant)
        return complex(real, imaginary) if self._system.dtype.kind == "c" else real, logarithm

    def solve_triangle(self, b: ArrayLike, *, lower: bool) -> Array:
        """Solves with the `G` of a positive definite `A = G Gᴴ`, or with `Gᴴ`. `G` is a permuted lower triangle.

        With `lower=False`, white noise becomes a sample whose covariance is the inverse of `A`.
        """
        work = partial(self._solver.solve_triangle, lower)
        return self._in_turn(lambda: self._system.apply(work, b, None, must_hold=True)[0], np.ndim(b) > 1)


def factor(A: Sparse, *, kind: str | None = None, **hints: Unpack[Hints]) -> Factors:
    """The complete factors of `A`. By default their `kind` is the first of "cholesky", "ldlt" and "lu" that serves."""
    if kind not in (None, *(kinds := ("cholesky", "ldlt", "lu"))):
        raise ValueError(f"kind must be one of {kinds}, not {kind!r}")
    if kind is None and (hints.get("comm") is not None or may_be_symmetric(A)):
        for symmetric in kinds[:2]:
            with suppress(ArithmeticError):
                return Factors(A, precond=symmetric, **hints)
    return Factors(A, precond=kind or "lu", **hints)


def spsolve(
    A: Sparse, b: ArrayLike | Sparse, permc_spec: str | None = None, use_umfpack: bool = True
) -> Array | Sparse:
    """`scipy.sparse.linalg.spsolve`, by whichever method reaches the accuracy of a direct solver soonest.

    As there, one column gives a vector, a sparse `b` of several gives a sparse result, and a singular matrix gives
    NaN and a `MatrixRankWarning`. The last two arguments have no effect.
    """
    A, given = as_sparse(A), b if sp.issparse(b) else np.asarray(b)
    if given.ndim not in (1, 2) or given.shape[0] != A.shape[0]:
        raise ValueError(f"A has the shape {A.shape}, and b has {given.shape}")
    dtype, columns = working_type(A.dtype, given.dtype), given.shape[1] if given.ndim == 2 else 1
    is_sparse = sp.issparse(given) and columns > 1
    config = f"accept_floor = true\nexpected_solves = {max(1, columns // SLAB) if is_sparse else 1}"
    try:
        solver = Solver(A, rtol=DIRECT_RTOL, config=config, dtype=working_type(A.dtype, float))
    except ArithmeticError:
        solver = None

    def solved(columns: Array) -> Array:
        try:
            if solver is not None:
                return solver.solve(columns).astype(dtype, copy=False)
        except NotConverged as failure:
            if failure.report.backward_error <= STABLE and "singular" not in (failure.report.cause or ""):
                warnings.warn(f"The matrix is ill-conditioned: {failure}", LinAlgWarning, stacklevel=3)
                return failure.x.astype(dtype, copy=False)
            if failure.report.reason == "max_iterations":
                raise
        warnings.warn("Matrix is exactly singular", MatrixRankWarning, stacklevel=3)
        return np.full(columns.shape, np.nan, dtype)

    if not is_sparse:
        dense = given.toarray() if sp.issparse(given) else given
        return solved(dense.ravel() if columns == 1 else dense)
    by_columns, kind = sp.csc_array(given), sp.csc_matrix if isinstance(A, sp.spmatrix) else sp.csc_array
    slabs = [kind(solved(by_columns[:, at : at + SLAB].toarray("F"))) for at in range(0, columns, SLAB)]
    return kind(sp.hstack(slabs)).asformat("csr" if A.format == "csr" else "csc")
