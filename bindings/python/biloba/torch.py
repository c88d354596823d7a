"""A solve that PyTorch can differentiate."""

from typing import Any

import scipy.sparse as sp
import torch

from ._solver import Solver


class _Solve(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, values: Any, b: Any, places: Any, solver: Solver, is_adjoint: bool) -> Any:
        x = torch.from_numpy(solver.solve(b.numpy(force=True), trans="H" if is_adjoint else "N")).to(b)
        ctx.save_for_backward(values, x)
        ctx.system = places, solver, is_adjoint
        return x

    @staticmethod
    def backward(ctx: Any, weights: Any) -> tuple[Any, ...]:
        (values, x), (places, solver, is_adjoint) = ctx.saved_tensors, ctx.system
        of_b, of_values = _Solve.apply(values, weights, places, solver, not is_adjoint), None
        if ctx.needs_input_grad[0]:
            left, right = (x, of_b) if is_adjoint else (of_b, x)
            terms = -left[places[0]] * right[places[1]].conj()
            of_values = terms if terms.ndim == 1 else terms.sum(1)
        return of_values, of_b, None, None, None


def solve(A: torch.Tensor, b: torch.Tensor, **keywords: Any) -> torch.Tensor:
    """Solves `A x = b` for a sparse tensor of any layout, on the CPU, with the keywords of `biloba.Solver`.

    It is differentiable in the values of `A` and in `b`. A gradient takes one adjoint solve, on the same set-up.
    """
    entries, dtype = A.to_sparse_coo().coalesce(), torch.promote_types(A.dtype, b.dtype)
    places, values = entries.indices(), entries.values().to(dtype)
    matrix = sp.csr_array((values.numpy(force=True), tuple(places.numpy(force=True))), tuple(A.shape))
    return _Solve.apply(values, b.to(dtype), places, Solver(matrix, **keywords), False)
