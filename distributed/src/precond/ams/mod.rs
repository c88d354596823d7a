//! The auxiliary-space preconditioner for edge elements: relaxation on the edges, and multigrid on the
//! mesh nodes, once for gradients and once for vector fields.
//!
//! R. Hiptmair and J. Xu, "Nodal auxiliary space preconditioning in H(curl) and H(div) spaces", SIAM
//! J. Numer. Anal. 45(6), 2007. T. V. Kolev and P. S. Vassilevski, "Parallel auxiliary space AMG for
//! H(curl) problems", J. Comput. Math. 27(5), 2009.

mod mesh;
mod spaces;

use biloba_core::events::Activity;
use biloba_core::{Block, LinOp, Result, Sense, WideScalar, error};

use self::mesh::Mesh;
use self::spaces::Space;
use super::adapter::Adapter;
use super::amg::TwoLevel;
use super::components::Components;
use super::nested::Nested;
use super::part::Part;
use super::scratch::Scratch;
use super::{Kind, Precond, Properties, Purpose};
use crate::matrix::Rounded;
use crate::{Context, Matrix, View};

const DEFAULT_SWEEPS: usize = 1;

pub(super) fn declare(config: &Precond) -> Properties {
    Properties::MULTILEVEL.with_parts(config.given_parts())
}

pub(super) struct Ams<W: WideScalar> {
    edges: TwoLevel,
    vectors: VectorFields<W>,
    /// `None` if no free node conducts, that is, if `A` has no mass term.
    gradients: Option<Gradients<W>>,
    adapter: Adapter,
    view: View,
}

struct VectorFields<W: WideScalar> {
    context: Context,
    components: Components,
    nodal: Part<W>,
}

/// The gradient-space correction, added in the vectors' own precision. It is far larger than the
/// other corrections, and a rounded matrix would not map it to nearly zero.
struct Gradients<W: WideScalar> {
    gradient: Rounded,
    divergence: Rounded,
    nodal: Part<W>,
    scratch: Scratch,
}

impl<W: WideScalar> Nested<W> for Ams<W> {
    fn new(old: Option<Self>, config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let Some(edges) = &a.hints.edges else {
            return Err(error!(
                InvalidInput,
                "ams needs the discrete gradient and the coordinates"
            ));
        };
        let (old_vectors, old_gradients) =
            old.map(|old| (old.vectors.nodal, old.gradients.map(|it| it.nodal))).unzip();
        let (mesh, rounding) = (Mesh::new(a, edges)?, purpose.vectors.epsilon());
        let (purpose, context) = (purpose.computing::<W>(), a.context());
        let precisions = purpose.of_cycle(config.precision);
        let [vectors, gradients] = spaces::of(a, &mesh, rounding)?;

        let settings = &config.settings.smoothing;
        let smoothing =
            (settings.smoother.unwrap_or_default(), settings.sweeps.unwrap_or(DEFAULT_SWEEPS));
        let Space { interpolation, matrix } = vectors;
        let in_cycle = Purpose { vectors: precisions.vectors, ..purpose };
        let nodal = Part::new(old_vectors, &config.part(0, Kind::Amg), &matrix, in_cycle)
            .map_err(|error| error.at("in the space of vector fields"))?;
        let components = Components::new::<W>(
            interpolation.column_partition(),
            matrix.row_partition(),
            edges.axes,
        )?;
        let (smoother, sweeps) = smoothing;
        let mut view = View::new(Kind::Ams, a.entries() + 2 * interpolation.entries())
            .note(format!(
                "smoother {smoother}, {sweeps} before and after, in {}",
                precisions.stored
            ))
            .part(
                nodal
                    .view()
                    .first_note(format!("for all {} components of vector fields", edges.axes)),
            );
        let vectors = VectorFields { context: context.clone(), components, nodal };
        let edges = TwoLevel::new(a, &interpolation, smoothing, precisions)?;

        let Space { interpolation, matrix } = gradients;
        let (conducting, nodes) = (matrix.shape().0, mesh.nodes.global_len());
        let mut gradients = None;
        if conducting > 0 {
            let nodal =
                Part::new(old_gradients.flatten(), &config.part(1, Kind::Amg), &matrix, purpose)
                    .map_err(|error| error.at("in the space of gradients"))?;
            view.entries += 2 * interpolation.entries();
            view = view.part(nodal.view().first_note("for gradients"));
            gradients = Some(Gradients {
                gradient: Rounded::new(&interpolation, purpose.vectors)?,
                divergence: Rounded::new(&interpolation.adjoint()?, purpose.vectors)?,
                nodal,
                scratch: Scratch::new(&[matrix.row_partition(); 2]),
            });
        }
        let view = view.note(format!("{conducting} of {nodes} nodes conduct and are not fixed"));
        let adapter = Adapter::new(context, W::KIND.with(purpose.vectors));
        Ok(Self { edges, vectors, gradients, adapter, view })
    }

    fn view(&self) -> View {
        self.view.clone()
    }
}

impl<W: WideScalar> LinOp for VectorFields<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        let _event = self.context.begin(Activity::AuxiliarySpace);
        self.components.apply(&self.nodal, sense, x, y)
    }
}

impl<W: WideScalar> LinOp for Ams<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.adapter.apply(x, y, |x, y| {
            let cycled = self.edges.apply(&self.vectors, sense, x, y);
            let Some(Gradients { gradient, divergence, nodal, scratch }) = &self.gradients else {
                return cycled;
            };
            let _event = self.vectors.context.begin(Activity::AuxiliarySpace);
            cycled.and(scratch.with(x, |[charge, potential]| {
                let solved =
                    divergence.apply(x, charge).and(nodal.apply_as(sense, charge, potential));
                solved.and(gradient.add(Sense::Plain, potential, y))
            }))
        })
    }
}
