"""Many small systems on one pattern."""

import threading

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from . import _core
from ._report import NotConverged, Report
from ._solver import method_of
from ._system import Array, Sparse, converted, csr_of, working_type


class Batch:
    """Solves many independent systems with the pattern of `A`, in double precision. It suits 10 to 2000 rows.

    `A` is a typical one in CSR form, and its values choose the pivots. A system that those do not suit gets its own.
    """

    def __init__(
        self, A: Sparse, *, rtol: float | None = None, atol: float | None = None, threads: int | None = None
    ) -> None:
        if not sp.issparse(A) or A.format != "csr":
            raise TypeError("a batch takes a CSR matrix, since its values go in the order of A.data")
        if A.shape[0] != A.shape[1]:
            raise ValueError(f"a {A.shape[0]} x {A.shape[1]} matrix is not square")
        self._dtype, self._sizes, self._turn = working_type(A.dtype, float), (A.nnz, A.shape[0]), threading.Lock()
        method, context = method_of(None, None, None).stopping(rtol, atol, None), _core.Context(threads, None, "cpu")
        self._batch = _core.Batch(method, context, self._dtype.kind == "c", *csr_of(A, self._dtype, "A"))

    def solve(self, values: ArrayLike, b: ArrayLike) -> Array:
        """Each row of `values` is the `A.data` of one system, and the same row of `b` is its right-hand side.

        If any fails it raises `NotConverged`, whose `x` holds the others all the same. `reports` tells them apart.
        """
        values, b = (converted(np.transpose(it), self._dtype, name).T for it, name in [(values, "values"), (b, "b")])
        if b.ndim != 2 or (values.shape, b.shape) != tuple((len(b), size) for size in self._sizes):
            raise ValueError(f"values and b need {self._sizes} columns, but have the shapes {values.shape}, {b.shape}")
        x = np.empty_like(b)
        with self._turn:
            if (failure := self._batch.solve([values.ravel(), b.ravel(), x.ravel()])) is not None:
                endings = (it for it in self._batch.endings() if it[0] not in ("converged", "rounding_floor"))
                raise NotConverged(failure, x, Report(*next(endings)))
        return x

    @property
    def reports(self) -> list[Report]:
        """How each system of the last solve ended."""
        with self._turn:
            return [Report(*ending) for ending in self._batch.endings()]
