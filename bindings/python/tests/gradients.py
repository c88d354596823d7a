"""The gradients, by each framework's own check. It needs torch and jax, so only a full run names this file."""

import biloba.jax
import biloba.torch
import jax
import numpy as np
import pytest
import torch
from jax.experimental import sparse
from jax.test_util import check_grads

jax.config.update("jax_enable_x64", True)
CASES = pytest.mark.parametrize(("phase", "shape"), [(1.0, (5,)), (1.0, (5, 2)), (1 + 0.5j, (5, 2))])


def system(phase, shape):
    dense = 4 * np.eye(5) - phase * np.eye(5, k=1) + np.eye(5, k=-2)
    return dense, np.argwhere(dense), dense[dense != 0], phase * np.cos(np.arange(np.prod(shape))).reshape(shape)


@CASES
def test_torch(phase, shape):
    dense, places, *inputs = system(phase, shape)
    values, b = (torch.tensor(it, requires_grad=True) for it in inputs)

    def solve(values, b):
        return biloba.torch.solve(torch.sparse_coo_tensor(torch.tensor(places.T), values, (5, 5)), b)

    assert np.allclose(solve(values, b).detach(), np.linalg.solve(dense, inputs[1]))
    assert torch.autograd.gradcheck(solve, (values, b))


@CASES
def test_jax(phase, shape):
    dense, places, values, b = system(phase, shape)

    @jax.jit
    def solve(values, b):
        return biloba.jax.solve(sparse.BCOO((values, places), shape=(5, 5)), b)

    assert np.allclose(jax.vmap(solve, (None, 0))(values, b[None]), np.linalg.solve(dense, b))
    check_grads(solve, (values, b), order=2)
