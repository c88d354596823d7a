"""The installed package, against numpy's dense solver and scipy's products."""

import doctest
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import biloba
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator, cg


def laplacian(edge):
    line = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(edge, edge))
    return sp.csr_array(sp.kronsum(line, line))


def irregular(rows):
    return np.arange(rows) ** 2 % 17 - 8.0


def residual(a, b, x):
    return np.linalg.norm(b - a @ x) / np.linalg.norm(b)


def test_the_docstring_is_true():
    assert doctest.testmod(biloba) == (0, 3)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("dtype", ["int8", "int64", "float32", "float64", "longdouble", "complex64", "complex128"])
def test_every_format_and_dtype(kind, dtype):
    dense = (laplacian(4).toarray() + np.eye(16, k=2) * (1j if "complex" in dtype else 1)).astype(dtype)
    for a in getattr(sp, f"{kind}_array")(dense), getattr(sp, f"{kind}_matrix")(dense):
        x = biloba.solve(a, irregular(16))
        assert x.dtype == (complex if "complex" in dtype else float)
        assert np.allclose(x, np.linalg.solve(dense.astype(x.dtype), irregular(16)), rtol=1e-7)


def test_arrays_as_they_come():
    a, b = laplacian(4), irregular(16)
    expected = np.linalg.solve(a.toarray(), b)
    wide = sp.csr_array((a.data, a.indices.astype(np.int64), a.indptr.astype(np.int64)))
    backwards = sp.csr_array((a.data[::-1], a.indices[::-1], a.indptr[-1] - a.indptr[::-1]))[::-1]
    for matrix in wide, backwards, a.toarray(), a.toarray().tolist():
        assert np.allclose(biloba.solve(matrix, b.tolist()), expected)
    assert np.allclose(biloba.solve(a, np.repeat(b, 2).astype(">f8")[::2]), expected)
    assert np.allclose(biloba.solve(a, np.c_[b, 1j * b, 0 * b]), np.c_[expected, 1j * expected, 0 * b])
    assert biloba.solve(a, b[:, None]).shape == (16, 1)
    assert biloba.solve(a.astype("f"), b.astype("f")).dtype == np.float32
    assert biloba.solve(sp.coo_array((np.int8([100, 100]), ([0, 0], [0, 0]))), [400]) == pytest.approx(2)
    assert biloba.solve(sp.eye(2, dtype=bool), [1, 2]) == pytest.approx([1, 2])


def test_a_solver_is_reused_and_refreshed():
    a, b = laplacian(50), irregular(2500)
    solver = biloba.Solver(a, rtol=1e-10)
    x = solver.solve(b)
    assert "amg" in str(solver) and solver.report.residual == pytest.approx(residual(a, b, x), rel=1e-3)
    guess = x.copy()
    assert np.array_equal(solver.solve(b, guess), x) and solver.report.iterations == 0
    assert solver.update(1.01 * a) == "kept"
    solver.refresh(a + sp.eye(2500))
    assert residual(a + sp.eye(2500), b, solver.solve(b, guess)) <= 1e-10 and np.array_equal(guess, x)
    with pytest.raises(ValueError, match="other entries"):
        solver.refresh(a + sp.eye(2500, k=7))
    solver = biloba.Solver(sp.diags([[1.0, 1.0], [0.0]], [0, 1]))
    solver.refresh(sp.diags([[1.0, 1.0], [2.0]], [0, 1]))
    assert solver.solve([1, 1]) == pytest.approx([-1, 1])


def test_failure_raises_with_the_best_solution():
    a, b = laplacian(30), irregular(900)
    with pytest.raises(biloba.NotConverged, match="^not converged after 5 iterations") as caught:
        biloba.solve(a, b, solver="cg", precond="jacobi", max_iters=5)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.report.reason == "max_iterations"
    assert error.report.residual == pytest.approx(residual(a, b, error.x)) and error.report.residual < 1


def test_the_preconditioner_serves_scipy():
    a, b, steps = laplacian(60), irregular(3600), []
    m = biloba.preconditioner(a)
    x, info = cg(a, 1e-60 * b, M=m, callback=steps.append)
    assert info == 0 and len(steps) < 15 and residual(a, b, 1e60 * x) < 1e-5
    assert np.allclose(m @ np.c_[b, 2j * b], np.c_[m @ b, 2j * (m @ b)], atol=1e-3)
    ones = np.ones(3600)
    assert np.linalg.norm(m @ (0.3 * b + ones) - 0.3 * (m @ b) - m @ ones) < 1e-12 * np.linalg.norm(m @ ones)


def truss(edge):
    """Bars between neighbouring nodes of a long grid, which is held at one end."""
    points = np.array([(i, j) for i in range(16 * edge) for j in range(edge)], float)
    pairs = [(k, k + step) for k in range(len(points)) for step in (1, edge - 1, edge, edge + 1)]
    pairs = np.array([it for it in pairs if it[1] < len(points) and abs(points[it[0]] - points[it[1]]).max() == 1])
    along = points[pairs[:, 1]] - points[pairs[:, 0]]
    columns = (2 * pairs[:, :, None] + [0, 1]).ravel()
    stretch = sp.csr_array((np.c_[-along, along].ravel(), (np.repeat(np.arange(len(pairs)), 4), columns)))
    return stretch.T @ stretch + sp.diags(np.repeat(points[:, 0] == 0, 2) * 1.0), points


def test_rigid_body_modes_help():
    a, points = truss(10)
    x, y = points.T
    modes = np.stack([np.c_[x * 0 + 1, x * 0].ravel(), np.c_[x * 0, x * 0 + 1].ravel(), np.c_[-y, x].ravel()], 1)
    counts = []
    for hints in {}, {"coordinates": points}, {"near_null_space": modes}:
        solver = biloba.Solver(a, solver="cg", precond="amg", block_size=2, rtol=1e-6, **hints)
        assert residual(a, np.ones(len(modes)), solver.solve(np.ones(len(modes)))) <= 1e-6
        counts.append(solver.report.iterations)
    assert 1.5 * max(counts[1:]) < counts[0]


def test_other_hints_arrive():
    a, b = laplacian(50), irregular(2500) - irregular(2500).mean()
    floating = a - sp.diags(a.sum(axis=1))
    x = biloba.solve(floating, b, null_space="constants")
    assert residual(floating, b, x) <= 1e-8 and abs(x.mean()) < 1e-9

    pairs = sp.kron(sp.eye(1250), [[1.0, -1.0]]).tocsr()[:600]
    saddle, fields = sp.bmat([[a, pairs.T], [pairs, None]]), np.repeat([0, 1], [2500, 600])
    solver = biloba.Solver(saddle, precond="field-split", fields=fields, schur=sp.eye(600) / 2)
    assert residual(saddle, irregular(3100), solver.solve(irregular(3100))) <= 1e-8 and "field-split" in str(solver)

    step, same = sp.diags([-1.0, 1.0], [0, 1], shape=(29, 30)), sp.eye(30)
    gradient = sp.vstack([sp.kron(step, same), sp.kron(same, step)])
    curl = sp.hstack([sp.kron(sp.eye(29), step), -sp.kron(step, sp.eye(29))])
    eddy, points = curl.T @ curl + 1e-3 * sp.eye(1740), np.indices((30, 30)).reshape(2, -1).T
    solver = biloba.Solver(eddy, precond="ams", gradient=gradient, coordinates=points)
    assert residual(eddy, irregular(1740), solver.solve(irregular(1740))) <= 1e-8 and solver.report.iterations < 40


def test_nested_grids_give_geometric_multigrid():
    def bilinear(coarse):
        along = sp.diags([0.5, 1.0, 0.5], [0, -1, -2], shape=(2 * coarse + 1, 2 * coarse - 1)).tocsc()[:, ::2]
        return sp.kron(along, along)

    a, b = laplacian(63), irregular(63 * 63)
    solver = biloba.Solver(a, precond="pmg", prolongations=[bilinear(31), bilinear(15)])
    assert residual(a, b, solver.solve(b)) <= 1e-8 and solver.report.iterations < 12
    assert "the given space, of 961 rows" in str(solver) and "the given space, of 225 rows" in str(solver)


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"A": laplacian(2)[:3]}, ValueError, "3 x 4 matrix is not square"),
        ({"A": aslinearoperator(laplacian(2)), "block_size": 2}, TypeError, "needs the entries"),
        ({"solver": "lu"}, ValueError, "precond=.lu."),
        ({"device": "cuda"}, RuntimeError, "cuda"),
        ({"trans": "C"}, ValueError, "trans is"),
        ({"M": sp.eye(3)}, ValueError, "M has the shape"),
        ({"b": np.ones(5)}, ValueError, "where 4 rows are needed"),
        ({"b": [1, np.nan, 1, 1]}, ValueError, "holds NaN"),
        ({"x0": np.ones((4, 2))}, ValueError, "x0 has 2 columns"),
        ({"blocksize": 2}, TypeError, "no keyword 'blocksize'"),
        ({"block_size": 3}, ValueError, "no multiple of the block size"),
        ({"threads": 0}, ValueError, "threads must be at least 1"),
        ({"solver": "cg'\nrtol=1"}, ValueError, "unknown solver"),
        ({"config": "rtoll = 1"}, ValueError, "Did you mean `rtol`"),
        ({"rtol": -1}, ValueError, "rtol must be"),
        ({"fields": [0, 0, -1, 1]}, ValueError, "whole numbers"),
        ({"gradient": sp.eye(4)}, ValueError, "needs the coordinates"),
        ({"prolongations": sp.eye(3, 2)}, ValueError, "needs 4 rows"),
        ({"A": 1e300 * laplacian(2), "dtype": "f"}, OverflowError, "overflows float32"),
        ({"A": sp.eye(4, k=1), "precond": "jacobi"}, ArithmeticError, "zero on the diagonal"),
    ],
)
def test_mistakes_are_named(change, kind, words):
    with pytest.raises(kind, match=words):
        biloba.solve(**{"A": laplacian(2), "b": np.ones(4)} | change)


def test_single_precision_rounds_nothing_unasked():
    with pytest.raises(TypeError, match="b is float64, but the solver is float32"):
        biloba.Solver(laplacian(2).astype("f")).solve(np.ones(4))
    assert biloba.solve(sp.eye(1, dtype="f"), [2**24 + 1]) == 2**24 + 1
    assert biloba.Solver(laplacian(2), dtype="f").solve(np.ones(4)).dtype == np.float32


def test_other_threads_run_and_ctrl_c_stops_it():
    config = "solver = 'ir'\nmax_seconds = 60\nmax_iters = 1000000000\nprecond.type = 'jacobi'"
    solver = biloba.Solver(sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(10**5, 10**5)), config=config)
    # A job in the background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    # The timer can fire only if the solve has let go of the interpreter.
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        solver.solve(np.ones(10**5))
    assert time.monotonic() - start < 50
    assert not solver.solve(np.zeros(10**5)).any()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_solves_refreshes_builds_and_drops():
    a, b = laplacian(250), irregular(250**2)
    solvers = [biloba.Solver(a, threads=2)]
    x = solvers[0].solve(b)

    def work():
        solver = solvers.pop()
        assert np.allclose(solver.solve(b), x)
        solver.refresh(2 * a)
        assert residual(2 * a, b, solver.solve(b)) < 1e-6
        del solver
        assert residual(a, b, biloba.solve(a, b, threads=2)) < 1e-6

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert np.allclose(solvers[0].solve(b), x)


def test_the_rounding_floor_is_a_success_without_a_tolerance():
    n = 100_000
    chain, points = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (n, n)), np.arange(1, n + 1)
    solver = biloba.Solver(chain)
    assert np.allclose(solver.solve(np.ones(n)), points * (n + 1 - points) / 2, rtol=1e-6)
    assert solver.report.reason == "rounding_floor" and solver.report.residual > 1e-8
    assert solver.report.backward_error < 1e-12 and solver.report.error_estimate < 1e-6
    with pytest.raises(biloba.NotConverged):
        biloba.solve(chain, np.ones(n), rtol=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize(
    "limits", [{"OMP_NUM_THREADS": "1,4"}, {"OMP_NUM_THREADS": "4", "RAYON_NUM_THREADS": "1"}], ids=str
)
def test_the_environment_limits_the_threads(limits):
    program = """
import os, time, biloba, numpy as np, scipy.sparse as sp
before = os.listdir("/proc/self/task")
solver = biloba.Solver(sp.diags([-1.0, 3.0, -1.0], [-1, 0, 1], (50_000, 50_000)))
solver.solve(np.ones(50_000))
# The thread that took the place of the main one is still listed for a moment.
time.sleep(0.5)
assert os.listdir("/proc/self/task") == before
"""
    others = {name: value for name, value in os.environ.items() if name != "RAYON_NUM_THREADS"}
    subprocess.run([sys.executable, "-c", program], env=others | limits, check=True)


def test_any_layout_of_b_gives_the_same_x():
    solver, b = biloba.Solver(laplacian(5)), irregular(25)
    assert solver.report is None
    x = solver.solve(b)
    assert np.allclose(x, np.linalg.solve(laplacian(5).toarray(), b)) and solver.report.iterations == 1
    unaligned = np.frombuffer(b"." + b.tobytes(), offset=1)
    for same in np.repeat(b, 2)[::2], b.astype(">f8"), b.astype(int), unaligned, list(b):
        assert np.array_equal(solver.solve(same), x)


@pytest.mark.parametrize("kind", ["definite", "indefinite", "general", "complex"])
def test_factors_tell_the_determinant_and_the_inertia(kind):
    shift = {"definite": 0, "complex": 1j}.get(kind, -1.3)
    a = laplacian(7) + shift * sp.identity(49) + (kind == "general") * sp.eye(49, k=3)
    factors, dense = biloba.factor(a), a.toarray()
    assert np.allclose(factors.slogdet(), tuple(np.linalg.slogdet(dense)), rtol=1e-11)
    assert np.allclose(factors.solve(irregular(49)), np.linalg.solve(dense, irregular(49)))
    negative = (np.linalg.eigvalsh(dense) < 0).sum()
    assert factors.inertia == (None if kind in ("general", "complex") else (49 - negative, negative, 0))


def test_a_triangle_turns_white_noise_into_a_sample():
    factors = biloba.factor(laplacian(5))
    samples = factors.solve_triangle(np.identity(25), lower=False)
    assert np.allclose(samples @ samples.T, np.linalg.inv(laplacian(5).toarray()))
    assert np.allclose(factors.solve_triangle(irregular(25), lower=True), samples.T @ irregular(25))
    with pytest.raises(ValueError, match="kind must be"):
        biloba.factor(laplacian(5), kind="qr")
