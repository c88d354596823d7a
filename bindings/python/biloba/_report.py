"""How a solve ended."""

from dataclasses import dataclass

from ._system import Array


@dataclass(frozen=True)
class Report:
    """How a solve ended, for the worst column.

    `residual` is |b - A x| / |b|, recomputed in double precision. `backward_error` is the largest residual of a row,
    relative to the size of its terms. `error_estimate` is the relative error of `x` in its worst field, if the
    preconditioner gives one. A direct solve that leaves only rounding in the backward error does not. `cause` is
    what kept it from converging, where that was found out.
    """

    reason: str
    iterations: int
    residual: float
    backward_error: float
    error_estimate: float | None
    cause: str | None = None


class NotConverged(RuntimeError):
    """A solve did not meet its tolerance. `x` is the best that it found, and `report` says why it ended."""

    def __init__(self, message: str, x: Array, report: Report) -> None:
        super().__init__(message, x, report)
        self.x, self.report = x, report

    def __str__(self) -> str:
        return str(self.args[0])
