//! Approximate inverses of the Schur complement `S = D - C A⁻¹ B` of a system `[A B; C D]`.
//!
//! H. Elman, V. E. Howle, J. Shadid, R. Shuttleworth and R. Tuminaro, "Block preconditioners based on
//! approximate commutators", SIAM J. Sci. Comput. 27(5), 2006. The fitted one has the form of
//! J. Cahouet and J.-P. Chabard, Int. J. Numer. Methods Fluids 8(8), 1988.

use biloba_core::{Block, Diagonal, ErrorKind, LinOp, Result, Sense, WideScalar, error};

use super::elimination::Elimination;
use super::saddle_point::SaddlePoint;
use crate::matrix::Rounded;
use crate::precond::Kind;
use crate::precond::part::Part;
use crate::precond::scratch::Scratch;
use crate::{Matrix, Precond, Schur, View};

/// The fitted weight is this many times the exact one for the smoothest pressures. Too small a
/// weight leaves many small eigenvalues, and too large a weight only a few large ones.
const OVERWEIGHT: f64 = 4.0;

/// The user's matrix is used if its energy for a smooth pressure is within this factor of that of
/// `S`.
const CLOSE_ENOUGH: f64 = 3.0;

pub(super) struct Approximation<W: WideScalar> {
    pub schur: Schur,
    part: Part<W>,
    form: Form,
    notes: Vec<String>,
}

/// How the approximate inverse is formed from the preconditioner `part`.
enum Form {
    Scaled(f64),
    /// LSC: a product with `S` between two solves, with `diag(A)⁻¹ A diag(A)⁻¹` in place of `A⁻¹`.
    Commutator(Box<(Elimination, Rounded, Scratch)>),
    /// The weight of `part`, and the inverse diagonal times one minus that weight.
    Mean(f64, Diagonal),
}

impl<W: WideScalar> Approximation<W> {
    /// `config` is the preconditioner of the matrix that approximates the complement. Collective.
    pub fn new(
        old: Option<Self>,
        asked: Option<Schur>,
        config: &Precond,
        system: &SaddlePoint<'_, W>,
    ) -> Result<Self> {
        let (earlier, old) = old.map(|old| (old.schur, old.part)).unzip();
        let (has_given, is_free) = (system.given.is_some(), config.kind == Kind::Auto);
        match asked.or(earlier.filter(|&schur| schur != Schur::Given || has_given)) {
            Some(Schur::Given) => Self::given(old, config, system),
            Some(schur @ Schur::FixedStress) => {
                let part = Part::new(old, config, &system.fixed_stress()?, system.purpose)?;
                Ok(Self { schur, part, form: Form::Scaled(1.0), notes: Vec::new() })
            }
            Some(schur) => Self::assembled(old, schur, config, system).map(|(new, _)| new),
            None if !is_free && has_given => Self::given(old, config, system),
            None => {
                let schur = if is_free { Schur::Fitted } else { Schur::Selfp };
                match Self::assembled(old, schur, config, system) {
                    Ok((mut fitted, Some(ratio)))
                        if !(1.0 / CLOSE_ENOUGH..CLOSE_ENOUGH).contains(&ratio) =>
                    {
                        fitted.notes.push(format!("the given matrix is {ratio:.1e} times the complement for a smooth vector"));
                        Ok(fitted)
                    }
                    Ok((_, Some(_))) => Self::given(None, config, system),
                    Err(error) if has_given && error.kind() == ErrorKind::Limit => {
                        Self::given(None, config, system)
                    }
                    built => built.map(|(new, _)| new),
                }
            }
        }
    }

    fn given(old: Option<Part<W>>, config: &Precond, system: &SaddlePoint<'_, W>) -> Result<Self> {
        let missing = || error!(InvalidInput, "no approximation has been given for these fields");
        let given = system.given.as_ref().ok_or_else(missing)?;
        let (form, part) =
            (Form::Scaled(system.sign_of(given)?), Part::new(old, config, given, system.purpose)?);
        Ok(Self { schur: Schur::Given, part, form, notes: Vec::new() })
    }

    /// Builds on `selfp`. `Fitted` also returns the energy ratio of the user's matrix to `S`.
    /// Collective.
    fn assembled(
        old: Option<Part<W>>,
        schur: Schur,
        config: &Precond,
        system: &SaddlePoint<'_, W>,
    ) -> Result<(Self, Option<f64>)> {
        let ([b, c, d], selfp) = (system.blocks()?, system.selfp()?);
        let part = Part::new(old, config, &selfp, system.purpose)?;
        let (mut notes, mut ratio) = (Vec::new(), None);
        let form = match schur {
            Schur::Lsc => {
                let reciprocals = c.structure().with_ghosts(system.reciprocals.clone())?;
                let b = b.map_slots(|row, _, value| value * reciprocals[row])?;
                let c = c.map_slots(|_, slot, value| value * reciprocals[slot])?;
                let outer = Elimination::new([&b, &c, d], system.precision)?;
                let inner = Rounded::new(&system.first_block()?, system.precision)?;
                Form::Commutator(Box::new((outer, inner, Scratch::new(&[d.row_partition(); 2]))))
            }
            Schur::Fitted => {
                let diagonal = d.context().comm().agree(selfp.local_diagonal())?;
                let smooth = system.smooth_vector(&part, &diagonal)?;
                let exact = system.energy(&smooth)?.modulus();
                let share_of = |matrix: &Matrix<W>| Ok(matrix.energy(&smooth)?.modulus() / exact);
                ratio = system.given.as_ref().map(share_of).transpose()?;
                // If the energy ratio is NaN, `min` gives 1.
                let weight = (OVERWEIGHT * share_of(&selfp)?).min(1.0);
                notes.push(format!("weight {weight:.1e}, and the rest for its diagonal"));
                let invert = |&entry: &W| {
                    if entry.is_zero() { entry } else { W::from_real(1.0 - weight).divide(entry) }
                };
                let inverse: Vec<_> = diagonal.iter().map(invert).collect();
                let inverse = Block::from_slice(d.context().device(), &inverse);
                Form::Mean(weight, d.context().comm().agree(inverse)?.into())
            }
            _ => Form::Scaled(1.0),
        };
        Ok((Self { schur, part, form, notes }, ratio))
    }

    pub fn view(&self) -> View {
        let mut view = self.part.view();
        view.notes.splice(
            ..0,
            [format!("approximation {}", self.schur)].into_iter().chain(self.notes.clone()),
        );
        if let Form::Commutator(products) = &self.form {
            view.entries += products.0.entries() + products.1.entries;
        }
        view
    }
}

impl<W: WideScalar> LinOp for Approximation<W> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        match &self.form {
            Form::Scaled(1.0) => self.part.apply_as(sense, x, y),
            Form::Scaled(sign) => self.part.apply_as(sense, x, y).and(y.scale(sign.into())),
            Form::Commutator(products) => {
                let (outer, inner, scratch) = &**products;
                scratch.with(x, |[solved, multiplied]| {
                    let outcome = self
                        .part
                        .apply_as(sense, x, solved)
                        .and(outer.with(inner).apply_as(sense, solved, multiplied));
                    outcome.and(self.part.apply_as(sense, multiplied, y))
                })
            }
            Form::Mean(weight, inverse) => {
                self.part.apply_as(sense, x, y)?;
                inverse.update(sense, 1.0, x, *weight, y)
            }
        }
    }
}
