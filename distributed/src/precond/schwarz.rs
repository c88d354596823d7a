//! Additive and restricted Schwarz: any preconditioner, on each rank's rows and those near them.
//!
//! X.-C. Cai and M. Sarkis, "A restricted additive Schwarz preconditioner for general sparse linear
//! systems", SIAM J. Sci. Comput. 21(2), 1999.

use biloba_core::{Block, LinOp, Result, Sense, WideScalar};

use super::{Built, Errors, Kind, Precond, Preconditioner, Properties, Purpose};
use crate::comm::{Communicator, ReduceOp};
use crate::matrix::{Compact, Extraction, VectorScatter};
use crate::{Matrix, Partition, View};

pub(super) fn declare(config: &Precond) -> Properties {
    let own = Properties {
        // Even exact solves on the subdomains miss smooth errors.
        errors: Errors::Distorted,
        leaves_a_choice: true,
        depends_on_partition: true,
        ..Properties::LOCAL
    };
    own.with_parts(config.settings.schwarz.local.as_deref())
}

pub(super) struct Schwarz<W: WideScalar> {
    comm: Communicator,
    /// This rank's subdomain, in ascending global rows.
    rows: Vec<u64>,
    entries: Extraction,
    scatter: VectorScatter,
    /// `None` is the identity.
    local: Option<Built<W>>,
    note: String,
    local_view: View,
}

impl<W: WideScalar> Schwarz<W> {
    /// Collective.
    pub fn new(config: &Precond, a: &Matrix<W>, purpose: Purpose) -> Result<Self> {
        let (context, comm, own) = (a.context(), a.context().comm(), a.row_partition());
        let settings = &config.settings.schwarz;
        let overlap = config.settings.overlap.overlap.unwrap_or(1);
        let restricted = settings.restricted.unwrap_or(!purpose.symmetric);
        let rows = subdomain(a, overlap)?;
        let all = Partition::from_local_len(context, rows.len())?;
        let alone = comm.agree(Partition::from_local_len(&context.alone(), rows.len()))?;
        let entries = Extraction::subdomain(a, &rows, &alone)?;

        let kept = |row: u64| Some(row).filter(|&row| !restricted || own.to_local(row).is_some());
        let there = Compact::selection::<W>(&all, own, rows.iter().copied().map(Some))?;
        let back = Compact::selection(&all, own, rows.iter().copied().map(kept))?.adjoint()?;
        let form = if restricted { "restricted" } else { "additive" };
        let mut schwarz = Self {
            comm: comm.clone(),
            rows,
            entries,
            scatter: VectorScatter::new(&there, &back)?,
            local: None,
            note: format!("{form}, overlap {overlap}, {} rows in all subdomains", all.global_len()),
            local_view: View::new(Kind::None, 0),
        };
        let mut local = settings.local.as_deref().cloned().unwrap_or_default();
        local.precision = local.precision.or(config.precision);
        schwarz.update(a, |built, a| super::build(&local, a, purpose).map(|new| *built = new))?;
        Ok(schwarz)
    }

    /// Runs `work` on each subdomain's matrix, then shares any error and the view among ranks.
    /// Collective.
    fn update(
        &mut self,
        a: &Matrix<W>,
        work: impl FnOnce(&mut Option<Built<W>>, &Matrix<W>) -> Result<()>,
    ) -> Result<()> {
        let mut local = self.entries.take(a)?;
        local.hints = a.hints.of_subdomain(&self.rows);
        let done = if self.rows.is_empty() { Ok(()) } else { work(&mut self.local, &local) };
        let (comm, rank) = (&self.comm, self.comm.rank());
        comm.agree(done.map_err(|error| {
            error.at(format!("in the subdomain of rank {rank}, which numbers its own rows"))
        }))?;
        let mut sizes = vec![0; comm.size()];
        comm.all_gather(&[self.rows.len()], &mut sizes)?;
        let largest = (0..sizes.len()).max_by_key(|&rank| sizes[rank]).unwrap_or(0);
        let own = self.local.as_ref().map_or(View::new(Kind::None, 0), |local| local.view());
        self.local_view = summed(comm, Some(&own), largest)?;
        Ok(())
    }
}

impl<W: WideScalar> LinOp for Schwarz<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        self.scatter.apply(sense, x, y, |x, y| match &self.local {
            Some(local) => local.apply_as(sense, x, y),
            None => y.assign(x),
        })
    }
}

impl<W: WideScalar> Preconditioner<W> for Schwarz<W> {
    fn refresh(&mut self, a: &Matrix<W>) -> Result<()> {
        self.update(a, |built, a| built.iter_mut().try_for_each(|built| built.refresh(a)))
    }

    fn view(&self) -> View {
        View::new(Kind::Schwarz, 0).note(&self.note).part(self.local_view.clone())
    }
}

/// This rank's rows and `overlap` layers of mesh nodes around them, ascending. Collective.
fn subdomain<W: WideScalar>(a: &Matrix<W>, overlap: usize) -> Result<Vec<u64>> {
    let size = a.hints.block_size.unwrap_or(1) as u64;
    let mut rows: Vec<_> = a.row_partition().owned().collect();
    let mut reached = a.ghost_columns().to_vec();
    for layers_left in (0..overlap).rev() {
        reached.sort_unstable();
        reached.dedup_by_key(|row| *row / size);
        let nodes = reached.iter().flat_map(|row| row / size * size..(row / size + 1) * size);
        let layer: Vec<_> = nodes.filter(|row| rows.binary_search(row).is_err()).collect();
        rows.extend(&layer);
        rows.sort();
        let mut goes_on = [layers_left > 0 && !layer.is_empty()];
        a.context().comm().all_reduce_in_place(&mut goes_on, ReduceOp::Max)?;
        if !goes_on[0] {
            break;
        }
        reached = a.fetch_rows(&layer)?.columns;
    }
    Ok(rows)
}

/// The view of rank `root`, with the entries of all ranks. Collective.
fn summed(comm: &Communicator, own: Option<&View>, root: usize) -> Result<View> {
    let mut counts = [own.map_or(0, |view| view.entries), 0];
    counts[1] = own.filter(|_| comm.rank() == root).map_or(0, |view| view.parts.len() as u64);
    comm.all_reduce_in_place(&mut counts, ReduceOp::Sum)?;
    let text = own.map(|view| [std::slice::from_ref(&view.name), &view.notes].concat().join("\n"));
    let text = comm.broadcast_vec(text.unwrap_or_default().into_bytes(), root)?;
    let text = String::from_utf8_lossy(&text);
    let mut lines = text.lines();
    let named = View::new(lines.next().unwrap_or_default(), counts[0]);
    let mut view = lines.fold(named, View::note);
    for part in 0..counts[1] as usize {
        view.parts.push(summed(comm, own.and_then(|view| view.parts.get(part)), root)?);
    }
    Ok(view)
}
