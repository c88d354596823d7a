//! Matrix Market files that must be read, and what they hold.

use std::fmt::Write;

use biloba::io::{self, ReadOptions, Reader};
use biloba::{C32, C64, Context, ErrorKind, f16};
use biloba_distributed::comm::testing::{check, rank_test};
use nalgebra::DMatrix;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{Folder, assert_fails, dense, failure, gzip, same_matrix, same_vector};

/// A file in one of the forms that the banner offers, and the matrix that it means.
fn any_file() -> impl Strategy<Value = (String, DMatrix<C64>)> {
    let symmetry = select(&["general", "symmetric", "skew-symmetric", "hermitian"]);
    let field = select(&["real", "integer", "complex", "pattern"]);
    let cells = prop::collection::vec((any::<bool>(), -99..99_i32, -99..99_i32), 64);
    (symmetry, field, any::<[bool; 2]>(), 0..8_usize, 0..8_usize, cells).prop_map(
        |(symmetry, field, [array, upper], m, n, cells)| {
            let (general, array) = (symmetry == "general", array && field != "pattern");
            let n = if general { n } else { m };
            let (mut matrix, mut lines) = (DMatrix::zeros(m, n), Vec::new());
            let places = (0..n).flat_map(|j| (0..m).map(move |i| (i, j)));
            let skip = usize::from(symmetry == "skew-symmetric");
            let given = places.filter(|&(i, j)| general || i >= j + skip).zip(cells);
            for ((i, j), (_, re, im)) in given.filter(|(_, cell)| array || cell.0) {
                let (i, j) = if upper && !array && !general { (j, i) } else { (i, j) };
                let im = if i == j && symmetry == "hermitian" { 0 } else { im };
                let (value, text) = match field {
                    "pattern" => (C64::ONE, String::new()),
                    "integer" => (f64::from(re).into(), format!("{re}")),
                    "real" => ((f64::from(re) / 7.0).into(), format!("{:e}", f64::from(re) / 7.0)),
                    _ => (C64::new(re.into(), im.into()), format!("{re} {im}")),
                };
                match symmetry {
                    "symmetric" => matrix[(j, i)] = value,
                    "skew-symmetric" => matrix[(j, i)] = -value,
                    "hermitian" => matrix[(j, i)] = value.conj(),
                    _ => {}
                }
                matrix[(i, j)] = value;
                let place = if array { String::new() } else { format!("{} {} ", i + 1, j + 1) };
                lines.push(format!("{place}{text}\n{}", if re % 5 == 0 { "% 1\n\n" } else { "" }));
            }
            let (layout, count) = if array {
                ("array", String::new())
            } else {
                ("coordinate", lines.len().to_string())
            };
            let banner = format!("%%MatrixMarket matrix {layout} {field} {symmetry}");
            (format!("{banner}\n{m} {n} {count}\n{}", lines.concat()), matrix)
        },
    )
}

rank_test!(every_layout_field_and_symmetry_is_read, |comm| {
    let folder = Folder::new(comm);
    check(comm, 96, (any_file(), any::<bool>()), |((text, expected), compress)| {
        let path = folder.file("a", if compress { gzip(text) } else { text.into() });
        let matrix = io::read_matrix::<C64>(&folder.ctx, &path)?;
        let vector = io::read_vector::<C64>(&folder.cyclic(expected.nrows()), &path);
        prop_assert!(same_matrix(&matrix, &expected));
        prop_assert!(expected.ncols() == 0 || same_vector(&vector?, &expected));
        Ok(())
    });
});

rank_test!(untidy_files_mean_the_same, |comm| {
    let folder = Folder::new(comm);
    let tidy = "%%MatrixMarket matrix coordinate real general\n2 3 3\n1 1 1\n2 3 0.5\n1 2 -20\n";
    let long_comment = format!("general\n%{}\n", "x".repeat(200_000));
    let changes = [
        ("\n", "\r\n"),
        ("%%M", "\u{feff}%%M"),
        ("%%M", "\n  %M"),
        (" ", " \t "),
        ("\n", " \n\n \t\n  "),
        ("matrix coordinate real general", "MATRIX Coordinate DOUBLE General"),
        ("general\n", "general % from a mesh\n"),
        ("general\n", &long_comment),
        ("0.5\n", "0.5 % half\n% \u{e9}\n"),
        ("1 1 1", "+1 1.0 +1"),
        ("1 1 1", "000000000000000001 1.000e+00 1.0D+00"),
        ("0.5", ".5"),
        ("0.5", "5d-1"),
        ("0.5", "0.500000000000000000000000000000000001"),
        ("-20\n", "-2.E1"),
        ("3\n1 1 1\n", "5\n1 1 0.25\n2 2 0\n1 1 0.75\n"),
    ];
    let expected = dense(&[[1.0, -20.0, 0.0], [0.0, 0.0, 0.5]]);
    let mut files = changes.map(|(old, new)| tidy.replace(old, new).into_bytes()).to_vec();
    files.push([tidy.as_bytes(), b"% caf\xe9 \xff\x00"].concat());
    files.push([gzip(&tidy[..60]), gzip(&tidy[60..])].concat());
    for file in files {
        let matrix = folder.read::<f64>(&file).unwrap();
        assert!(same_matrix(&matrix, &expected), "{}", file.escape_ascii());
    }
});

rank_test!(a_file_of_many_blocks_loses_nothing, [2], |comm| {
    const ROWS: usize = 5000;
    let folder = Folder::new(comm);
    // The padding takes the gzip reader through several rounds with few entries.
    let padding = format!("%{}\n", "-".repeat(850));
    let mut text = format!("%%MatrixMarket matrix array real general\n{ROWS} 2\n");
    (0..2 * ROWS).for_each(|value| write!(text, "{value}\n{padding}").unwrap());
    let expected = DMatrix::from_fn(ROWS, 2, |i, j| C64::from((i + ROWS * j) as f64));
    let (plain, packed) = (folder.file("a", &text), folder.path.join("a.gz"));
    folder.on_first(|| std::fs::write(&packed, gzip(&text)).unwrap());
    for path in [plain, packed] {
        assert!(same_matrix(&io::read_matrix::<f64>(&folder.ctx, path).unwrap(), &expected));
    }
});

rank_test!(a_file_of_several_rounds_loses_nothing, [2], |comm| {
    const REPEATS: usize = 730_000;
    let folder = Folder::new(comm);
    let header = format!("%%MatrixMarket matrix coordinate pattern general\n2 2 {}\n", 3 * REPEATS);
    let path = folder.file("a", header + &"1 1\n2 1\n1 2\n".repeat(REPEATS));
    // One thread takes a million lines in a round.
    let ctx = Context::builder().threads(1).build(comm).unwrap();
    let expected = dense(&[[1.0, 1.0], [1.0, 0.0]]) * C64::from(REPEATS as f64);
    assert!(same_matrix(&io::read_matrix::<f64>(&ctx, path).unwrap(), &expected));
});

rank_test!(vector_objects_are_read_onto_any_partition, |comm| {
    let folder = Folder::new(comm);
    let sparse = "%%MatrixMarket vector coordinate real general\n3 3\n3 1\n1 7\n3 1.5\n";
    for text in [sparse, "%%MatrixMarket vector array real general\n3\n7\n0\n2.5\n"] {
        let reader = Reader::open(&folder.ctx, folder.file("b", text)).unwrap();
        assert!(reader.is_vector() && !reader.is_complex() && reader.shape() == (3, 1));
        let vector = reader.vector::<C32>(&folder.cyclic(3), 0).unwrap();
        assert!(same_vector(&vector, &dense(&[[7.0], [0.0], [2.5]])));
        let too_long = reader.vector::<f64>(&folder.uniform(4), 0);
        assert_fails(too_long, "line 2: the vector is 3 by 1, but it needs 4 rows");
        assert_fails(reader.vector::<f64>(&folder.uniform(3), 1), "no vector 1");
    }
});

rank_test!(values_must_fit_the_scalar_type, |comm| {
    let folder = Folder::new(comm);
    let large = "%%MatrixMarket matrix array real general\n2 1\n1\n65536\n";
    assert!(same_matrix(&folder.read::<f32>(large).unwrap(), &dense(&[[1.0], [65536.0]])));
    assert_eq!(failure(folder.read::<f16>(large)).kind(), ErrorKind::Overflow);
    let complex = "%%MatrixMarket matrix array complex general\n1 1\n1 2\n";
    assert_fails(folder.read::<f64>(complex), "the values are complex");
});

rank_test!(infinity_and_nan_are_read_on_request, |comm| {
    let folder = Folder::new(comm);
    let path = folder.file("b", "%%MatrixMarket matrix array real general\n2 1\n-Inf\nNaN\n");
    let options = ReadOptions::new().allow_non_finite(true);
    let (reader, rows) =
        (Reader::open_with(&folder.ctx, path, options).unwrap(), folder.uniform(2));
    let values = reader.vector::<f64>(&rows, 0).unwrap().to_local_vec().unwrap();
    for (row, value) in rows.owned().zip(values) {
        assert_eq!(value.to_string(), ["-inf", "NaN"][row as usize]);
    }
});
