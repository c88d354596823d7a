"""Solvers and preconditioners."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from . import _core
from ._report import NotConverged, Report
from ._system import Array, Hints, Sparse, System, gathered, on_all_ranks, working_type
from ._threads import MANY_ROWS, Outcome, interruptibly

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Seconds. A solve that is expected to take less is not worth a thread.
BRIEF = 0.02


def method_of(config: str | None, solver: str | None, precond: str | None) -> _core.Method:
    if solver is not None and config is not None:
        raise ValueError("with a config, name the solver in that")
    if solver is not None and solver.lower() in ("lu", "cholesky", "ldlt", "amg", "ilu", "ilut", "ic", "jacobi"):
        raise ValueError(f"{solver} is a preconditioner here: give precond={solver!r}")
    return _core.Method(config, solver or None, precond)


class Preconditioner(LinearOperator):  # type: ignore[misc]
    def __init__(self, system: System, built: _core.Operator) -> None:
        super().__init__(system.dtype, (system.shape[0],) * 2)
        self.system, self.built = system, built

    def _matmat(self, x: ArrayLike) -> Array:
        return self.system.apply(partial(self.built.apply, "N"), x, None)[0]

    def _rmatmat(self, x: ArrayLike) -> Array:
        return self.system.apply(partial(self.built.apply, "H"), x, None)[0]

    _matvec, _rmatvec = _matmat, _rmatmat


class Solver:
    """A method and its preconditioner, set up once for `A`. It takes the keywords of `solve`.

    Printing the solver shows what was chosen and built. Threads may share it, and then take turns. Unpickling
    sets it up anew.
    """

    def __init__(
        self,
        A: Sparse | LinearOperator,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        max_iters: int | None = None,
        solver: str | None = None,
        precond: str | None = None,
        config: str | None = None,
        M: Sparse | LinearOperator | None = None,
        **hints: Unpack[Hints],
    ) -> None:
        with on_all_ranks(comm := hints.get("comm")):
            self._method = method_of(config, solver, precond).stopping(rtol, atol, max_iters)
        if comm is not None and len(set(gathered(comm, M is None))) > 1:
            raise ValueError("only some ranks were given M")
        self._settings: dict[str, Any] = {"rtol": rtol, "atol": atol, "max_iters": max_iters, "M": M}
        self._settings |= {"solver": solver, "precond": precond, "config": config}
        # One of biloba's preconditioners is applied without a call into Python, on its own threads.
        is_ours = (
            isinstance(M, Preconditioner)
            and M.system.comm is comm
            and not (hints.get("threads") or hints.get("device"))
        )
        self._system = system = System(A, hints, M.system.context if M is not None and is_ours else None)
        is_ours = M is not None and is_ours and M.dtype == system.dtype
        inverse = None if M is None else M.built if is_ours else system.operator_of(M, "M")
        # MPI and the user's functions stay on the caller's thread.
        self._may_leave = comm is None and system.shell is None and (M is None or is_ours)
        self._turn, self._seconds_each = threading.RLock(), math.inf
        build = partial(_core.Solver, self._method, system.operator(), inverse)
        self._solver = interruptibly(build, self._may_leave and system.shape[0] >= MANY_ROWS)

    def _in_turn(self, work: Callable[[], Outcome], may_be_long: bool = True) -> Outcome:
        def locked() -> Outcome:
            with self._turn:
                return work()

        return interruptibly(locked, may_be_long and self._may_leave and self._system.shape[0] >= MANY_ROWS)

    @property
    def report(self) -> Report | None:
        """How the last solve ended."""
        ending = self._in_turn(self._solver.ending, False)
        return None if ending is None else Report(*ending)

    @property
    def history(self) -> Array:
        """The method's estimate of the relative residual, after each iteration of the last solve."""
        return np.array(self._in_turn(self._solver.history, False))

    def solve(
        self,
        b: ArrayLike,
        x0: ArrayLike | None = None,
        trans: Literal["N", "T", "H"] = "N",
        *,
        rtol: float | None = None,
        atol: float | None = None,
        max_iters: int | None = None,
        callback: Callable[[Array], object] | None = None,
    ) -> Array:
        """The solution for each column of `b`, starting from `x0` or from zero. Raises `NotConverged`.

        With `trans` as "T" or "H" it solves with the transpose or the adjoint, on the same set-up. The tolerances
        hold for this solve alone. `callback` gets the iterate after each iteration.
        """
        system, solver = self._system, self._solver
        with on_all_ranks(system.comm):
            if trans not in ("N", "T", "H"):
                raise ValueError(f"trans is 'N', 'T' or 'H', not {trans!r}")
            stops_apart = rtol is not None or atol is not None or max_iters is not None
            method = self._method.stopping(rtol, atol, max_iters) if stops_apart else None
        if system.comm is not None and len(set(gathered(system.comm, (trans, stops_apart, callback is None)))) > 1:
            raise ValueError("the ranks were given different keywords")
        watch = None if callback is None else lambda values: callback(system.shaped_like(b, values))

        def run(b: Array, x: Array, columns: int) -> tuple[str, Report] | None:
            def work() -> tuple[str, Report] | None:
                start = time.perf_counter()
                try:
                    if method is not None:
                        solver.stop_as(method)
                    failure = solver.solve((trans, watch, not self._may_leave), b, x, columns)
                finally:
                    if method is not None:
                        solver.stop_as(self._method)
                self._seconds_each = (time.perf_counter() - start) / max(columns, 1)
                return None if failure is None else (failure, Report(*solver.ending()))

            return self._in_turn(work, watch is None and self._seconds_each * columns > BRIEF)

        x, failure = system.apply(run, b, x0, must_hold=True)
        if failure is not None:
            raise NotConverged(failure[0], x, failure[1])
        return x

    def refresh(self, A: Sparse) -> None:
        """Solves with `A` from now on, which has the same stored entries, and gives the preconditioner its values."""
        self._in_turn(lambda: self._solver.refresh(self._system.with_values(A, any_pattern=False)))

    def update(self, A: Sparse) -> str:
        """As `refresh`, but takes any pattern, and does what earlier solves say is cheapest.

        Returns "kept", "refreshed" or "rebuilt".
        """
        return self._in_turn(lambda: self._solver.update(self._system.with_values(A, any_pattern=True)))

    def __str__(self) -> str:
        return self._in_turn(self._solver.view, False)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._system.comm is not None:
            raise TypeError("a solver on MPI ranks cannot be pickled")
        rebuild = partial(type(self), **self._settings, **self._system.hints)
        return rebuild, (self._in_turn(self._system.given, False),)


def solve(
    A: Sparse | LinearOperator,
    b: ArrayLike,
    *,
    x0: ArrayLike | None = None,
    trans: Literal["N", "T", "H"] = "N",
    callback: Callable[[Array], object] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_iters: int | None = None,
    solver: str | None = None,
    precond: str | None = None,
    config: str | None = None,
    M: Sparse | LinearOperator | None = None,
    **hints: Unpack[Hints],
) -> Array:
    """Solves `A x = b` for each column of `b`, by a method that suits the matrix.

    Parameters
    ----------
    A : a square sparse matrix or array, of any format and dtype, or a `LinearOperator`
    b, x0 : the right-hand sides, and where to start
    trans : "T" or "H", to solve with the transpose or the adjoint
    callback : is called with the iterate after each iteration
    rtol, atol, max_iters : it stops at `|b - A x| <= max(rtol |b|, atol)`. The defaults are 1e-8 (in single
        precision 3e-4), 0 and 10000.
    solver, precond : names, such as "cg" and "amg". By default biloba chooses.
    config : a solver's TOML, for nested methods and further settings
    M : an approximate inverse of your own, as scipy's solvers take it
    block_size : the unknowns of a mesh node, which are consecutive rows
    coordinates : a row for each node. With a block size of as many columns, they give the rigid-body modes.
    null_space, near_null_space : a column for each vector, or "constants"
    fields : for each row, the number of its field, from 0
    schur : an approximation of the last field's Schur complement, up to its sign
    gradient : for edge elements, the discrete gradient, edges by nodes. It needs `coordinates`.
    prolongations : a matrix whose columns span a coarse space, or a list of them from the finest to the coarsest
    dtype : what to round to and solve in. By default that is double precision, unless `A` and `b` are both single.
    threads : by default, this process's share of the cores
    device : "cuda" solves on an NVIDIA GPU, for a build with that feature. The arrays stay on the host.
    comm : an mpi4py communicator, for a build with MPI. Each rank gives its own rows of everything, in rank order.

    Raises
    ------
    NotConverged
        Unless the residual, recomputed in double precision, meets the tolerance and `x` is as accurate in any units.
        With no tolerance given, a meaningful `x` at the rounding floor passes too. It holds the best `x`.
    """
    with on_all_ranks(hints.get("comm")):
        b = np.asarray(b)
        if hints.get("dtype") is None and working_type(b.dtype).char in "dD":
            hints["dtype"] = working_type(getattr(A, "dtype", None) or np.asarray(A).dtype, float)
    built = Solver(
        A, rtol=rtol, atol=atol, max_iters=max_iters, solver=solver, precond=precond, config=config, M=M, **hints
    )
    return built.solve(b, x0, trans, callback=callback)


def preconditioner(
    A: Sparse, *, precond: str | None = None, config: str | None = None, **hints: Unpack[Hints]
) -> LinearOperator:
    """An approximate inverse of `A`, as the `M` of scipy's iterative solvers. It takes the keywords of `solve`."""
    with on_all_ranks(hints.get("comm")):
        method = method_of(config, None, precond)
    system = System(A, hints)
    build = partial(_core.Operator.preconditioner, method, system.entries())
    return Preconditioner(system, interruptibly(build, system.comm is None and system.shape[0] >= MANY_ROWS))
