//! The fields of a coupled system, such as velocity and pressure.

use std::sync::Arc;

use biloba_core::{C64, Precision, Result, Scalar, ScalarKind, WideScalar, ensure, error};

use super::{Hints, expect_block_size};
use crate::comm::ReduceOp;
use crate::matrix::{Compact, Extraction, Subset};
use crate::vector::values_at;
use crate::{Matrix, NullSpace, Partition};

const MOST_FIELDS: usize = 64;

#[derive(Clone)]
pub(crate) struct Fields {
    /// The field of each local row.
    pub of_row: Arc<Vec<u8>>,
    pub list: Vec<Field>,
    /// The user's approximation of the last field's Schur complement, divided like that field.
    schur: Option<Wide>,
}

#[derive(Clone)]
pub(crate) struct Field {
    pub rows: Arc<Subset>,
    /// The hints of the field's diagonal block.
    pub hints: Hints,
}

#[derive(Clone)]
enum Wide {
    Real(Matrix<f64>),
    Complex(Matrix<C64>),
}

impl Wide {
    fn of<T: Scalar>(a: &Matrix<T>) -> Result<Self> {
        if T::KIND.complex { a.convert().map(Self::Complex) } else { a.convert().map(Self::Real) }
    }
}

impl Fields {
    /// `of_row` is below [`MOST_FIELDS`]. Collective.
    pub fn new(rows: &Partition, of_row: Vec<u8>) -> Result<Self> {
        let mut used = [false; MOST_FIELDS];
        of_row.iter().for_each(|&field| used[usize::from(field)] = true);
        rows.context().comm().all_reduce_in_place(&mut used, ReduceOp::Max)?;
        let count = used.iter().take_while(|&&used| used).count();
        ensure!(
            !used[count..].contains(&true),
            InvalidInput,
            "no row is in field {count}: fields are numbered from 0, with no gap"
        );
        let field = |number: usize| {
            let rows = Subset::new(rows, |row| usize::from(of_row[row]) == number)?;
            Ok(Field { rows: Arc::new(rows), hints: Hints::default() })
        };
        let list = (0..count).map(field).collect::<Result<_>>()?;
        Ok(Self { of_row: Arc::new(of_row), list, schur: None })
    }

    /// Collective.
    pub fn schur<W: WideScalar>(&self) -> Result<Option<Matrix<W>>> {
        let convert = |given: &Wide| match given {
            Wide::Real(given) => given.convert(),
            Wide::Complex(given) => given.convert(),
        };
        self.schur.as_ref().map(convert).transpose()
    }

    pub fn has_schur(&self) -> bool {
        self.schur.is_some()
    }

    /// The rows of the ascending fields of a `group`, and the hints of their diagonal block.
    /// Collective.
    pub fn joined(&self, whole: &Partition, group: &[usize]) -> Result<Field> {
        if let &[only] = group {
            return Ok(self.list[only].clone());
        }
        let place = |row: usize| group.iter().position(|&field| field == self.of_row[row].into());
        let rows = Subset::new(whole, |row| place(row).is_some())?;
        let of_row = rows.rows.iter().filter_map(|&row| Some(place(row as usize)? as u8));
        let mut fields = Self::new(&rows.partition, of_row.collect())?;
        for (field, &number) in fields.list.iter_mut().zip(group) {
            field.hints = self.list[number].hints.clone();
        }
        fields.schur = self.schur.clone().filter(|_| group.contains(&(self.list.len() - 1)));
        let hints = Hints { fields: Some(Arc::new(fields)), ..Hints::default() };
        Ok(Field { rows: Arc::new(rows), hints })
    }

    /// As [`Hints::converted`]. Collective.
    pub(super) fn converted(&self, kind: ScalarKind) -> Result<Self> {
        let mut fields = self.clone();
        for field in &mut fields.list {
            field.hints = field.hints.converted(kind)?;
        }
        Ok(fields)
    }

    /// The fields after a reordering, in which local row `i` of `new` is row `order[i]` of `old`.
    /// Collective.
    pub(super) fn permuted(&self, [old, new]: [&Partition; 2], order: &[u64]) -> Result<Self> {
        let mut places = vec![[0; 2]; old.local_len()];
        for (field, number) in self.list.iter().zip(0..) {
            field.rows.numbered().for_each(|(row, within)| places[row] = [number, within]);
        }
        let places = values_at(old, &places, 1, order)?;
        let mut fields = Self::new(new, places.iter().map(|place| place[0] as u8).collect())?;
        let mut order = Vec::new();
        for (field, before) in fields.list.iter_mut().zip(&self.list) {
            order = field.rows.rows.iter().map(|&row| places[row as usize][1]).collect();
            let (old, new) = (&before.rows.partition, &field.rows.partition);
            let ones = Compact::selection::<f64>(new, old, order.iter().copied().map(Some))?;
            let is_complex =
                before.hints.near_null_space.iter().any(|it| it.vectors.kind().complex);
            let permutation = match is_complex {
                true => Compact::new(&ones.convert::<C64>()?, Precision::F16),
                false => Compact::new(&ones, Precision::F16),
            };
            field.hints = before.hints.permuted(old, &order, &permutation?)?;
        }
        let last = fields.list.last().map(|field| (&order[..], &field.rows.partition));
        let permute = |(given, last): (&Wide, _)| match given {
            Wide::Real(given) => moved(given, last).map(Wide::Real),
            Wide::Complex(given) => moved(given, last).map(Wide::Complex),
        };
        fields.schur = self.schur.as_ref().zip(last).map(permute).transpose()?;
        Ok(fields)
    }
}

/// The square matrix whose local rows, in a new partition, are those listed. Collective.
fn moved<T: Scalar>(a: &Matrix<T>, rows: (&[u64], &Partition)) -> Result<Matrix<T>> {
    Extraction::submatrix(a, rows, rows)?.take(a)
}

impl<T: Scalar> Matrix<T> {
    /// Gives the field of each of this rank's rows, for [`field_split`](crate::Precond::field_split).
    /// Up to 64 fields are numbered from 0, with no gap. They may be interleaved, and a rank need not
    /// hold any of a field. Collective.
    pub fn with_fields(mut self, fields: &[usize]) -> Result<Self> {
        let (rows, given) = (self.row_partition().clone(), fields.len());
        let narrow = |(row, &field): (u64, &usize)| {
            ensure!(
                field < MOST_FIELDS,
                InvalidInput,
                "row {row} (counting from 0) is in field {field}, but there are at most {MOST_FIELDS}"
            );
            Ok(field as u8)
        };
        let of_row = match rows.local_len() {
            held if held == given => rows.owned().zip(fields).map(narrow).collect(),
            held => Err(error!(InvalidInput, "{given} fields were given for {held} local rows")),
        };
        self.expect_square("a division into fields")?;
        let of_row = self.context().comm().agree(of_row)?;
        self.hints.fields = Some(Arc::new(Fields::new(&rows, of_row)?));
        Ok(self)
    }

    /// How the rows of a [field](Self::with_fields) are divided. They are numbered from 0 in the
    /// matrix's order, and stay on their ranks. Not collective.
    pub fn field_partition(&self, field: usize) -> Result<&Partition> {
        let list = self.hints.fields.as_ref().map_or(&[][..], |fields| &fields.list);
        let missing =
            || error!(InvalidInput, "there is no field {field}: the matrix has {}", list.len());
        list.get(field).map(|field| &field.rows.partition).ok_or_else(missing)
    }

    /// As [`with_block_size`](Self::with_block_size), for the rows of one field. Not collective,
    /// but all ranks must say the same.
    pub fn with_field_block_size(mut self, field: usize, size: usize) -> Result<Self> {
        let rows = self.field_partition(field)?.global_len();
        expect_block_size(rows, size).map_err(|error| error.at(format!("field {field}")))?;
        self.fields_mut().list[field].hints.block_size = Some(size).filter(|&size| size > 1);
        Ok(self)
    }

    /// As [`with_near_null_space`](Self::with_near_null_space), with vectors on one field's
    /// [partition](Self::field_partition). Not collective, but all ranks must say the same.
    pub fn with_field_near_null_space(
        mut self,
        field: usize,
        modes: &NullSpace<T>,
    ) -> Result<Self> {
        let what = format!("the near null space of field {field}");
        self.field_partition(field)?.expect(modes.partition(), &what)?;
        self.fields_mut().list[field].hints.near_null_space = Some(modes.0.clone());
        Ok(self)
    }

    /// Gives an approximation of the last [field's](Self::with_fields) Schur complement, up to its
    /// sign. For slow flow that is the pressure's mass matrix over the viscosity. It has that field's
    /// rows in their order, divided in any way. Collective.
    pub fn with_schur(mut self, schur: &Self) -> Result<Self> {
        let Some(last) = self.hints.fields.as_ref().and_then(|fields| fields.list.last()) else {
            return Err(error!(InvalidInput, "a Schur complement needs fields to be given first"));
        };
        let (field, (height, width)) = (&last.rows.partition, schur.shape());
        let (same, rows) = (schur.context().is_same(self.context()), field.global_len());
        ensure!(same, InvalidInput, "the Schur complement belongs to another context");
        ensure!(
            (height, width) == (rows, rows),
            InvalidInput,
            "the Schur complement is {height} x {width}, but the last field has {rows} rows"
        );
        let given = match [schur.row_partition(), schur.column_partition()] == [field; 2] {
            true => Wide::of(schur)?,
            false => Wide::of(&moved(schur, (&field.owned().collect::<Vec<_>>(), field))?)?,
        };
        self.fields_mut().schur = Some(given);
        Ok(self)
    }

    fn fields_mut(&mut self) -> &mut Fields {
        Arc::make_mut(self.hints.fields.as_mut().expect("a field has been found"))
    }
}
