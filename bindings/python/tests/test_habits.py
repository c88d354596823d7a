"""What users of scipy's solvers are used to."""

import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import biloba
import numpy as np
import pytest
import scipy.sparse as sp
import threadpoolctl
from scipy.sparse.linalg import LinearOperator, aslinearoperator, bicg, qmr, spilu
from test_biloba import irregular, laplacian, residual


def drifting(edge, phase=1.0):
    return sp.csr_array(laplacian(edge) + phase * (sp.eye(edge**2) - sp.eye(edge**2, k=1)))


@pytest.mark.parametrize("precond", [None, "ilu", "amg"])
def test_transposes_share_a_set_up(precond):
    a, b = drifting(12, 1 + 0.5j), irregular(144)
    solver = biloba.Solver(a, precond=precond)
    for trans, whole in [("T", a.T), ("N", a), ("H", a.conj().T)]:
        seen = []
        x = solver.solve(b, trans=trans, callback=seen.append)
        assert np.allclose(x, np.linalg.solve(whole.toarray(), b), rtol=1e-6) and np.allclose(seen[-1], x)
        assert len(seen) == len(solver.history) == solver.report.iterations


def test_scipy_gets_the_adjoint_of_a_preconditioner():
    a, b = drifting(20), irregular(400)
    inverse, identity = biloba.preconditioner(a, precond="ilu"), aslinearoperator(sp.eye(400))
    for x, info in bicg(a, b, M=inverse, maxiter=60), qmr(a, b, M1=inverse, M2=identity, maxiter=60):
        assert info == 0 and residual(a, b, x) < 1e-3


def test_operators_stand_for_a_and_m():
    a, b = drifting(12), np.c_[irregular(144), 1j * np.ones(144)]
    ours, theirs = biloba.preconditioner(a), LinearOperator(a.shape, spilu(a.tocsc()).solve)
    for given, inverse in [(aslinearoperator(a), None), (aslinearoperator(a), ours), (a, theirs), (a, sp.eye(144))]:
        seen = []
        x = biloba.solve(given, b, M=inverse, callback=seen.append)
        assert residual(a, b, x) < 1e-8 and np.allclose(seen[-1], x)
    assert residual(a.T, b, biloba.solve(aslinearoperator(a), b, trans="T")) < 1e-8


def test_their_exceptions_come_through():
    def fail(_):
        raise KeyError("mine")

    solver = biloba.Solver(laplacian(4))
    with pytest.raises(KeyError, match="mine"):
        solver.solve(np.ones(16), callback=fail)
    with pytest.raises(KeyError, match="mine"):
        biloba.solve(LinearOperator((4, 4), fail, dtype=float), np.ones(4))
    assert residual(laplacian(4), np.ones(16), solver.solve(np.ones(16))) < 1e-8


def test_tolerances_hold_for_one_solve():
    a, b = laplacian(20), irregular(400)
    solver = biloba.Solver(a, precond="jacobi")
    assert 1e-6 < residual(a, b, solver.solve(b, rtol=1e-2)) < 1e-2
    with pytest.raises(biloba.NotConverged) as failure:
        solver.solve(b, rtol=1e-20)
    assert "this precision" in failure.value.report.cause
    assert not solver.solve(b, atol=np.inf).any()
    assert 1e-12 < residual(a, b, solver.solve(b)) < 1e-8


def test_a_solver_pickles_is_shared_and_takes_other_patterns():
    solver, b = biloba.Solver(laplacian(60), rtol=1e-11, block_size=2), irregular(3600)
    solver.update(a := drifting(60) + sp.eye(3600, k=5) / 9)
    assert residual(a, b, pickle.loads(pickle.dumps(solver)).solve(b)) < 1e-11
    with ThreadPoolExecutor(3) as pool:
        assert all(residual(a, b, x) < 1e-11 for x in pool.map(solver.solve, [b] * 6))
    assert pickle.loads(pickle.dumps(biloba.factor(laplacian(3)))).inertia == (9, 0, 0)


def test_threadpoolctl_limits_the_threads():
    def threads():
        return [it["num_threads"] for it in threadpoolctl.threadpool_info() if it["user_api"] == "biloba"]

    def started():
        return {int(task) for task in os.listdir("/proc/self/task")}

    # No other test asks for five, so those threads start at their first work.
    a, b, before = laplacian(200), irregular(40000), threads()
    with threadpoolctl.threadpool_limits(1):
        assert threads() == [1]
        earlier, solver = started(), biloba.Solver(a, threads=5, precond="jacobi")
        solver.solve(b, rtol=1e-3)
        assert len(started() - earlier) < 4
    assert threads() == before
    solver.solve(b, rtol=1e-3)
    assert len(started() - earlier) >= 4


def test_ctrl_c_ends_a_factorisation():
    cube = sp.kronsum(laplacian(48), sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(48, 48)), "csr")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        biloba.factor(cube, kind="lu")
    workers = [it for it in threading.enumerate() if it.name == "biloba"]
    assert workers, "the exception waited for the work"
    workers[0].join()


@pytest.mark.parametrize("phase", [1.0, 1j])
def test_a_batch_tells_its_failures_apart(phase):
    a = drifting(4, phase)
    values, b = a.data * np.random.default_rng(0).uniform(0.9, 1.1, (21, a.nnz)), irregular(21 * 16).reshape(21, 16)
    dense = np.array([sp.csr_array((it, a.indices, a.indptr)).toarray() for it in values])
    batch, expected = biloba.Batch(a), np.linalg.solve(dense, b[..., None])[..., 0]
    assert np.allclose(batch.solve(values, b), expected)
    values[7] = 0
    with pytest.raises(biloba.NotConverged, match="1 of 21") as failure:
        batch.solve(values, b)
    assert np.allclose(failure.value.x[8:], expected[8:])
    assert [at for at, it in enumerate(batch.reports) if it.reason != "converged"] == [7]
