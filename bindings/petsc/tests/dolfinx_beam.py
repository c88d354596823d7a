"""A clamped beam in DOLFINx, solved through the plug-in and by PETSc's direct solver. Run it with -dll_append."""

import sys

import petsc4py

petsc4py.init(sys.argv)
import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem
from mpi4py import MPI
from petsc4py import PETSc

beam = mesh.create_box(MPI.COMM_WORLD, [[0, 0, 0], [3, 1, 1]], [24, 8, 8])
space = fem.functionspace(beam, ("Lagrange", 1, (3,)))
u, v = ufl.TrialFunction(space), ufl.TestFunction(space)
stress = 2 * ufl.sym(ufl.grad(u)) + 1.5 * ufl.div(u) * ufl.Identity(3)
stiffness, weight = ufl.inner(stress, ufl.grad(v)) * ufl.dx, -v[2] * ufl.dx
clamp = fem.dirichletbc(np.zeros(3), fem.locate_dofs_geometrical(space, lambda x: np.isclose(x[0], 0)), space)

plugin = {"ksp_type": "biloba", "ksp_rtol": 1e-10}
direct = {"ksp_type": "preonly", "pc_type": "lu", "pc_factor_mat_solver_type": "mumps"}
problem = LinearProblem(stiffness, weight, bcs=[clamp], petsc_options_prefix="beam_", petsc_options=plugin)
reference = LinearProblem(stiffness, weight, bcs=[clamp], petsc_options_prefix="direct_", petsc_options=direct)
found, expected = problem.solve().x.petsc_vec, reference.solve().x.petsc_vec
error = (found - expected).norm() / expected.norm()
PETSc.Sys.Print(f"{problem.solver.getType()}: {problem.solver.getIterationNumber()} iterations, error {error:.1e}")
assert problem.solver.getType() == "biloba" and problem.solver.getConvergedReason() > 0 and error < 1e-7
