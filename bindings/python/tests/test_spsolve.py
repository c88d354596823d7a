"""scipy's own tests of `spsolve`, with biloba's in its place."""

import warnings

import biloba
import numpy as np
import pytest
from scipy.sparse.linalg._dsolve.tests import test_linsolve as theirs
from test_biloba import irregular, laplacian

# These test SuperLU's driver and UMFPACK's own options.
OF_THEIR_LIBRARIES = ["test_gssv_badinput", "test_bug_8278"]


@pytest.fixture(autouse=True)
def ours(monkeypatch):
    monkeypatch.setattr(theirs, "spsolve", biloba.spsolve)


class TestLinsolve(theirs.TestLinsolve):
    def test_shape_compatibility(self):
        """scipy skips it without UMFPACK, which ours does not need."""
        super().test_shape_compatibility()


for name in OF_THEIR_LIBRARIES:
    setattr(TestLinsolve, name, None)


def test_it_is_as_accurate_as_a_direct_solver():
    for a in laplacian(150), laplacian(30) @ laplacian(30):
        x = irregular(a.shape[0])
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert np.linalg.norm(biloba.spsolve(a, a @ x) - x) < 1e-10 * np.linalg.norm(x)
