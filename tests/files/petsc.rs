//! PETSc binary files, built here byte by byte.

use biloba::C64;
use biloba::io::{self, PetscScalar, ReadOptions, Reader};
use biloba_distributed::comm::testing::rank_test;
use nalgebra::DMatrix;

use crate::support::{Folder, assert_fails, dense, gzip, same_matrix, same_vector};

pub const MAT: i64 = 1_211_216;
pub const VEC: i64 = 1_211_214;
const INDEX_SET: i64 = 1_211_218;

/// A 3 by 4 matrix of 4 entries, with an empty row and an unsorted one.
const STRUCTURE: [i64; 11] = [MAT, 3, 4, 4, 3, 0, 1, 3, 0, 1, 2];

pub fn integers(width: usize, values: &[i64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()[8 - width..].to_vec()).collect()
}

pub fn reals(width: usize, values: &[f64]) -> Vec<u8> {
    let encode = |&value: &f64| match width {
        4 => (value as f32).to_be_bytes().to_vec(),
        _ => value.to_be_bytes().to_vec(),
    };
    values.iter().flat_map(encode).collect()
}

fn real_matrix(structure: &[i64]) -> Vec<u8> {
    [integers(4, structure), reals(8, &[1.0, 2.0, 3.0, 4.0])].concat()
}

rank_test!(index_widths_and_scalar_types_are_inferred, |comm| {
    let folder = Folder::new(comm);
    for (index, real, complex) in (0..8).map(|n| (4 << (n & 1), 4 << (n >> 1 & 1), n >= 4)) {
        let unit = C64::new(1.0, if complex { -0.5 } else { 0.0 });
        let scalars = |values: &[f64]| -> Vec<u8> {
            let one = |&v: &f64| reals(real, &[v, v * unit.im][..1 + usize::from(complex)]);
            values.iter().flat_map(one).collect()
        };
        let file = [
            integers(index, &STRUCTURE),
            scalars(&[1.0, 2.0, 3.0, 4.0]),
            integers(index, &[VEC, 3]),
            scalars(&[5.0, 6.0, 7.0]),
            integers(index, &[VEC, 2]),
            reals(real, &[8.0, 9.0]),
        ];
        let reader = Reader::open(&folder.ctx, folder.file("a", file.concat())).unwrap();
        assert_eq!((reader.shape(), reader.is_complex()), ((3, 4), complex));
        assert_eq!((reader.trailing_vectors(), reader.warning()), (2, None));
        let matrix = dense(&[[2.0, 3.0, 0.0, 1.0], [0.0; 4], [0.0, 0.0, 4.0, 0.0]]) * unit;
        assert!(same_matrix(&reader.matrix::<C64>().unwrap(), &matrix));
        let first = reader.vector::<C64>(&folder.cyclic(3), 0).unwrap();
        assert!(same_vector(&first, &(dense(&[[5.0], [6.0], [7.0]]) * unit)));
        let second = reader.vector::<f64>(&reader.vector_partition(1).unwrap(), 1).unwrap();
        assert!(same_vector(&second, &dense(&[[8.0], [9.0]])));
        assert_fails(reader.vector_partition(2), "no vector 2: the file holds 2");
    }
});

rank_test!(the_option_settles_what_sizes_cannot, |comm| {
    let folder = Folder::new(comm);
    let path = folder.file("b", [integers(4, &[VEC, 1]), reals(4, &[1.5, -2.0])].concat());
    let open =
        |scalar| Reader::open_with(&folder.ctx, &path, ReadOptions::new().petsc_scalar(scalar));
    assert!(!open(None).unwrap().is_complex());
    let vector = open("complex-f32".parse().ok()).unwrap().vector::<C64>(&folder.uniform(1), 0);
    assert!(same_vector(&vector.unwrap(), &DMatrix::from_element(1, 1, C64::new(1.5, -2.0))));
    assert_fails(open(Some(PetscScalar::ComplexF64)), "cut off at byte 16");

    let no_entries = [integers(4, &[MAT, 1, 1, 0, 0, VEC, 1]), reals(4, &[1.0])].concat();
    folder.assert_refused(no_entries, "the values may be f32 or complex-f32: say which");
});

rank_test!(values_that_look_like_an_object_are_never_misread_silently, |comm| {
    let folder = Folder::new(comm);
    // One complex value, with an id where a value in f32 or in f64 would end.
    let file = |words: &[i64]| [integers(4, &[VEC, 1]), integers(4, words)].concat();
    let (after_f32, after_f64) = (file(&[1 << 30, INDEX_SET, 0, 0]), file(&[0, 0, INDEX_SET, 0]));
    folder.assert_refused(after_f32.clone(), "the values may be complex-f64 or f32: say which");
    let reader = Reader::open(&folder.ctx, folder.file("a", after_f64)).unwrap();
    assert!(reader.warning().unwrap().contains("if they are values in complex-f64, say so"));

    let options = ReadOptions::new().petsc_scalar(PetscScalar::ComplexF64);
    let reader = Reader::open_with(&folder.ctx, folder.file("b", after_f32), options).unwrap();
    let value = C64::from(f64::from_bits(1 << 62 | INDEX_SET as u64));
    let vector = reader.vector::<C64>(&folder.uniform(1), 0).unwrap();
    assert!(same_vector(&vector, &DMatrix::from_element(1, 1, value)));
});

rank_test!(dense_matrices_go_row_after_row_and_other_objects_are_reported, |comm| {
    let folder = Folder::new(comm);
    let file = [real_matrix(&[MAT, 2, 2, -1]), integers(4, &[INDEX_SET, 1, 0])].concat();
    let (path, expected) = (folder.file("a", file), dense(&[[1.0, 2.0], [3.0, 4.0]]));
    let reader = Reader::open(&folder.ctx, &path).unwrap();
    assert!(reader.warning().unwrap().ends_with("from byte 48 on are not read"));
    assert!(same_matrix(&reader.matrix::<f64>().unwrap(), &expected));
    assert!(same_vector(&io::read_vector::<f64>(&folder.cyclic(2), &path).unwrap(), &expected));
});

rank_test!(faults_name_their_byte_and_cause, |comm| {
    let folder = Folder::new(comm);
    let changes = [
        (0, INDEX_SET, "PETSc class 1211218 is not a matrix or a vector"),
        (1, -3, "the header at byte 0 has the negative size -3"),
        (3, (i32::MAX - 1).into(), "the file is cut off at byte 76"),
        (5, -1, "byte 20: row 1 claims -1 of the matrix's 4 entries"),
        (5, 1, "the row lengths add up to 5, but the header claims 4 entries"),
        (8, -1, "byte 32: row 0 has the column index -1"),
        (10, 4, "byte 40: row 2 has the column index 4"),
    ];
    for (at, value, message) in changes {
        let mut structure = STRUCTURE;
        structure[at] = value;
        folder.assert_refused(real_matrix(&structure), message);
    }
    let whole = real_matrix(&STRUCTURE);
    folder
        .assert_refused([&whole[..68], &reals(8, &[f64::NAN])].concat(), "byte 68: the value NaN");
    folder.assert_refused([&whole[..], b"rest"].concat(), "in f64, a matrix of 3 by 4 with 4");
    folder.assert_refused(gzip(&whole), "a PETSc file is read in parts");
    for huge in [1_000_000_000_000_000, i64::MAX - 1] {
        for header in
            [[MAT, huge, 1, 0], [MAT, 0, 0, huge], [MAT, huge, huge, -1], [VEC, huge, 0, 0]]
        {
            folder.assert_refused(integers(8, &header), "the file is cut off at byte 32");
        }
    }
    let options = ReadOptions::new().petsc_scalar(PetscScalar::F64);
    for len in 0..whole.len() {
        assert!(Reader::open_with(&folder.ctx, folder.file("a", &whole[..len]), options).is_err());
    }
});
