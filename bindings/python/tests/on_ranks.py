"""A build with MPI, under mpiexec. The last of several ranks has no rows."""

import biloba
import numpy as np
import pytest
import scipy.sparse as sp
from mpi4py import MPI

comm = MPI.COMM_WORLD
line = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(50, 50))
a, b = sp.csr_array(sp.kronsum(line, line)), np.arange(2500) % 7 - 3.0
own = [*np.array_split(np.arange(2500), max(comm.size - 1, 1)), np.arange(0)][comm.rank]

solver = biloba.Solver(a[own], comm=comm, threads=1)
for factor in 1, 3:
    solver.refresh(factor * a[own])
    x = np.concatenate(comm.allgather(solver.solve(b[own] * (1j if comm.rank == 0 else 1))))
    whole = np.concatenate(comm.allgather(b[own] * (1j if comm.rank == 0 else 1)))
    assert np.linalg.norm(whole - factor * a @ x) <= 1e-8 * np.linalg.norm(whole)
with pytest.raises(ValueError, match="rows are needed"):
    solver.solve(b[own] if comm.rank else b[own][1:])
with pytest.raises(biloba.NotConverged):
    biloba.solve(a[own], b[own], comm=comm, threads=1, precond="jacobi", max_iters=1)
assert np.allclose(biloba.solve(2 * sp.eye(3), np.ones(3), comm=MPI.COMM_SELF), 0.5)
