use biloba::ErrorKind::{InvalidInput, Overflow};
use biloba::comm::testing::{check, rank_test};
use biloba::{
    Assembly, C64, Context, Matrix, MatrixNorm, Partition, Rows, Scalar, Symmetry, Vector, f16,
    problems,
};
use nalgebra::DMatrix;
use nalgebra_sparse::CsrMatrix;
use proptest::prelude::*;

use crate::layout::{Layout, all_hold, assert_fails, close, context, holds, whole_vector};
use crate::support::{Noise, for_each_scalar};

/// Triplets and element blocks of whole numbers, with repeats, each given by a random rank.
pub fn assemble<T: Scalar>(
    rows: &Partition,
    columns: &Partition,
    noise: &mut Noise,
) -> (Matrix<T>, DMatrix<C64>) {
    let (comm, height, width) =
        (rows.context().comm(), rows.global_len() as usize, columns.global_len() as usize);
    let (mut assembly, mut whole) =
        (Assembly::rectangular(rows, columns), DMatrix::zeros(height, width));
    for _ in 0..if width == 0 { 0 } else { height } {
        let is: Vec<_> = (0..1 + noise.below(2)).map(|_| noise.below(height) as u64).collect();
        let js: Vec<_> = (0..1 + noise.below(3)).map(|_| noise.below(width) as u64).collect();
        let mut values = Vec::new();
        for (&i, &j) in is.iter().flat_map(|i| js.iter().map(move |j| (i, j))) {
            let value = noise.whole(T::KIND);
            whole[(i as usize, j as usize)] += value;
            values.push(T::from_c64(value));
        }
        match values[..] {
            _ if noise.below(comm.size()) != comm.rank() => {}
            [value] => assembly.add(is[0], js[0], value),
            _ => assembly.add_block(&is, &js, &values),
        }
    }
    (assembly.finish().unwrap(), whole)
}

/// Whether this rank's rows are sorted, and those of `expected`. Not collective.
pub fn has_rows<T: Scalar>(a: &Matrix<T>, expected: &DMatrix<C64>) -> bool {
    a.row_partition().owned().enumerate().all(|(local, i)| {
        let mut dense = vec![C64::ZERO; expected.ncols()];
        a.row(local).for_each(|(j, value)| dense[j as usize] = value.to_c64());
        a.row(local).is_sorted_by(|left, right| left.0 < right.0)
            && dense.iter().eq(expected.row(i as usize).iter())
    })
}

fn match_nalgebra<T: Scalar>(context: &Context) {
    let comm = context.comm();
    let strategy = (Layout::any(20), prop::option::of(Layout::any(20)), 1..4usize, any::<u64>());
    check(comm, 12, strategy, |(rows, columns, vectors, seed)| {
        let (rows, noise) = (rows.partition(context), &mut Noise(seed));
        let columns = columns.map_or(rows.clone(), |columns| columns.partition(context));
        let (a, whole) = assemble::<T>(&rows, &columns, noise);
        let (mut x, whole_x) = whole_vector::<T>(&columns, vectors, noise);
        let (mut y, whole_y) = whole_vector::<T>(&rows, vectors, noise);
        let (z, whole_z) = whole_vector::<T>(&rows, vectors, noise);
        let (alpha, beta) = (noise.whole(T::KIND), noise.whole(T::KIND));

        a.apply_add(T::Wide::from_c64(alpha), &x, T::Wide::from_c64(beta), &mut y)?;
        let mut checks =
            vec![("scaled product", holds(&y, &(&whole * &whole_x * alpha + whole_y * beta)))];
        y.fill(T::from_real(f64::NAN))?;
        a.apply(&x, &mut y)?;
        a.apply_adjoint(&z, &mut x)?;

        let moduli = whole.map(C64::norm);
        let diagonal = DMatrix::from_fn(whole.nrows(), 1, |i, _| {
            whole.get((i, i)).copied().unwrap_or_default()
        });
        let sparse = CsrMatrix::from(&whole.map(T::from_c64));
        let dense = |gathered: CsrMatrix<T>| {
            DMatrix::from_fn(whole.nrows(), whole.ncols(), |i, j| {
                gathered.index_entry(i, j).into_value().to_c64()
            })
        };
        let mut backwards = Rows::default();
        for local in 0..rows.local_len() {
            backwards.push(a.row(local).collect::<Vec<_>>().into_iter().rev());
        }
        checks.extend([
            ("product", holds(&y, &(&whole * whole_x))),
            ("adjoint product", holds(&x, &(whole.adjoint() * whole_z))),
            ("rows", has_rows(&a, &whole)),
            ("diagonal", holds(&a.diagonal()?, &diagonal)),
            ("Frobenius norm", close(a.norm(MatrixNorm::Frobenius)?, whole.norm())),
            ("1-norm", close(a.norm(MatrixNorm::One)?, moduli.row_sum().fold(0.0, f64::max))),
            (
                "infinity norm",
                close(a.norm(MatrixNorm::Infinity)?, moduli.column_sum().fold(0.0, f64::max)),
            ),
            ("conversion", has_rows(&a.convert::<C64>()?, &whole)),
            (
                "copy of nalgebra's",
                has_rows(&Matrix::from_nalgebra(&rows, &columns, &sparse)?, &whole),
            ),
            ("unsorted rows", has_rows(&Matrix::from_rows(&rows, &columns, backwards)?, &whole)),
            ("gather", a.gather(0)?.map(dense) == (comm.rank() == 0).then(|| whole.clone())),
        ]);
        all_hold(&checks)
    });
}

/// Halos far above the size at which MPI stops sending eagerly.
fn large_halos_arrive(context: &Context) {
    let n = 60_000;
    let partition = Partition::uniform(context, n).unwrap();
    let mut reversal = Assembly::new(&partition);
    reversal.extend(partition.owned().flat_map(|i| [(i, i, 2.0), (n - 1 - i, i, 1.0)]));
    let (x, mut y) =
        (Vector::from_fn(&partition, |i| i as f64).unwrap(), Vector::zeros(&partition).unwrap());
    reversal.finish().unwrap().apply(&x, &mut y).unwrap();
    assert!(partition.owned().zip(y.to_local_vec().unwrap()).all(|(i, y)| y == (i + n - 1) as f64));
}

fn half_rows_are_rounded_once(context: &Context) {
    let partition = Partition::uniform(context, 4).unwrap();
    let mut a = Assembly::new(&partition);
    if context.comm().rank() == 0 {
        a.add_block(
            &[0],
            &[0, 1, 2, 3],
            &[60_000.0, 60_000.0, -60_000.0, -59_968.0].map(f16::from_f32),
        );
    }
    let (x, mut y) =
        (Vector::from_fn(&partition, |_| f16::ONE).unwrap(), Vector::zeros(&partition).unwrap());
    a.finish().unwrap().apply(&x, &mut y).unwrap();
    assert_eq!(y.mean(), Ok(8.0));
}

fn symmetry_is_recognised(context: &Context) {
    let partition = Partition::uniform(context, 2).unwrap();
    let symmetry = |values: [C64; 4]| {
        let whole = CsrMatrix::from(&DMatrix::from_row_slice(2, 2, &values));
        Matrix::from_nalgebra(&partition, &partition, &whole).unwrap().symmetry().unwrap()
    };
    let (zero, one, i) = (C64::ZERO, C64::ONE, C64::I);
    assert_eq!(symmetry([one, i, -i, one]), Symmetry::Hermitian);
    assert_eq!(symmetry([one, i, i, one]), Symmetry::Symmetric);
    assert_eq!(symmetry([zero, one, -one, zero]), Symmetry::SkewSymmetric);
    assert_eq!(symmetry([one, one, zero, one]), Symmetry::General);

    let line = |n| DMatrix::from_fn(n, n, |i, j| C64::from([2.0, -1.0, 0.0][i.abs_diff(j).min(2)]));
    let plane =
        DMatrix::identity(4, 4).kronecker(&line(3)) + line(4).kronecker(&DMatrix::identity(3, 3));
    assert!(has_rows(&problems::poisson::<f32>(context, &[3, 4]).unwrap(), &plane));
}

fn mistakes_reach_every_rank(context: &Context) {
    let partition = Partition::uniform(context, 3).unwrap();
    let on_last_rank = |add: fn(&mut Assembly<f16>)| {
        let mut assembly = Assembly::new(&partition);
        if context.comm().rank() + 1 == context.comm().size() {
            add(&mut assembly);
        }
        assembly.finish()
    };
    assert_fails(on_last_rank(|a| a.add(3, 0, f16::ONE)), InvalidInput, "row 3 is out of range");
    assert_fails(on_last_rank(|a| a.add(0, 7, f16::ONE)), InvalidInput, "column 7 is out of range");
    assert_fails(
        on_last_rank(|a| a.add_block(&[0, 1], &[0], &[f16::ONE])),
        InvalidInput,
        "2 x 1 block",
    );
    assert_fails(on_last_rank(|a| a.extend([(1, 2, f16::MAX); 2])), Overflow, "row 1, column 2");
    let bad_offsets = Rows::new(vec![0; partition.local_len() + 1], vec![0], vec![1.0]);
    assert_fails(
        Matrix::from_rows(&partition, &partition, bad_offsets),
        InvalidInput,
        "offsets end at 0",
    );

    let mut large = Assembly::new(&partition);
    large.add(2, 0, 1e5);
    let large = large.finish().unwrap();
    assert_fails(large.convert::<f16>(), Overflow, "row 2, column 0");
    let short = Vector::zeros(&Partition::uniform(context, 2).unwrap()).unwrap();
    assert_fails(
        large.apply(&short, &mut Vector::zeros(&partition).unwrap()),
        InvalidInput,
        "x has 2 rows",
    );
}

rank_test!(matrices_match_nalgebra, |comm| {
    let context = context(comm);
    for_each_scalar!(match_nalgebra(&context));
});

rank_test!(matrices_at_the_edges, |comm| {
    let context = context(comm);
    large_halos_arrive(&context);
    half_rows_are_rounded_once(&context);
    symmetry_is_recognised(&context);
    mistakes_reach_every_rank(&context);
});
