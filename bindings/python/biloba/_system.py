"""Brings scipy's matrices and numpy's arrays into the forms that the compiled module takes."""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, TypeAlias, TypedDict, TypeGuard, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from . import _core

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = Any
Outcome = TypeVar("Outcome")


class Hints(TypedDict, total=False):
    """The keywords that say what a matrix is, and where it is solved. `solve` describes them."""

    block_size: int | None
    coordinates: ArrayLike | None
    null_space: ArrayLike | Literal["constants"] | None
    near_null_space: ArrayLike | None
    fields: ArrayLike | None
    schur: Sparse | None
    gradient: Sparse | None
    prolongations: Sparse | list[Sparse] | None
    dtype: DTypeLike | None
    threads: int | None
    device: Literal["cpu", "cuda"] | None
    comm: Any


def gathered(comm: Any, value: Any) -> list[Any]:
    return [value] if comm is None else comm.allgather(value)


def on_all_ranks(comm: Any) -> AbstractContextManager[None]:
    """Raises on every rank what the block raises on any, so that none is left waiting."""
    return nullcontext() if comm is None else sharing_errors(comm)


@contextmanager
def sharing_errors(comm: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        gathered(comm, error)
        raise
    for other in filter(None, gathered(comm, None)):
        raise other


@functools.cache
def working_type(*dtypes: DTypeLike) -> np.dtype[Any]:
    """Single precision if all of them are at most that, and otherwise double."""
    common = np.result_type(*dtypes)
    if common.kind not in "biufc":
        raise TypeError(f"biloba solves with numbers, not with {common}")
    return np.dtype({"e": "f", "f": "f", "F": "F"}.get(common.char, "D" if common.kind == "c" else "d"))


def as_sparse(a: Sparse) -> Sparse:
    is_sparse = sp.issparse(a)
    if not is_sparse and not isinstance(a, np.ndarray | list):
        raise TypeError(f"biloba needs the entries of a matrix, and cannot use {type(a).__name__}")
    if np.ndim(a) != 2:
        raise ValueError(f"a matrix has two dimensions, not {np.ndim(a)}")
    return a if is_sparse else sp.csr_array(np.asarray(a, working_type(np.asarray(a).dtype)))


def may_be_symmetric(a: Sparse) -> bool:
    """Whether the moduli of its entries mirror each other. Asking the solver would take an ordering."""
    sizes = abs(sp.csr_array(as_sparse(a), dtype=working_type(as_sparse(a).dtype)))
    weights = 2 + np.cos(np.arange(sizes.shape[0]))
    return sizes.shape[0] == sizes.shape[1] and np.allclose(sizes @ weights, weights @ sizes, rtol=1e-4, atol=0)


def is_ready(values: Any, dtype: DTypeLike) -> TypeGuard[Array]:
    """Whether the compiled module can read it as it is."""
    if type(values) is not np.ndarray or values.dtype != dtype:
        return False
    flags = values.flags
    return flags.f_contiguous and flags.aligned


def converted(values: ArrayLike, dtype: DTypeLike, what: str) -> Array:
    if is_ready(values, dtype):
        return values
    if np.iscomplexobj(values) and np.dtype(dtype).kind != "c":
        raise TypeError(f"{what} is complex, where {np.dtype(dtype)} is needed")
    try:
        with np.errstate(over="raise"):
            return np.require(values, dtype, ["F", "A", "E"])
    except FloatingPointError:
        raise OverflowError(f"{what} has a value that overflows {np.dtype(dtype)}") from None


def csr_of(a: Sparse, dtype: DTypeLike, what: str) -> tuple[tuple[Array, Array], Array]:
    """Its own arrays, if it is CSR of this type."""
    if a.format == "dia":
        # Its stored zeros stay, so that the pattern does not follow the values.
        column = np.broadcast_to(np.arange(a.data.shape[1]), a.data.shape)
        row = column - a.offsets[:, None]
        inside = (row >= 0) & (row < a.shape[0]) & (column < a.shape[1])
        a = sp.coo_array((converted(a.data[inside], dtype, what), (row[inside], column[inside])), a.shape)
    if a.format != "csr":
        # scipy sums repeated entries in their own type, which may be too narrow.
        a = a.tocoo()
        a = sp.csr_array((converted(a.data, dtype, what), (a.row, a.col)), a.shape)
    index, entries = np.promote_types(np.int32, np.result_type(a.indptr, a.indices)), a.indptr[-1]
    offsets, columns = (converted(it, index, what) for it in (a.indptr, a.indices[:entries]))
    return (offsets, columns), converted(a.data[:entries], dtype, what)


def columns_of(values: ArrayLike, rows: int, dtype: DTypeLike, what: str) -> Array:
    array = converted(values, dtype, what)
    if array.ndim not in (1, 2) or len(array) != rows:
        raise ValueError(f"{what} has the shape {array.shape}, where {rows} rows are needed")
    return array if array.ndim == 2 else array[:, None]


def flat(columns: Array) -> Array:
    return columns.ravel("F")


class System:
    """A matrix or an operator, with its hints. With a communicator, each rank gives its own rows, in rank order."""

    def __init__(self, a: Sparse, hints: Hints, context: _core.Context | None = None) -> None:
        self.comm, self.may_round = hints.get("comm"), hints.get("dtype") is not None
        with on_all_ranks(self.comm):
            for name in hints.keys() - Hints.__annotations__.keys():
                raise TypeError(f"biloba has no keyword {name!r}")
            self.hints, self.shell = hints, a if isinstance(a, LinearOperator) else None
            a, asked = as_sparse(a) if self.shell is None else a, hints.get("dtype")
            dtype = working_type(a.dtype if asked is None else np.result_type(asked))
            counts = {name: operator.index(hints.get(name) or 0) for name in ("threads", "block_size")}  # type: ignore[arg-type]
            for name in (name for name, count in counts.items() if count < 1 and hints.get(name) is not None):
                raise ValueError(f"{name} must be at least 1, not {counts[name]}")
        given = {name for name, hint in hints.items() if hint is not None}
        shapes, dtypes, keywords = zip(
            *gathered(self.comm, (a.shape, dtype, (given - {"threads", "dtype"}, counts["block_size"])))
        )
        self.shape, self.dtype = a.shape, working_type(*dtypes)
        if {width for _, width in shapes} != {height := sum(height for height, _ in shapes)}:
            raise ValueError(f"a {height} x {max(width for _, width in shapes)} matrix is not square")
        if any(other != keywords[0] for other in keywords):
            raise ValueError("the ranks were given different keywords or block sizes")

        handle = None if self.comm is None else self.comm.py2f()
        self.context = context or _core.Context(counts["threads"] or None, handle, hints.get("device") or "cpu")
        if self.shell is None:
            self.take(a)
        for name in () if self.shell is None else given - {"null_space", "dtype", "threads", "device", "comm"}:
            raise TypeError(f"{name} needs the entries of a matrix")

    def take(self, a: Sparse) -> None:
        self.matrix = self.matrix_of(a, self.dtype, "A").with_block_size(self.hints.get("block_size") or 1)
        self.give(self.hints)

    def entries(self) -> _core.Matrix:
        if self.shell is not None:
            raise TypeError("biloba needs the entries of a matrix for that, and a LinearOperator has none")
        return self.matrix

    def given(self) -> Sparse:
        """What it now stands for."""
        return sp.csr_array(tuple(self.matrix.arrays()), self.shape) if self.shell is None else self.shell

    def operator(self) -> _core.Operator:
        if self.shell is None:
            return _core.Operator.of(self.matrix)
        operator, vectors = self.operator_of(self.shell, "A"), self.hints.get("null_space")
        return operator if vectors is None else operator.with_null_space(*self.basis(vectors, "null_space"))

    def operator_of(self, given: Sparse | LinearOperator, what: str) -> _core.Operator:
        rows, dtype = self.shape[0], self.dtype
        with on_all_ranks(self.comm):
            if self.comm is not None and what == "A":
                raise TypeError("on MPI ranks, A must be a matrix")
            if (linear := aslinearoperator(given)).shape != (rows, rows):
                raise ValueError(f"{what} has the shape {linear.shape}, where {(rows, rows)} is needed")

        def product(by: LinearOperator, x: Array, columns: int) -> Array:
            image = by @ (x if columns == 1 else x.reshape(columns, rows).T)
            return flat(columns_of(image, rows, dtype, f"the product with {what}"))

        products = [functools.partial(product, by) for by in (linear, linear.H)]
        return _core.Operator(self.context, dtype.char, rows, products)

    def basis(self, vectors: ArrayLike | str, name: str) -> tuple[Array, int]:
        with on_all_ranks(self.comm):
            if isinstance(vectors, str) and vectors != "constants":
                raise ValueError(f"{name} is an array or 'constants', not {vectors!r}")
            rows = self.shape[0]
            columns = columns_of(np.ones(rows) if isinstance(vectors, str) else vectors, rows, self.dtype, name)
        return flat(columns), columns.shape[1]

    def matrix_of(self, a: Sparse, dtype: DTypeLike, what: str, columns: int | None = None) -> _core.Matrix:
        with on_all_ranks(self.comm):
            a = as_sparse(a)
            arrays, shape = csr_of(a, dtype, what), (a.shape[0], a.shape[0] if columns is None else columns)
        return _core.Matrix(self.context, np.dtype(dtype).char, shape, *arrays)

    def give(self, hints: Hints) -> None:
        rows, points, gradient = self.shape[0], hints.get("coordinates"), hints.get("gradient")
        if gradient is not None and points is None:
            raise ValueError("a gradient needs the coordinates of its nodes")
        if points is not None:
            with on_all_ranks(self.comm):
                points = columns_of(points, len(np.atleast_1d(points)), float, "coordinates")
            edges = None if gradient is None else self.matrix_of(gradient, float, "gradient", len(points))
            self.matrix = self.matrix.with_coordinates(flat(points), points.shape, edges)
        for name, vectors in [
            ("null_space", hints.get("null_space")),
            ("near_null_space", hints.get("near_null_space")),
        ]:
            if vectors is not None:
                self.matrix = self.matrix.with_null_space(*self.basis(vectors, name), name != "null_space")
        if (fields := hints.get("fields")) is not None:
            with on_all_ranks(self.comm):
                numbers = flat(columns_of(fields, rows, float, "fields"))
                if not np.all((numbers >= 0) & (numbers == np.round(numbers))):
                    raise ValueError("fields are whole numbers from 0")
            self.matrix = self.matrix.with_fields(numbers.astype(np.uintp))
        if (schur := hints.get("schur")) is not None:
            self.matrix = self.matrix.with_schur(self.matrix_of(schur, self.dtype, "schur"))
        if (given := hints.get("prolongations")) is not None:
            self.give_prolongations(given if isinstance(given, (list, tuple)) else [given])

    def give_prolongations(self, matrices: Sparse) -> None:
        with on_all_ranks(self.comm):
            matrices = [as_sparse(matrix) for matrix in matrices]
        widths = gathered(self.comm, [matrix.shape[1] for matrix in matrices])
        if any(other != widths[0] for other in widths):
            raise ValueError("the ranks were given prolongations of different numbers or widths")
        rank = 0 if self.comm is None else self.comm.rank
        for matrix, width in zip(matrices, widths[0]):
            share = len(range(rank, width, len(widths)))
            self.matrix = self.matrix.with_prolongation(self.matrix_of(matrix, float, "a prolongation", share))

    def with_values(self, a: Sparse, any_pattern: bool) -> _core.Matrix:
        with on_all_ranks(self.comm):
            a = as_sparse(a)
            if a.shape != self.shape:
                raise ValueError(f"A has the shape {a.shape}, where {self.shape} is needed")
            self.expect_to_hold(a.dtype, "A")
            arrays = csr_of(a, self.dtype, "A")
        try:
            self.matrix = self.entries().with_values(*arrays)
        except ValueError:
            if not any_pattern:
                raise
            self.take(a)
        return self.matrix

    def shaped_like(self, b: ArrayLike, values: Array) -> Array:
        """The columns that `apply` gives its work, in the form of `b`."""
        if values.size > np.size(b):
            values = [1, 1j] @ values.reshape(2, -1)
        return values.reshape(np.shape(b), order="F")

    def expect_to_hold(self, dtype: np.dtype[Any], what: str) -> None:
        """Rounding it unasked would solve another system than the one given."""
        if not self.may_round and working_type(dtype).char in "dD" and self.dtype.char in "fF":
            raise TypeError(
                f"{what} is {dtype}, but the solver is {self.dtype}: convert it, or give the solver a dtype"
            )

    def apply(
        self,
        work: Callable[[Array, Array, int], Outcome],
        b: ArrayLike,
        start: ArrayLike | None,
        must_hold: bool = False,
    ) -> tuple[Array, Outcome]:
        """What `work` makes of `start`, or of zeros, and what it returns.

        For a real matrix, imaginary parts are further columns. With `must_hold`, `b` is not rounded unasked.
        """
        if start is None and self.comm is None and is_ready(b, self.dtype) and b.shape == self.shape[:1]:
            # The checks and conversions below take longer than a small solve.
            x = np.zeros(b.shape, self.dtype)
            return x, work(b, x, 1)
        with on_all_ranks(self.comm):
            b, start = np.asarray(b), None if start is None else np.asarray(start)
            if must_hold:
                self.expect_to_hold(b.dtype, "b")
        kinds = gathered(self.comm, (b.shape[1:], np.iscomplexobj(b) or np.iscomplexobj(start)))
        dtype = working_type(self.dtype, "F") if any(is_complex for _, is_complex in kinds) else self.dtype
        with on_all_ranks(self.comm):
            if any(shape != b.shape[1:] for shape, _ in kinds):
                raise ValueError("the ranks gave different numbers of right-hand sides")
            given = columns_of(b, self.shape[0], dtype, "b")
            x = np.zeros_like(given) if start is None else columns_of(start, len(given), dtype, "x0").copy("F")
            if x.shape != given.shape:
                raise ValueError(f"x0 has {x.shape[1]} columns, but b has {given.shape[1]}")
        if dtype == self.dtype:
            outcome = work(flat(given), flat(x), x.shape[1])
        else:
            given, parts = (np.asfortranarray(np.hstack([it.real, it.imag])) for it in (given, x))
            outcome = work(flat(given), flat(parts), parts.shape[1])
            x.real, x.imag = np.hsplit(parts, 2)
        return x.reshape(b.shape), outcome
