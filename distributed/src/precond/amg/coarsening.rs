//! From one level's matrix to the next's: strength, aggregates, interpolation, Galerkin product.

use std::rc::Rc;

use biloba_core::{ErrorKind, Result, WideScalar, events};

use super::agglomeration::RankOrder;
use super::aggregation::{Aggregates, Grouping, aggregate};
use super::galerkin::{Form, Transfer};
use super::interpolation::{self, Modes};
use super::nodes::Nodes;
use super::smooth_vector::Balance;
use super::strength::Strength;
use crate::Matrix;
use crate::matrix::Outline;

/// A level that keeps more than this share of the rows is not worth having.
const LEAST_SHRINKAGE: f64 = 0.8;

/// If smoothing would multiply the entries by more than this, the interpolation stays tentative.
const MOST_GROWTH: usize = 3;

/// A level's matrix, and what is known of its smooth errors.
pub(super) struct Grid<W: WideScalar> {
    pub a: Matrix<W>,
    /// The rows of each node.
    pub node_size: usize,
    pub smooth: NearNullSpace<W>,
    pub ranks: Rc<RankOrder>,
}

pub(super) enum NearNullSpace<W: WideScalar> {
    /// A constant in each unknown of a node.
    Constants,
    /// Constants, once the matrix is balanced.
    Balanced(Box<Balance<W>>),
    Modes(Modes<W>),
}

/// What decides the coarsening of a level.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub grouping: Grouping,
    pub smoothed: bool,
    /// The share of a row's strongest pull below which another is not smoothed along.
    pub weak: f64,
    /// The most aggregates that a node interpolates modes from.
    pub most_blocks: usize,
    /// Whether the restriction is smoothed by the adjoint, apart from the interpolation.
    pub petrov_galerkin: bool,
}

impl<W: WideScalar> Grid<W> {
    /// The first level of a context. Collective.
    pub fn new(a: Matrix<W>, node_size: usize, smooth: NearNullSpace<W>) -> Result<Self> {
        Ok(Self { ranks: RankOrder::of(a.structure())?.into(), a, node_size, smooth })
    }

    /// `None` if it will not coarsen. `diagonal` has the signs of the matrix's, or is empty if that
    /// is positive. Collective.
    pub fn coarsen(&self, diagonal: &[W], rules: Rules) -> Result<Option<(Transfer<W>, Self)>> {
        let _step = events::step("coarsen");
        let a = &self.a;
        // A small level may well be dense.
        let most_entries = MOST_GROWTH * a.entries() as usize + (1 << 18);
        let on_a_rank = most_entries.min(4 * MOST_GROWTH * a.most_entries_on_a_rank() + (1 << 22));
        let limit = a.context().strategy().estimates.choose(on_a_rank, most_entries);
        let share = if rules.smoothed { limit } else { usize::MAX };
        let Some((transfer, smooth)) = self.transfer(diagonal, rules)? else { return Ok(None) };
        match transfer.coarse_matrix(a, Outline::AtMost(share)) {
            Ok(a) if !rules.smoothed || a.entries() as usize <= most_entries => {
                let (node_size, ranks) = (self.unknowns(), self.ranks.clone());
                return Ok(Some((transfer, Self { a, node_size, smooth, ranks })));
            }
            Err(error) if !rules.smoothed || error.kind() != ErrorKind::Limit => return Err(error),
            _ => drop(transfer),
        }
        self.coarsen(diagonal, Rules { smoothed: false, ..rules })
    }

    /// The rows that an aggregate becomes.
    fn unknowns(&self) -> usize {
        if let NearNullSpace::Modes(modes) = &self.smooth { modes.count } else { self.node_size }
    }

    fn transfer(
        &self,
        diagonal: &[W],
        rules: Rules,
    ) -> Result<Option<(Transfer<W>, NearNullSpace<W>)>> {
        match &self.smooth {
            NearNullSpace::Modes(modes) => self.transfer_with_modes(modes, rules),
            _ => {
                Ok(self.transfer_of_constants(diagonal, rules)?.zip(Some(NearNullSpace::Constants)))
            }
        }
    }

    fn transfer_with_modes(
        &self,
        modes: &Modes<W>,
        rules: Rules,
    ) -> Result<Option<(Transfer<W>, NearNullSpace<W>)>> {
        let (rows, nodes) = (self.a.row_partition(), Nodes::new(&self.a, self.node_size)?);
        let Some(aggregates) = self.aggregates(&nodes.graph()?, &[], rules)? else {
            return Ok(None);
        };
        let most_blocks = rules.smoothed.then_some(rules.most_blocks);
        let (p, coarse) = interpolation::with_modes(rows, &nodes, modes, &aggregates, most_blocks)?;
        let form = Form::Blocks([self.node_size, modes.count]);
        Ok(Some((Transfer::new(p, None, form, false)?, NearNullSpace::Modes(coarse))))
    }

    fn transfer_of_constants(&self, diagonal: &[W], rules: Rules) -> Result<Option<Transfer<W>>> {
        let balance =
            if let NearNullSpace::Balanced(balance) = &self.smooth { Some(balance) } else { None };
        let (a, size) = (balance.map_or(&self.a, |balance| &balance.matrix), self.node_size);
        let adjoint = rules.petrov_galerkin.then(|| a.adjoint()).transpose()?;
        let both = adjoint.as_ref().map(|adjoint| a.merged_with(adjoint)).transpose()?;
        let graph = both.as_ref().unwrap_or(a);
        let aggregates = match size {
            1 => self.aggregates(graph, diagonal, rules)?,
            _ => self.aggregates(&Nodes::new(graph, size)?.graph()?, &[], rules)?,
        };
        drop(both);
        let Some(aggregates) = aggregates else { return Ok(None) };
        let tentative = interpolation::tentative(a.row_partition(), size, &aggregates)?;
        drop(aggregates);
        let smooth = |a: &Matrix<W>, diagonal: &[W]| match rules.smoothed {
            true => interpolation::smoothed(a, diagonal, size, &tentative, rules.weak),
            false => Ok(tentative.clone()),
        };
        let p = smooth(a, diagonal)?;
        let conjugate = || diagonal.iter().map(|entry| entry.conj()).collect::<Vec<_>>();
        let test = adjoint.map(|adjoint| smooth(&adjoint, &conjugate())).transpose()?;
        let form = if rules.smoothed || balance.is_some() { Form::Sparse } else { Form::Ones };
        let (p, test) = match balance {
            Some(balance) => balance.undo(&p, test.as_ref())?,
            None => (p, test),
        };
        Transfer::new(p, test, form, !rules.smoothed).map(Some)
    }

    /// `None` if there would be none, or too many.
    fn aggregates(
        &self,
        graph: &Matrix<W>,
        diagonal: &[W],
        rules: Rules,
    ) -> Result<Option<Aggregates>> {
        let (strength, unknowns) = (Strength::new(graph, diagonal)?, self.unknowns());
        let aggregates =
            aggregate(&strength, rules.grouping, unknowns, self.a.entries(), &self.ranks)?;
        let rows = aggregates.partition.global_len() * unknowns as u64;
        let shrinks = rows > 0 && rows as f64 <= LEAST_SHRINKAGE * self.a.shape().0 as f64;
        Ok(shrinks.then_some(aggregates))
    }
}
