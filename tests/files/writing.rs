//! The bytes that are written, and that they appear whole or not at all.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use biloba::io::{self, Writer};
use biloba::{Assembly, C64, Matrix, Partition, Scalar, Vector};
use biloba_distributed::comm::testing::{check, rank_test};
use nalgebra::DMatrix;
use proptest::num::f64::{NEGATIVE, NORMAL, POSITIVE, SUBNORMAL, ZERO};
use proptest::prelude::*;

use crate::petsc::{MAT, VEC, integers, reals};
use crate::support::{Folder, assert_fails, dense, own_part, same_matrix, same_vector};

const NAMES: [&str; 3] = ["out.mtx", "out.mtx.gz", "out.petsc"];

fn sparse<T: Scalar>(folder: &Folder, values: &DMatrix<C64>) -> Matrix<T> {
    let rows = folder.cyclic(values.nrows());
    let mut assembly = Assembly::rectangular(&rows, &folder.cyclic(values.ncols()));
    for i in rows.owned() {
        for (j, &value) in values.row(i as usize).iter().enumerate() {
            if value != C64::ZERO {
                assembly.add(i, j as u64, T::from_c64(value));
            }
        }
    }
    assembly.finish().unwrap()
}

fn vector<T: Scalar>(rows: &Partition, values: &DMatrix<C64>) -> Vector<T> {
    let mut vector = Vector::zeros_with_columns(rows, values.ncols()).unwrap();
    let own: Vec<_> = own_part(rows, values).into_iter().map(T::from_c64).collect();
    vector.set_local(&own).unwrap();
    vector
}

rank_test!(the_bytes_do_not_depend_on_the_ranks, |comm| {
    let folder = Folder::new(comm);
    let values = dense(&[[0.0, 0.1], [0.0, 0.0], [-2.0, 1e-30]]);
    let (a, x) = (sparse::<f64>(&folder, &values), vector::<f64>(&folder.cyclic(3), &values));
    let (text, binary) = (folder.path.join("any name"), folder.path.join("OUT.PETSC"));

    io::write_matrix(&a, &text).unwrap();
    let expected =
        "%%MatrixMarket matrix coordinate real general\n3 2 3\n1 2 0.1\n3 1 -2.0\n3 2 1e-30\n";
    assert_eq!(fs::read_to_string(&text).unwrap(), expected);
    io::write_vector(&x, &text).unwrap();
    let expected =
        "%%MatrixMarket matrix array real general\n3 2\n0.0\n0.0\n-2.0\n0.1\n0.0\n1e-30\n";
    assert_eq!(fs::read_to_string(&text).unwrap(), expected);

    let mut writer = Writer::create(&folder.ctx, &binary).unwrap();
    writer.matrix(&a).unwrap();
    writer.vector(&vector::<f32>(&folder.cyclic(2), &dense(&[[0.5], [7.0]]))).unwrap();
    writer.finish().unwrap();
    let expected = [
        integers(4, &[MAT, 3, 2, 3, 1, 0, 2, 1, 0, 1]),
        reals(8, &[0.1, -2.0, 1e-30]),
        integers(4, &[VEC, 2]),
        reals(8, &[0.5, 7.0]),
    ];
    assert_eq!(fs::read(&binary).unwrap(), expected.concat());
});

rank_test!(every_format_reads_back_bit_for_bit, |comm| {
    let folder = Folder::new(comm);
    let part = || POSITIVE | NEGATIVE | NORMAL | SUBNORMAL | ZERO;
    let parts = prop::collection::vec((part(), part()), 18);
    check(comm, 24, (0..7_usize, 1..4_usize, parts, 0..3_usize), |(m, n, parts, format)| {
        let values =
            DMatrix::from_fn(m, n, |i, j| C64::new(parts[3 * i + j].0, parts[3 * i + j].1));
        let path = folder.path.join(NAMES[format]);
        io::write_matrix(&sparse::<C64>(&folder, &values), &path)?;
        let a = io::read_matrix::<C64>(&folder.ctx, &path)?;
        io::write_vector(&vector::<C64>(&folder.cyclic(m), &values), &path)?;
        let x = io::read_vector::<C64>(&folder.uniform(m), &path)?;
        prop_assert!(same_matrix(&a, &values));
        let (got, expected) = (x.to_local_vec()?, own_part(x.partition(), &values));
        prop_assert_eq!(bytemuck::cast_slice::<_, u64>(&got), bytemuck::cast_slice(&expected));
        Ok(())
    });
});

rank_test!(a_vector_of_several_windows_keeps_its_order, [3], |comm| {
    const LEN: usize = 80_000;
    let folder = Folder::new(comm);
    let values = DMatrix::from_fn(LEN, 1, |i, _| C64::from(i as f64));
    for (rows, name) in [(folder.cyclic(LEN), "x.mtx"), (folder.uniform(LEN), "x.petsc")] {
        let path = folder.path.join(name);
        io::write_vector(&vector::<f64>(&rows, &values), &path).unwrap();
        assert!(same_vector(&io::read_vector::<f64>(&rows, &path).unwrap(), &values));
    }
});

rank_test!(sizes_past_32_bits_take_wide_indices, |comm| {
    let folder = Folder::new(comm);
    let text = "%%MatrixMarket matrix coordinate real general\n1 3000000000 1\n1 3000000000 2\n";
    let path = folder.path.join("wide.petsc");
    io::write_matrix(&folder.read::<f64>(text).unwrap(), &path).unwrap();
    let structure = integers(8, &[MAT, 1, 3_000_000_000, 1, 1, 2_999_999_999]);
    assert_eq!(fs::read(path).unwrap(), [structure, reals(8, &[2.0])].concat());
});

rank_test!(an_unfinished_file_leaves_the_old_one_and_no_litter, |comm| {
    let folder = Folder::new(comm);
    let values = dense(&[[1.0], [2.0]]);
    for (count, name) in NAMES.into_iter().enumerate() {
        let path = folder.file(name, "old");
        let mut writer = Writer::create(&folder.ctx, &path).unwrap();
        writer.matrix(&sparse::<f64>(&folder, &values)).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_fails(writer.vector(&vector::<C64>(&folder.uniform(2), &values)), "follow");
        assert_fails(writer.finish(), "an earlier write failed");
        folder.on_first(|| {
            assert_eq!(fs::read(&path).unwrap(), b"old");
            assert_eq!(fs::read_dir(&folder.path).unwrap().count(), count + 1);
        });
    }
    let create = |name| Writer::create(&folder.ctx, folder.path.join(name));
    assert_fails(create("missing/a.mtx"), "missing/a.mtx: cannot write");
    assert_fails(create("."), "cannot write");
    assert_fails(create("a.petsc.gz"), "not compressed");
    assert_fails(create("a.mtx").unwrap().finish(), "no matrix or vector was written");
});

rank_test!(links_and_permissions_survive_a_rewrite, [2], |comm| {
    let folder = Folder::new(comm);
    let (target, link) = (folder.file("target", "old"), folder.path.join("link"));
    folder.on_first(|| {
        fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&target, &link).unwrap();
    });
    io::write_vector(&vector::<f64>(&folder.uniform(1), &dense(&[[1.0]])), &link).unwrap();
    assert!(link.is_symlink() && fs::read(&target).unwrap().ends_with(b"1 1\n1.0\n"));
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
});
