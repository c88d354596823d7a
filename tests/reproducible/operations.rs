//! Reductions, assembly and products.

use biloba::{
    AssemblyPlan, C64, Complex, Ghosts, MatrixNorm, Norm, NullSpace, Partition, Result, Scalar,
    Vector, bf16, f16,
};

use crate::harness::{Machines, Record, Shape, matrix, vector};
use crate::support::Noise;

pub fn agree(machines: &Machines) {
    let everywhere = (2, &[0, 2][..]);
    machines.compare(everywhere, 600, &|partition, record| {
        reductions::<f64>(partition, record)?;
        reductions::<C64>(partition, record)?;
        reductions::<f16>(partition, record)?;
        reductions::<Complex<bf16>>(partition, record)?;
        norms_of_any_size(partition, record)?;
        planned(partition, record)?;
        duplicates(partition, record)
    });
    machines.compare(everywhere, 300, &|partition, record| {
        use Shape::{Arrow, Blocks, Mesh, Stencil, StencilWithStrays};
        for shape in [Stencil, StencilWithStrays, Blocks, Mesh, Arrow] {
            products::<f64>(partition, shape, record)?;
            products::<C64>(partition, shape, record)?;
        }
        products::<f16>(partition, Mesh, record)
    });
    // Large enough for two threads on a rank.
    machines.compare((1, &[1]), 20_000, &|partition, record| {
        let (a, x) = (matrix::<f64>(partition, Shape::Stencil)?, vector(partition, 1, 1)?);
        let mut y = x.duplicate()?;
        a.apply(&x, &mut y)?;
        record.values("long sums", &[x.dot(&y)?.into(), y.norm(Norm::Two)?.into()]);
        record.vector("long product", &y)
    });
}

fn reductions<T: Scalar>(partition: &Partition, record: &mut Record) -> Result<()> {
    let (x, y) = (vector::<T>(partition, 2, 1)?, vector::<T>(partition, 2, 2)?);
    let sums = [x.dot(&y)?, x.conj_dot(&y)?, x.mean()?].map(Scalar::to_c64);
    let norms = [x.norm(Norm::One)?, x.norm(Norm::Two)?].map(C64::from);
    record.values(&format!("sums in {}", T::KIND), &sums);
    record.values(&format!("norms in {}", T::KIND), &norms);

    let (x, y) = (x.gather(0)?, y.gather(0)?);
    if let (Some(x), Some(y)) = (x, y) {
        let (x, y) = (x.map(T::to_c64), y.map(T::to_c64));
        let moduli: f64 = x.iter().map(|x| x.norm()).sum();
        let plain =
            [x.dot(&y), x.dotc(&y), x.sum() / x.len() as f64, moduli.into(), x.norm().into()];
        for (found, plain) in sums.into_iter().chain(norms).zip(plain) {
            assert!((found - plain).norm() < 1e-10, "{found} is not {plain} in {}", T::KIND);
        }
    }
    Ok(())
}

/// Elements that the ranks share out in turn, and a dense product of the result.
fn planned(partition: &Partition, record: &mut Record) -> Result<()> {
    let (comm, n) = (partition.context().comm(), partition.global_len());
    let own: Vec<_> = (0..3 * n).skip(comm.rank()).step_by(comm.size()).collect();
    let elements = own.iter().map(|&i| [i % n, (i + 1) % n, i * i % n]);
    let mut plan =
        AssemblyPlan::from_elements(partition, elements)?.with_dirichlet(&[0, 1, 9], 1.0)?;
    let compute = |element: usize, values: &mut [f64]| {
        let mut noise = Noise(own[element]);
        values.fill_with(|| noise.value(f64::KIND).re);
    };
    let (a, x) = (plan.assemble_with(compute)?, vector::<f64>(partition, 9, 1)?);
    let (mut b, mut y) = (Vector::zeros(partition)?, x.duplicate()?);
    plan.assemble_vector(&mut b, compute)?;
    plan.impose(&*x.view(..1)?, &mut b)?;
    a.apply(&x, &mut y)?;
    y.orthonormalize()?;
    record.vector("planned vector", &b)?;
    record.vector("planned product", &y)
}

/// Each rank's largest entry is of another size, and the squares overflow or underflow.
fn norms_of_any_size(partition: &Partition, record: &mut Record) -> Result<()> {
    for scale in [1e-310, 1e-200, 1.0, 1e290] {
        let entry = |i: u64| 1.05_f64.powi(i as i32) * scale;
        let norm = Vector::from_fn(partition, entry)?.norm(Norm::Two)?;
        let exact = entry(partition.global_len() - 1) / (1.0 - 1.05_f64.powi(-2)).sqrt();
        assert!((norm / exact - 1.0).abs() < 1e-12, "{norm:e} is not {exact:e}");
        record.values(&format!("norm at {scale:e}"), &[norm.into()]);
    }
    Ok(())
}

fn duplicates(partition: &Partition, record: &mut Record) -> Result<()> {
    let (comm, mut noise) = (partition.context().comm(), Noise(3));
    let mut draw =
        || (noise.below(20) as u64 * 30, noise.value(f64::KIND).re, noise.below(comm.size()));
    let own = (0..400).map(|_| draw()).filter(|entry| entry.2 == comm.rank());
    let (rows, values): (Vec<_>, Vec<_>) = own.map(|(row, value, _)| (row, value)).unzip();
    let mut x = vector::<f64>(partition, 1, 4)?;
    x.add_values(rows.iter().copied().zip(values.iter().copied()))?;
    record.vector("added entries", &x)?;
    Ghosts::new(partition, &rows)?.add_to(&mut x, &values)?;
    record.vector("added ghosts", &x)?;
    NullSpace::new(&vector(partition, 3, 5)?)?.remove_from(&mut x)?;
    record.vector("projection", &x)?;
    let fixed: Vec<_> = (0..partition.global_len()).filter(|row| row % 3 > 0).collect();
    let given = vector(partition, 1, 6)?;
    _ = matrix(partition, Shape::Mesh)?.dirichlet_symmetric(&fixed, 1.0, &given, &mut x)?;
    record.vector("Dirichlet correction", &x)
}

fn products<T: Scalar>(partition: &Partition, shape: Shape, record: &mut Record) -> Result<()> {
    let name = |what| format!("{what} of {shape:?} in {}", T::KIND);
    let a = matrix::<T>(partition, shape)?;
    let (x, mut y) = (vector(partition, 2, 1)?, vector(partition, 2, 2)?);
    let [alpha, beta] = [C64::new(0.3, 0.7), C64::new(-1.1, 0.2)].map(T::Wide::from_c64);
    a.apply_add(alpha, &x, beta, &mut y)?;
    record.vector(&name("scaled product"), &y)?;

    // What is left after taking the two terms away again is the old `y`.
    let mut plain = x.duplicate()?;
    a.apply(&x, &mut plain)?;
    record.vector(&name("product"), &plain)?;
    y.axpy(-alpha, &plain)?;
    y.axpy(-beta, &vector(partition, 2, 2)?)?;
    assert!(y.norm(Norm::Max)? <= 8.0 * T::KIND.precision.epsilon() * plain.norm(Norm::Max)?);

    let norms =
        [MatrixNorm::Frobenius, MatrixNorm::One, MatrixNorm::Infinity].map(|norm| a.norm(norm));
    record.values(&name("norms"), &norms.map(|norm| norm.unwrap().into()));
    Ok(())
}
