"""Sparse linear solvers for scipy matrices.

>>> import biloba, numpy as np, scipy.sparse as sp
>>> A = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(3, 3))
>>> biloba.solve(A, np.ones(3)).round(6)
array([1.5, 2. , 1.5])
"""

from . import _core
from ._batch import Batch
from ._direct import Factors, Inertia, factor, spsolve
from ._report import NotConverged, Report
from ._solver import Solver, preconditioner, solve

__all__ = [
    "Batch",
    "Factors",
    "Inertia",
    "NotConverged",
    "Report",
    "Solver",
    "factor",
    "preconditioner",
    "solve",
    "spsolve",
]
__version__ = _core.VERSION
