"""A solve that JAX can differentiate."""

import threading
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental import sparse

from ._solver import Solver
from ._system import Array


class _SetUp:
    """The solver of the matrix that was last seen. A compiled function keeps it from call to call."""

    def __init__(self, shape: tuple[int, ...], keywords: dict[str, Any]) -> None:
        self.shape, self.keywords, self.turn = shape, keywords, threading.Lock()
        self.last: tuple[Array, Array, Solver] | None = None

    def solve(self, trans: Literal["N", "T"], values: Any, places: Any, b: Any) -> Array:
        values, places = np.array(values), np.array(places)
        with self.turn:
            if self.last is None or not all(map(np.array_equal, self.last[:2], (values, places))):
                # JAX pads with places past the end.
                inside = (places < self.shape).all(1)
                matrix = sp.csr_array((values[inside], tuple(places[inside].T)), self.shape)
                self.last = values, places, Solver(matrix, **self.keywords)
            return self.last[2].solve(np.asarray(b), trans=trans)


def solve(A: sparse.BCOO | sparse.BCSR, b: jax.Array, **keywords: Any) -> jax.Array:
    """Solves `A x = b` on the CPU, with the keywords of `biloba.Solver`. It works under `jit` and `vmap`.

    It is differentiable in the values of `A` and in `b`. A gradient takes one transposed solve, on the same set-up.
    """
    entries, dtype = A.to_bcoo() if isinstance(A, sparse.BCSR) else A, jnp.result_type(A.dtype, b, float)
    entries, set_up = entries.astype(dtype), _SetUp(A.shape, keywords)

    def on_host(trans: Literal["N", "T"], _product: object, given: jax.Array) -> Any:
        work, result = partial(set_up.solve, trans), jax.ShapeDtypeStruct(given.shape, dtype)
        return jax.pure_callback(work, result, entries.data, entries.indices, given, vmap_method="sequential")

    plain, transposed = partial(on_host, "N"), partial(on_host, "T")
    return jax.lax.custom_linear_solve(lambda x: entries @ x, jnp.asarray(b, dtype), plain, transposed)
