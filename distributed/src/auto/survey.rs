//! What a sample of the rows shows of the errors that relaxation leaves. That decides which coarse space
//! can remove them, and so how many iterations to expect.

use biloba_core::{Result, WideScalar, events};

use super::tuning::{CONTRAST, FEW_PUSHES, SCALED};
use crate::comm::ReduceOp;
use crate::matrix::Equilibration;
use crate::precond::shows_low_order;
use crate::precond::structure::{self, CANCELLED, CONSERVATIVE};
use crate::{Matrix, magnitude};

/// The same on every rank.
#[derive(Clone, Copy, Debug)]
pub(super) struct Survey {
    pub smooth: Smooth,
    /// Whether most rows are like diffusion's, whose small eigenvalues multigrid finds however many they are.
    pub only_pulls: bool,
    /// The unknowns of a node.
    pub node_size: usize,
    /// The nodes in a row, on average.
    pub neighbours: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Smooth {
    /// A constant.
    Constant,
    /// A constant in other units, which multigrid must first search for.
    Scaled,
    /// A constant, beside errors that convection leaves where it is not upwinded.
    Convected,
    /// The given near null space.
    Modes,
    /// A constant in each unknown of a node, and perhaps rotations.
    Components,
    /// A constant in only some of them, such as a pressure or the first mode of an element.
    Some,
    /// The linear elements within those of a hierarchical basis.
    Vertices,
    Unknown,
}

impl Survey {
    /// For a matrix that is not looked at.
    pub const PLAIN: Self =
        Self { smooth: Smooth::Constant, only_pulls: false, node_size: 1, neighbours: 1.0 };

    /// Collective.
    pub fn of<W: WideScalar>(
        a: &Matrix<W>,
        scales: &Equilibration,
        hermitian: bool,
    ) -> Result<Self> {
        let _step = events::step("survey");
        let node_size = structure::block_size(a)?;
        let neighbours = a.entries() as f64 / (a.shape().0 * node_size as u64) as f64;
        if a.hints.near_null_space.is_some() {
            return Ok(Self { smooth: Smooth::Modes, node_size, neighbours, ..Self::PLAIN });
        }
        let (mut counts, mut reader) = ([0u64; 3], a.row_reader());
        for row in
            structure::sampled_rows(a.row_partition()).filter(|&it| scales.rows[it].is_coupled())
        {
            let unit = |slot: usize| {
                magnitude::value(i32::from(scales.columns[slot]) - i32::from(scales.columns[row]))
            };
            let (mut own, mut sum, mut pulls, mut all) = (W::zero(), W::zero(), W::zero(), 0.0);
            reader.for_each(row, |slot, value| {
                sum += value;
                if slot == row {
                    own = value;
                } else {
                    (pulls, all) = (pulls + value * unit(slot), all + value.modulus() * unit(slot));
                }
            });
            let pull = -pulls.divide(own).to_c64().re * own.modulus();
            counts[usize::from(pull > (1.0 - 2.0 * FEW_PUSHES) * all)] += 1;
            counts[2] += u64::from(sum.divide(own).to_c64().re < -CANCELLED);
        }
        a.context().comm().all_reduce_in_place(&mut counts, ReduceOp::Sum)?;
        let only_pulls = counts[1] > 3 * counts[0];
        // No row of diffusion adds up to less than zero, but those of a conservative flow may.
        let is_scaled = hermitian && counts[2] as f64 > SCALED * (counts[0] + counts[1]) as f64;
        let is_plain = only_pulls && node_size == 1;
        let smooth =
            match if is_plain { Smooth::Constant } else { Smooth::of(a, node_size, hermitian)? } {
                Smooth::Constant | Smooth::Unknown if only_pulls && is_scaled => Smooth::Scaled,
                Smooth::Unknown if only_pulls => Smooth::Constant,
                Smooth::Constant if !only_pulls && !hermitian => Smooth::Convected,
                smooth => smooth,
            };
        Ok(Self { smooth, only_pulls, node_size, neighbours })
    }
}

impl Smooth {
    /// Collective.
    fn of<W: WideScalar>(a: &Matrix<W>, size: usize, hermitian: bool) -> Result<Self> {
        let shares = structure::cancellation_by_node(a, size)?;
        let cancelled = shares.iter().filter(|&&share| share < CANCELLED).count();
        let [least, most] =
            [f64::min, f64::max].map(|pick| shares.iter().copied().fold(shares[0], pick));
        // A pressure diffuses alike both ways, and the density of a gas does not.
        let kind = shares.iter().position(|&share| share == least).unwrap_or(0) as u64;
        let is_of_kind = |row: usize| a.row_partition().to_global(row) % size as u64 == kind;
        let has_pressure = || structure::mirrors(a, CONSERVATIVE, &is_of_kind);
        Ok(match cancelled {
            1 if size == 1 => Self::Constant,
            _ if cancelled == size => Self::Components,
            1.. if most < CONTRAST * least => Self::Components,
            1.. if !hermitian && !has_pressure()? => Self::Components,
            1.. => Self::Some,
            _ if size > 1 && structure::cancellation_by_node(a, 1)?[0] < CANCELLED => {
                Self::Constant
            }
            // Block ILU suits transport in discontinuous elements as it does any other.
            _ if (hermitian || size == 1) && shows_low_order(a)? => Self::Vertices,
            _ => Self::Unknown,
        })
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Constant | Self::Convected | Self::Modes | Self::Components => "",
            Self::Scaled => ", in units that hide the constants",
            Self::Some => ", where only some unknowns of a node are smooth",
            Self::Vertices => ", in a basis of high order",
            Self::Unknown => ", where constants are not smooth",
        }
    }
}
