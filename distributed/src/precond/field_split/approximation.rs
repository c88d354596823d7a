//! Approximate inverses of the Schur complement `S = D - C A⁻¹ B` of a system `[A B; C D]`.
//!
//! H. Elman, V. E. Howle, J. Shadid, R. Shuttleworth and R. Tuminaro, "Block preconditioners based on
//! approximate commutators", SIAM J. Sci. Comput. 27(5), 2006. The fitted one has the form of
//! J. Cahouet and J.-P. Chabard, Int. J. Numer. Methods Fluids 8(8), 1988.

use biloba_core::{Block, C64, Column, ErrorKind, LinOp, Operand, Result, Step, WideScalar, error};

use super::elimination::Elimination;
use super::saddle_point::SaddlePoint;
use crate::matrix::Rounded;
use crate::precond::Kind;
use crate::precond::part::Part;
use crate::precond::scratch::Scratch;
use crate::{Matrix, Precond, Schur, View};

/// The fitted weight is this many times that which is right for the smoothest pressures. Too small a
/// weight leaves many small eigenvalues, and too large a one only a few large ones.
const OVERWEIGHT: f64 = 4.0;

/// The user's matrix is kept if it is right within this factor for a smooth pressure.
const CLOSE_ENOUGH: f64 = 3.0;

pub(super) struct Approximation<W: WideScalar> {
    pub schur: Schur,
    part: Part<W>,
    form: Form,
    notes: Vec<String>,
}

/// What is made of the `part`.
enum Form {
    Scaled(f64),
    /// With `diag(A)⁻¹ A diag(A)⁻¹` for the inverse of `A`, the complement stands between two solves.
    Commutator(Box<(Elimination, Rounded, Scratch)>),
    /// Its weight, and the weighted inverse of the diagonal.
    Mean(f64, Block),
}

impl<W: WideScalar> Approximation<W> {
    /// `config` is for the matrix that stands for the complement. Collective.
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

    /// A fitted one also compares the given matrix with the complement. Collective.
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
                // If the energies are not numbers, this is 1.
                let weight = (OVERWEIGHT * share_of(&selfp)?).min(1.0);
                notes.push(format!("weight {weight:.1e}, and the rest for its diagonal"));
                let invert = |&entry: &W| {
                    if entry.is_zero() { entry } else { W::from_real(1.0 - weight).divide(entry) }
                };
                let inverse: Vec<_> = diagonal.iter().map(invert).collect();
                let inverse = Block::from_slice(d.context().device(), &inverse);
                Form::Mean(weight, d.context().comm().agree(inverse)?)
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
    fn apply(&self, x: &Block, y: &mut Block) -> Result<()> {
        match &self.form {
            Form::Scaled(1.0) => self.part.apply(x, y),
            Form::Scaled(sign) => self.part.apply(x, y).and(y.scale(sign.into())),
            Form::Commutator(products) => {
                let (outer, inner, scratch) = &**products;
                scratch.with(x, |[solved, multiplied]| {
                    let outcome =
                        self.part.apply(x, solved).and(outer.with(inner).apply(solved, multiplied));
                    outcome.and(self.part.apply(multiplied, y))
                })
            }
            Form::Mean(weight, inverse) => {
                self.part.apply(x, y)?;
                (0..x.columns()).try_for_each(|j| {
                    let scaled =
                        Operand { values: Column::new(1, j), weights: Some(Column::new(2, 0)) };
                    let step = Step::Update {
                        y: Column::new(0, j),
                        alpha: C64::ONE,
                        x: scaled,
                        beta: weight.into(),
                    };
                    y.write(step, &[x, inverse])
                })
            }
        }
    }
}
