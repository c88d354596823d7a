//! The two auxiliary spaces: each one's interpolation to the edges, and its nodal matrix.

use biloba_core::{Result, WideScalar, events};

use super::mesh::Mesh;
use crate::matrix::{Edge, Outline, Subset};
use crate::{Matrix, Partition, Rows};

/// The relative rounding error of the curl of a gradient, in f64.
const NOISE: f64 = 1e-12;

pub(super) struct Space<W: WideScalar> {
    pub interpolation: Matrix<W>,
    pub matrix: Matrix<W>,
}

/// The vector field and gradient spaces. `rounding` is the epsilon of the entries of `a`.
/// Collective.
pub(super) fn of<W: WideScalar>(
    a: &Matrix<W>,
    mesh: &Mesh,
    rounding: f64,
) -> Result<[Space<W>; 2]> {
    let _step = events::step("auxiliary spaces");
    let gradient = on_edges(a, mesh, &mesh.nodes, |edge| {
        [(edge.nodes[0], -edge.weight), (edge.nodes[1], edge.weight)]
    })?;
    let divergence = gradient.adjoint()?;
    let whole = divergence.times(a, Some(&gradient))?;
    let vectors = vector_fields(a, mesh, [&divergence, &gradient, &whole])?;

    // Where nothing conducts, a gradient has no energy, and its row is rounding noise.
    let moduli = divergence.structure().with_ghosts(mesh.moduli.clone())?;
    let (rows, diagonal) =
        (divergence.own_rows()?.rows, a.context().comm().agree(whole.local_diagonal())?);
    let conducts = |node: usize| {
        let (edges, weights) = rows.row(node);
        let terms =
            edges.iter().zip(weights).map(|(&edge, w)| w.modulus().powi(2) * moduli[edge as usize]);
        diagonal[node].modulus() > NOISE.max(4.0 * rounding) * terms.sum::<f64>()
    };
    let kept = Subset::new(&mesh.nodes, |node| !mesh.is_fixed[node] && conducts(node))?;
    let all = Subset::new(a.row_partition(), |_| true)?;
    Ok([
        vectors,
        Space { interpolation: gradient.block(&all, &kept)?, matrix: whole.block(&kept, &kept)? },
    ])
}

/// All components share one nodal matrix: the sum of their own, divided by `axes - 1` so that the
/// curl terms add up to the Laplacian. Only the patterns of the three matrices are used.
/// Collective.
fn vector_fields<W: WideScalar>(
    a: &Matrix<W>,
    mesh: &Mesh,
    [divergence, gradient, on_nodes]: [&Matrix<W>; 3],
) -> Result<Space<W>> {
    let tangents = mesh.edges.iter().map(|edge| edge.map_or([0.0; 3], |edge| edge.tangent));
    let tangents = a.structure().with_ghosts(tangents.collect())?;
    let along = a.map_slots(|row, slot, value| {
        let (from, to) = (tangents[row], tangents[slot]);
        value * (from[0] * to[0] + from[1] * to[1] + from[2] * to[2])
    })?;
    let [sum, mean] =
        [divergence, gradient].map(|like| like.map_slots(|_, _, _| W::from_real(0.5)));
    let matrix = sum?.product(&along, Some(&mean?), false, Outline::Known(on_nodes.structure()))?;
    drop(along);

    let largest = matrix.largest_entry()?.max(f64::MIN_POSITIVE);
    let (factor, axes) = (0.5 * ((mesh.axes - 1) as f64 / largest).sqrt(), mesh.axes as u64);
    let interpolation = on_edges(a, mesh, &mesh.nodes.of_unknowns(mesh.axes)?, |edge| {
        let of_node = move |node: u64| {
            (0..axes).map(move |axis| (node * axes + axis, factor * edge.tangent[axis as usize]))
        };
        of_node(edge.nodes[0].min(edge.nodes[1])).chain(of_node(edge.nodes[0].max(edge.nodes[1])))
    })?;
    Ok(Space { interpolation, matrix: matrix.map_slots(|_, _, value| value * largest.recip())? })
}

/// The matrix with these entries in the row of each free edge. Collective.
fn on_edges<W: WideScalar, I: IntoIterator<Item = (u64, f64)>>(
    a: &Matrix<W>,
    mesh: &Mesh,
    columns: &Partition,
    entries: impl Fn(Edge) -> I,
) -> Result<Matrix<W>> {
    let mut rows = a
        .context()
        .comm()
        .agree(Rows::with_capacity(mesh.edges.len(), 2 * mesh.axes * mesh.edges.len()))?;
    for &edge in &mesh.edges {
        let entries = edge.into_iter().flat_map(&entries);
        rows.push(entries.map(|(column, value)| (column, W::from_real(value))));
    }
    Matrix::from_rows(a.row_partition(), columns, rows)
}
