#!/usr/bin/env python3
"""Write the corpus that `auto` is scored on: 63 families of systems, each at two sizes and in two sets of units.

    families.py DIR [NAME ...]

The files are those of applications.py, named FAMILY-SIZE-UNITS. In the other units each field is scaled by its
own power of ten, and a system of one field is scaled to a constant diagonal. The last third is set aside:
nothing is tuned on it.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import skfem as fem
from applications import System, constrained, derivatives, local_order, renumbered, symmetric, write
from scipy.ndimage import gaussian_filter
from scipy.spatial import Delaunay, KDTree
from skfem.helpers import curl, dd, ddot, dot
from skfem.models import laplace, mass
from skfem.models.elasticity import linear_elasticity

SIZES = {"small": 8_000, "large": 80_000}  # rows, roughly


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape)


def loaded(a: sp.spmatrix, coordinates: np.ndarray | None = None, fields: np.ndarray | None = None) -> System:
    return System(sp.csr_matrix(a), 1 + noise(a.shape[0]), coordinates, fields)


def side(rows: float, dim: int) -> int:
    return round(rows ** (1 / dim))


def along(operator: sp.spmatrix, axis: int, shape: tuple[int, ...]) -> sp.csr_matrix:
    return sp.csr_matrix(reduce(sp.kron, [operator if at == axis else sp.identity(n) for at, n in enumerate(shape)]))


def jumps(*shape: int) -> list[sp.csr_matrix]:
    """For each axis of a grid, the differences across its faces. Values beyond it are zero."""
    return [along(sp.diags([1.0, -1.0], [0, -1], (n + 1, n)), axis, shape) for axis, n in enumerate(shape)]


def diffusion(*shape: int, k: np.ndarray | None = None) -> sp.csr_matrix:
    """With a conductivity `k` in each cell."""
    resistance = np.ones(np.prod(shape)) if k is None else 1 / k.ravel()
    return sum(d.T @ sp.diags(2 / (abs(d) @ resistance)) @ d for d in jumps(*shape))


def upwind(*shape: int) -> list[sp.csr_matrix]:
    return [along(sp.diags([1.0, -1.0], [0, -1], (n, n)), axis, shape) for axis, n in enumerate(shape)]


def smooth_field(*shape: int) -> np.ndarray:
    field = gaussian_filter(noise(*shape), 2.5)
    return (field / field.std()).ravel()


def graph(i: np.ndarray, j: np.ndarray, n: int) -> sp.csr_matrix:
    """The incidence matrix of these edges."""
    return sp.csr_matrix((np.repeat([1.0, -1.0], len(i)), (np.tile(np.arange(len(i)), 2), np.r_[i, j])), (len(i), n))


def network(n: int, extra: float) -> sp.csr_matrix:
    """A tree of short branches, with a share of `extra` ones that close loops."""
    rng = np.random.default_rng(n)
    i = np.r_[1:n, rng.integers(1, n, round(extra * n))]
    return graph(i, np.maximum(i - rng.geometric(0.02, len(i)), 0), n)


def by_node(blocks: list[list[sp.spmatrix | None]]) -> System:
    """Several unknowns at each node, with no hint of that."""
    a = sp.bmat(blocks, "csr")
    return renumbered(loaded(a), np.arange(a.shape[0]).reshape(len(blocks), -1).T.ravel())


def by_field(blocks: list[list[sp.spmatrix | None]]) -> System:
    heights = [next(block for block in row if block is not None).shape[0] for row in blocks]
    return loaded(sp.bmat(blocks), fields=np.repeat(np.arange(len(blocks)), heights))


def box(kind: type[fem.Mesh], nodes: float, *lengths: float) -> fem.Mesh:
    """With the inner nodes moved off the grid."""
    h = (np.prod(lengths) / nodes) ** (1 / len(lengths))
    mesh = kind.init_tensor(*(np.linspace(0, length, max(round(length / h), 2)) for length in lengths))
    moved, inner = mesh.p.copy(), mesh.interior_nodes()
    moved[:, inner] += 0.15 * h * np.tanh(noise(len(lengths), len(inner)))
    return kind(moved, mesh.t)


def held(a: sp.spmatrix, basis: fem.Basis) -> System:
    """Fixed at x = 0."""
    return constrained(symmetric(a), 1 + noise(basis.N), basis.get_dofs(lambda at: at[0] < 1e-9).all())


def local(system: System) -> System:
    return renumbered(system, local_order(system.a))


def heat(mesh: fem.Mesh, element: fem.Element) -> System:
    basis = fem.Basis(mesh, element)
    return local(held(laplace.assemble(basis), basis))


def solid(mesh: fem.Mesh, element: fem.Element) -> System:
    basis = fem.Basis(mesh, fem.ElementVector(element), intorder=2)
    return held(linear_elasticity(1.5, 1.0).assemble(basis), basis)


def potential(rows: int) -> System:
    return loaded(diffusion(side(rows, 2), side(rows, 2)))


def hexahedra(rows: int) -> System:
    basis = fem.Basis(box(fem.MeshHex, rows / 2, 2, 1, 1), fem.ElementHex1(), intorder=2)
    return held(laplace.assemble(basis), basis)


def nonconforming(rows: int) -> System:
    return heat(box(fem.MeshTet, rows / 11, 1, 1, 1), fem.ElementTetCR())


def thin_plate_spline(rows: int) -> System:
    k = diffusion(side(rows, 2), side(rows, 2))
    return loaded(k @ k + sp.diags(1.0 * (noise(k.shape[0]) > 2.8)))


def cubic_triangles(rows: int) -> System:
    return heat(box(fem.MeshTri, rows / 9, 2, 1), fem.ElementTriP3())


def morley_plate(rows: int) -> System:
    basis = fem.Basis(box(fem.MeshTri, rows / 4, 1, 1), fem.ElementTriMorley())
    a = fem.BilinearForm(lambda u, v, _: ddot(dd(u), dd(v))).assemble(basis)
    return local(held(a + 1e4 * mass.assemble(basis), basis))


def plane_strain(rows: int) -> System:
    mesh = box(fem.MeshQuad, rows / 2, 4, 1)
    return replace(solid(mesh, fem.ElementQuad1()), coordinates=mesh.p.T)


def unhinted_solid(rows: int) -> System:
    return solid(box(fem.MeshTet, rows / 4, 2, 1, 1), fem.ElementTetP1())


def acoustics(rows: int) -> System:
    k = diffusion(side(rows, 2), side(rows, 2))
    return loaded(k - 0.1 * sp.identity(k.shape[0]))


def anderson(rows: int) -> System:
    k = diffusion(*[side(rows / 2, 3)] * 3)
    return loaded(k + sp.diags(8 * np.tanh(noise(k.shape[0])) - 6))


def option_pricing(rows: int) -> System:
    n = side(rows, 2)
    (s, v), (ds, dv) = np.indices((n, n)).reshape(2, -1) + 1.0, upwind(n, n)
    terms = [(s * s * v / n, ds.T @ ds), (v * n, dv.T @ dv), (0.1 * s * v, (ds - ds.T) @ (dv - dv.T)), (s, ds)]
    return loaded(sp.identity(n * n) + 0.01 * sum(sp.diags(factor) @ term for factor, term in terms))


def radiation(rows: int) -> System:
    """Four directions, which scatter into each other."""
    n = side(rows / 4, 2)
    (dx, dy), unit = upwind(n, n), sp.identity(n * n)
    streams = [a + b for a in (dx, dx.T) for b in (dy, dy.T)]
    return by_node([[(i == j) * (streams[i] + 0.2 * unit) - 0.045 * unit for j in range(4)] for i in range(4)])


def central_convection(rows: int) -> System:
    shape = [side(rows, 3)] * 3
    return loaded(diffusion(*shape) + sum(speed * (d - d.T) for speed, d in zip([3, 1.5, 0.5], upwind(*shape))))


def combustion(rows: int) -> System:
    n = side(rows / 5, 2)
    k, rate = diffusion(n, n), sp.diags(np.exp(2 * smooth_field(n, n)))
    exchange = np.eye(5) - np.roll(np.eye(5), 1, axis=0)
    return by_node([[exchange[i, j] * rate + (i == j) * (1 + i) * k for j in range(5)] for i in range(5)])


def cahn_hilliard(rows: int) -> System:
    basis = fem.Basis(box(fem.MeshTri, rows / 2, 1, 1), fem.ElementTriP1())
    m, k = mass.assemble(basis), laplace.assemble(basis)
    return by_field([[m, 1e-4 * k], [m - 1e-3 * k, m]])


def queues(rows: int) -> System:
    """The time until a line of three overflows."""
    first, second, third = (sp.identity(d.shape[0]) - d for d in upwind(*[side(rows, 3)] * 3))
    moves = first.T + 1.1 * first @ second.T + 1.1 * second @ third.T + 1.1 * third
    return loaded(sp.diags(np.ravel(moves.sum(axis=1)) + 1e-3) - moves)


def pagerank(rows: int) -> System:
    targets = (rows * np.random.default_rng(1).random(8 * rows) ** 3).astype(int)
    links = sp.csr_matrix((np.full(8 * rows, 1 / 8), (targets, np.arange(8 * rows) // 8)), (rows, rows))
    return loaded(sp.identity(rows) - 0.85 * links)


def matern_field(rows: int) -> System:
    k = diffusion(*[side(rows / 2, 3)] * 3)
    root = k + 0.05 * sp.identity(k.shape[0])
    return loaded(root @ root)


def denoising(rows: int) -> System:
    n = side(rows, 2)
    image = np.round(smooth_field(n, n)) + 0.01 * noise(n * n)
    return loaded(sp.identity(n * n) + sum(d.T @ sp.diags(5 / (abs(d @ image) + 1e-3)) @ d for d in jumps(n, n)))


def label_spreading(rows: int) -> System:
    points = noise(rows, 6)
    near = KDTree(points).query(points, 7)[1]
    edges = graph(np.repeat(near[:, 0], 6), near[:, 1:].ravel(), rows)
    return loaded(edges.T @ edges + sp.diags(1.0 * (points[:, 0] > 2.5)))


def truss(rows: int) -> System:
    points = np.random.default_rng(2).random((rows // 5, 3))
    points = points[np.lexsort(np.round(12 * points).T)]
    starts, others = Delaunay(points).vertex_neighbor_vertices
    bars = graph(np.repeat(np.arange(len(points)), np.diff(starts)), others, len(points))
    directions = bars @ points / np.linalg.norm(bars @ points, axis=1)[:, None]
    stretch: sp.spmatrix = sum(sp.diags(directions[:, i]) @ sp.kron(bars, np.eye(3)[[i]]) for i in range(3))
    return loaded(stretch.T @ stretch + sp.diags(np.repeat(1.0 * (points[:, 0] < 0.05), 3)), points)


def water_mains(rows: int) -> System:
    pipes = network(rows, 0.15)
    return loaded(pipes.T @ sp.diags(np.exp(2 * noise(pipes.shape[0]))) @ pipes + sp.diags(1.0 * (noise(rows) > 3)))


def power_flow(rows: int) -> System:
    lines = network(rows // 2, 0.3)
    b, g = (lines.T @ sp.diags(scale * np.exp(noise(lines.shape[0]))) @ lines for scale in (10, 3))
    b += sp.diags(1.0 * (noise(rows // 2) > 2))
    return loaded(sp.bmat([[b, g], [g, -1.1 * b]]))


def linear_programme(rows: int) -> System:
    """The normal equations of a late interior-point step for a flow on a grid."""
    return loaded(sum(d.T @ sp.diags(10 ** (1.5 * noise(d.shape[0]))) @ d for d in jumps(*[side(rows, 3)] * 3)))


def least_squares(rows: int) -> System:
    c = sp.vstack(jumps(*[side(rows / 3, 2)] * 2), "csr")
    c.data *= 1 + 0.3 * noise(c.nnz)
    return loaded(sp.bmat([[sp.identity(c.shape[0]), c], [c.T, None]]))


def staggered_stokes(rows: int) -> System:
    n = side(rows / 4, 3)
    viscous = sp.block_diag([diffusion(*(n + (at == axis) for at in range(3))) for axis in range(3)])
    gradient = sp.vstack(jumps(n, n, n))
    return by_field([[viscous, gradient], [gradient.T, None]])


def equal_order_stokes(rows: int) -> System:
    basis = fem.Basis(box(fem.MeshTri, rows / 3, 3, 1), fem.ElementTriP1())
    k, (dx, dy) = symmetric(laplace.assemble(basis)), derivatives(basis, basis)
    walls = k + sp.diags(1.0 * (basis.doflocs[1] % 1 == 0))
    return by_node([[walls, None, dx.T], [None, walls, dy.T], [dx, dy, -0.3 / basis.N * k]])


def mixed_membrane(rows: int) -> System:
    flux = fem.Basis(box(fem.MeshTri, rows / 5, 1, 1), fem.ElementTriRT0())
    b = fem.BilinearForm(lambda u, v, _: u.div * v).assemble(flux, flux.with_element(fem.ElementTriP0()))
    return by_field([[symmetric(fem.BilinearForm(lambda u, v, _: dot(u, v)).assemble(flux)), b.T], [b, None]])


def unhinted_eddies(rows: int) -> System:
    basis = fem.Basis(box(fem.MeshTet, rows / 9, 1, 1, 1), fem.ElementTetN0())
    return local(held(fem.BilinearForm(lambda u, v, _: dot(curl(u), curl(v)) + 10 * dot(u, v)).assemble(basis), basis))


def thermoelasticity(rows: int) -> System:
    basis = fem.Basis(box(fem.MeshTet, rows / 5, 1, 1, 1), fem.ElementTetP1())
    body = solid(basis.mesh, basis.elem).a
    expansion: sp.spmatrix = sum(sp.kron(d, np.eye(3)[[i]]) for i, d in enumerate(derivatives(basis, basis)))
    return by_field([[body, -expansion.T], [0.1 * expansion, mass.assemble(basis) + laplace.assemble(basis)]])


def shallow_water(rows: int) -> System:
    n = side(rows / 3, 2)
    (dx, dy), unit = upwind(n, n), sp.identity(n * n)
    inertia = 0.05 * unit + 0.2 * dx
    return by_node([[inertia, -0.02 * unit, dx], [0.02 * unit, inertia, dy], [-dx.T, -dy.T, inertia]])


def ocean(rows: int) -> System:
    """Thin layers."""
    n = side(rows / 12, 2)
    (dx, dy, _), dz = jumps(n, n, 12), along(sp.diags([1.0, -1.0], [0, 1], (11, 12)), 2, (n, n, 12))
    return loaded(dx.T @ dx + dy.T @ dy + 1e4 * dz.T @ dz)


def projection(rows: int) -> System:
    return loaded(symmetric(mass.assemble(fem.Basis(box(fem.MeshTri, rows / 4, 1, 1), fem.ElementTriP2()))))


def splines(rows: int) -> System:
    """Diffusion in quadratic B-splines."""
    n = side(rows / 3, 3)
    m, k = (sp.diags(np.array(row) / 120, range(-2, 3), (n, n)) for row in ([1, 26, 66, 26, 1], [-1, -2, 6, -2, -1]))
    return loaded(sum(reduce(sp.kron, [k if at == axis else m for at in range(3)]) for axis in range(3)))


def bundle_adjustment(rows: int) -> System:
    """Each point is seen by four cameras along a path."""
    points, cameras = rows // 4, rows // 400
    point = np.repeat(np.arange(points), 8)
    camera = (point * cameras // points + np.tile(np.repeat([0, 1, 3, 6], 2), points)) % cameras
    columns = np.c_[3 * point[:, None] + np.arange(3), 3 * points + 6 * camera[:, None] + np.arange(6)]
    j = sp.csr_matrix((noise(columns.size), columns.ravel(), 9 * np.arange(len(point) + 1)))
    return loaded(j.T @ j + 1e-3 * sp.identity(j.shape[1]))


def reactor(rows: int) -> System:
    """Neutrons in two groups of energy."""
    k = diffusion(*[side(rows / 2, 3)] * 3)
    unit = sp.identity(k.shape[0])
    return by_field([[1.4 * k + 0.03 * unit, -0.1 * unit], [-0.02 * unit, 0.4 * k + 0.08 * unit]])


def semiconductor(rows: int) -> System:
    """The continuity of electrons, by Scharfetter and Gummel's fluxes."""
    n = side(rows, 2)
    field = 3 * np.tanh(3 * smooth_field(n, n))
    fluxes = (d.T @ sp.diags(1 / np.cosh(d @ field / 2)) @ d for d in jumps(n, n))
    return loaded(sum(fluxes) @ sp.diags(np.exp(field)))


def bidomain(rows: int) -> System:
    shape = [side(rows / 2, 3)] * 3
    x, y, z = (d.T @ d for d in jumps(*shape))
    inner, outer = 3 * x + 0.3 * (y + z), 2 * x + 1.3 * (y + z)
    return by_node([[inner + 0.5 * sp.identity(inner.shape[0]), inner], [inner, inner + outer]])


def fractured_rock(rows: int) -> System:
    shape = [side(rows, 3)] * 3
    return loaded(diffusion(*shape, k=np.where(abs(smooth_field(*shape)) < 0.1, 1e5, 1.0)))


def space_time(rows: int) -> System:
    shape = [side(rows, 3)] * 3
    return loaded(upwind(*shape)[0] + 5 * sum(d.T @ d for d in jumps(*shape)[1:]))


def periodic_cell(rows: int) -> System:
    """Multipliers tie two opposite sides."""
    n = side(rows, 3)
    ties = graph(np.arange(n * n), np.arange(n**3 - n * n, n**3), n**3)
    return by_field([[diffusion(n, n, n, k=np.exp(smooth_field(n, n, n))), ties.T], [ties, None]])


def arc_length(rows: int) -> System:
    """A softening membrane, bordered by a dense row and column."""
    k = diffusion(side(rows, 2), side(rows, 2))
    border = np.ones((k.shape[0], 1)) / k.shape[0]
    return loaded(sp.bmat([[k - 30 / rows * sp.identity(k.shape[0]), border], [2 * border.T, [[1e-3]]]]))


def crank_nicolson(rows: int) -> System:
    basis = fem.Basis(box(fem.MeshTet, rows / 2, 1, 1, 1), fem.ElementTetP1())
    return local(held(mass.assemble(basis) + 3 * basis.N ** (-2 / 3) * laplace.assemble(basis), basis))


def biquadratics(rows: int) -> System:
    return heat(box(fem.MeshQuad, rows / 4, 1, 3), fem.ElementQuad2())


def seal(rows: int) -> System:
    """Nearly incompressible, in the plane."""
    basis = fem.Basis(box(fem.MeshTri, rows / 8, 3, 1), fem.ElementVector(fem.ElementTriP2()))
    return replace(held(linear_elasticity(2e3, 1.0).assemble(basis), basis), coordinates=basis.doflocs[:, ::2].T)


def vibration(rows: int) -> System:
    """A step of Newmark's method for a block of bricks."""
    mesh = box(fem.MeshHex, rows / 6, 2, 1, 1)
    body = solid(mesh, fem.ElementHex1())
    return replace(body, a=body.a + 0.05 * sp.diags(body.a.diagonal()), coordinates=mesh.p.T)


def stream_function(rows: int) -> System:
    n = side(rows / 2, 2)
    k, (dx, dy) = diffusion(n, n), upwind(n, n)
    return by_node([[k, -sp.identity(n * n) / n**2], [sp.diags(noise(n * n)) @ (dy - dy.T), k + 0.5 * dx]])


def turing_pattern(rows: int) -> System:
    n = side(rows / 2, 2)
    k, unit, rate = diffusion(n, n), sp.identity(n * n), sp.diags(0.3 * np.exp(0.3 * smooth_field(n, n)))
    return by_node([[unit + 2 * k - rate, -rate], [rate, unit + 40 * k + rate]])


def poisson_boltzmann(rows: int) -> System:
    shape = [side(rows, 3)] * 3
    solvent = smooth_field(*shape) < 0.5
    return loaded(diffusion(*shape, k=np.where(solvent, 80.0, 2.0)) + sp.diags(4.0 * solvent))


def fokker_planck(rows: int) -> System:
    shape = [side(rows, 4)] * 4
    drifts = (sp.diags(np.indices(shape)[axis - 1].ravel() / 8) @ d for axis, d in enumerate(upwind(*shape)))
    return loaded(diffusion(*shape) + sum(drifts))


def value_function(rows: int) -> System:
    """The evaluation of a policy, with a discount."""
    rng, state = np.random.default_rng(3), np.repeat(np.arange(rows), 4)
    following = (state + rng.integers(-60, 90, len(state))) % rows
    return loaded(sp.identity(rows) - 0.995 * sp.csr_matrix((np.full(len(state), 0.25), (state, following))))


def ridge_regression(rows: int) -> System:
    rng, sample = np.random.default_rng(4), np.repeat(np.arange(2 * rows), 3)
    x = sp.csr_matrix((noise(len(sample)), (sample, rng.integers(0, rows, len(sample)))), (2 * rows, rows))
    return loaded(x.T @ x + 0.1 * sp.identity(rows))


def pose_graph(rows: int) -> System:
    """A trajectory with closed loops, and three unknowns for each pose."""
    links = network(rows // 3, 0.4)
    j = sp.kron(links, np.ones((3, 3)), "csr")
    j.data = sp.kron(links, np.eye(3) + 1e-9, "csr").data + 0.05 * noise(j.nnz)
    return loaded(j.T @ j + 1e-6 * sp.identity(j.shape[1]))


def surface_fairing(rows: int) -> System:
    basis = fem.Basis(box(fem.MeshTri, rows, 1, 1), fem.ElementTriP1())
    k = symmetric(laplace.assemble(basis))
    return loaded(sp.identity(basis.N) + 20 * k @ k)


def optical_flow(rows: int) -> System:
    n = side(rows / 2, 2)
    k, (gx, gy) = diffusion(n, n), (d @ smooth_field(n, n) for d in upwind(n, n))
    return by_field([[k + sp.diags(gx * gx), sp.diags(gx * gy)], [sp.diags(gx * gy), k + sp.diags(gy * gy)]])


def predictive_control(rows: int) -> System:
    steps = rows // 14
    dynamics = sp.kron(sp.identity(steps), np.eye(6, 8)) - sp.kron(sp.eye(steps, k=-1), 0.3 * noise(6, 8))
    return loaded(sp.bmat([[sp.diags(np.exp(noise(8 * steps))), dynamics.T], [dynamics, None]]))


def brinkman(rows: int) -> System:
    n = side(rows / 3, 2)
    viscous, gradient = sp.block_diag([diffusion(n + 1, n), diffusion(n, n + 1)]), sp.vstack(jumps(n, n))
    drag = sp.diags(abs(gradient) @ np.exp(3 * smooth_field(n, n)))
    return by_field([[viscous + drag, gradient], [gradient.T, None]])


def divergence_penalty(rows: int) -> System:
    basis = fem.Basis(box(fem.MeshTet, rows / 14, 1, 1, 1), fem.ElementTetRT0())
    return local(held(fem.BilinearForm(lambda u, v, _: u.div * v.div + dot(u, v)).assemble(basis), basis))


def graphene(rows: int) -> System:
    """Tight binding, shifted into the band."""
    n = side(rows / 2, 2)
    unit = sp.identity(n * n)
    hopping = 3 * unit - sum(upwind(n, n))
    return by_node([[-0.3 * unit, hopping], [hopping.T, -0.3 * unit]])


def magnetised_plasma(rows: int) -> System:
    """Heat flows along curved lines of the field."""
    basis = fem.Basis(box(fem.MeshQuad, rows, 1, 1), fem.ElementQuad1())
    parallel = fem.BilinearForm(lambda u, v, w: (u.grad[0] + w.x[0] * u.grad[1]) * (v.grad[0] + w.x[0] * v.grad[1]))
    return held(1e3 * parallel.assemble(basis) + laplace.assemble(basis), basis)


def tracer(rows: int) -> System:
    shape = [side(rows, 3)] * 3
    flows = (sp.diags(3 * np.exp(0.5 * smooth_field(*shape))) @ d for d in upwind(*shape))
    return loaded(sp.identity(np.prod(shape)) + sum(flows) + 0.1 * diffusion(*shape))


def power_delivery(rows: int) -> System:
    """The metal layers of a chip, whose wires run in turn along and across."""
    shape = (side(rows / 4, 2), side(rows / 4, 2), 4)
    layer, (dx, dy, dz) = np.indices(shape)[2].ravel(), jumps(*shape)
    wires = (d.T @ sp.diags((abs(d) @ (layer % 2 == turn) > 0) * 10.0**turn) @ d for turn, d in enumerate([dx, dy]))
    return loaded(sum(wires) + dz.T @ sp.diags(0.3 * (abs(dz).sum(axis=1).A1 == 2)) @ dz)


def compact_differences(rows: int) -> System:
    """Diffusion to sixth order, with coefficients that differ by axis."""
    shape = (side(rows / 2, 3),) * 3
    second = sp.diags(np.array([-2, 27, -270, 490, -270, 27, -2]) / 180, range(-3, 4), (shape[0],) * 2)
    return loaded(
        sum(sp.diags(np.exp(0.2 * axis * smooth_field(*shape))) @ along(second, axis, shape) for axis in range(3))
    )


FAMILIES: list[Callable[[int], System]] = [potential, hexahedra]
FAMILIES += [nonconforming, thin_plate_spline, cubic_triangles, morley_plate, plane_strain]
FAMILIES += [unhinted_solid, acoustics, anderson, option_pricing, radiation, central_convection, combustion]
FAMILIES += [cahn_hilliard, queues, pagerank, matern_field, denoising, label_spreading, truss, water_mains]
FAMILIES += [power_flow, linear_programme, least_squares, staggered_stokes, equal_order_stokes, mixed_membrane]
FAMILIES += [unhinted_eddies, thermoelasticity, shallow_water, ocean, projection, splines, bundle_adjustment, reactor]
FAMILIES += [semiconductor, bidomain, fractured_rock, space_time, periodic_cell, arc_length]
FAMILIES += [crank_nicolson, biquadratics, seal, vibration, stream_function, turing_pattern, poisson_boltzmann]
FAMILIES += [fokker_planck, value_function, ridge_regression, pose_graph, surface_fairing, optical_flow]
FAMILIES += [predictive_control, brinkman, divergence_penalty, graphene, magnetised_plasma, tracer, power_delivery]
FAMILIES += [compact_differences]
NAMES = [build.__name__ for build in FAMILIES]
SET_ASIDE = NAMES[2 * len(NAMES) // 3 :]


def in_other_units(system: System) -> System:
    if system.coordinates is not None:  # its modes would change too
        units = np.full(len(system.b), 1e5)
    elif system.fields is not None:
        units = 1e3 ** (1 - 2.0 * system.fields)
    else:
        diagonal = abs(system.a.diagonal())
        units = 1e-3 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    a = sp.coo_matrix(system.a, copy=True)
    a.data *= units[a.row] * units[a.col]  # in this order it stays symmetric
    return replace(system, a=a, b=units * system.b)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dir", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    args = parser.parse_args()
    args.dir.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        for size, rows in SIZES.items():
            system = FAMILIES[NAMES.index(name)](rows)
            write(args.dir, f"{name}-{size}-natural", system)
            write(args.dir, f"{name}-{size}-other", in_other_units(system))


if __name__ == "__main__":
    main()
