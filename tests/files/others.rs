//! numpy's and scipy's files, Harwell-Boeing files and columns of text. The seeds of the fuzzer were saved by
//! those libraries.

use biloba::comm::testing::rank_test;
use biloba::io::{self, Reader};
use biloba::{C64, Result, Vector};
use nalgebra::DMatrix;

use crate::support::{Folder, assert_fails, dense, gzip, same_matrix, same_vector};

macro_rules! seed {
    ($name:literal) => {
        &include_bytes!(concat!("../../fuzz/seeds/", $name))[..]
    };
}

fn whole() -> DMatrix<C64> {
    dense(&[
        [4.0, -1.0, 0.0, 0.0],
        [-2.0, 5.0, 0.0, 0.0],
        [0.0, 0.0, 6.0, 1.0],
        [0.5, 0.0, 0.0, 7.0],
    ])
}

fn vector(folder: &Folder, contents: impl AsRef<[u8]>) -> Result<Vector<C64>> {
    io::read_vector(&folder.cyclic(4), folder.file("input", contents))
}

rank_test!(sparse_formats_hold_one_matrix, [1, 3], |comm| {
    let folder = Folder::new(comm);
    let (npz, harwell) = (seed!("numpy/csr.npz"), seed!("harwell/scipy.rua"));
    let crlf = String::from_utf8_lossy(harwell).to_lowercase().replace('\n', "\r\n\r\n");
    let others = [
        seed!("numpy/csc.npz"),
        seed!("numpy/coo.npz"),
        seed!("numpy/dia.npz"),
        seed!("numpy/bsr.npz"),
    ];
    for file in [npz, harwell, &gzip(harwell), crlf.as_bytes()].into_iter().chain(others) {
        assert!(same_matrix(&folder.read::<f64>(file).unwrap(), &whole()));
    }
    for file in [npz, harwell] {
        (1..40).for_each(|cut| {
            assert!(folder.read::<f64>(&file[..file.len() - 7 * cut]).is_err(), "{cut}")
        });
    }

    let packed =
        Reader::open(&folder.ctx, folder.file("packed", seed!("harwell/packed.csa"))).unwrap();
    let entries = [(4.0, 1.0), (-1.0, -2.0), (-1.0, -2.0), (5.0, 0.0), (1.0, 2.0), (-3.0, 0.0)];
    let both = DMatrix::from_iterator(2, 3, entries.map(|(re, im)| C64::new(re, im)));
    assert!(same_matrix(&packed.matrix::<C64>().unwrap(), &both.columns(0, 2).into()));
    assert!(same_vector(
        &packed.vector::<C64>(&folder.cyclic(2), 0).unwrap(),
        &both.columns(2, 1).into()
    ));
});

rank_test!(arrays_and_tables_hold_the_same_columns, [1, 3], |comm| {
    let (folder, two) = (Folder::new(comm), DMatrix::from(whole().columns(0, 2)));
    let (one, tables) =
        (DMatrix::from(two.columns(0, 1)), [seed!("table/pandas.csv"), seed!("table/sheet.csv")]);
    let typed: [&[u8]; 6] = [
        b"4 -1\n-2\t5\n\n0 0\n.5 0",
        b"Load cases\n\nx, y,\n4, -1,\n-2, 5,\n,,\n0, 0,\n5e-1, 0,\n",
        b"4\t-1\r-2\t5\r0\t0\r0,5\t0\r",
        b"\"x\" \"y\"\n\"1\" 4 -1\n\"2\" -2 5\n\"3\" 0 0\n\"4\" 0.5 0\n",
        b",0,1\n0,4,-1\n1,-2,5\n2,0,0\n3,0.5,0\n",
        b",,\n,x,y\n,4,-1\n,-2,5\n,0,0\n,0.5,0\n",
    ];
    for file in
        [seed!("numpy/rows.npy"), seed!("numpy/columns.npy")].into_iter().chain(tables).chain(typed)
    {
        assert!(same_vector(&vector(&folder, file).unwrap(), &two), "{}", file.escape_ascii());
    }
    for file in [seed!("numpy/complex.npy"), seed!("table/complex.txt")] {
        assert!(same_vector(&vector(&folder, file).unwrap(), &(&one * C64::new(1.0, 2.0))));
    }
    let integers = vector(&folder, seed!("numpy/integers.npy")).unwrap();
    assert!(same_vector(&integers, &dense(&[[4.0], [-2.0], [0.0], [1.0]])));

    let path = folder.path.join("x.NPY");
    let real =
        io::read_vector::<f64>(&folder.cyclic(4), folder.file("input", seed!("numpy/rows.npy")));
    io::write_vector(&real.unwrap(), &path).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), seed!("numpy/rows.npy"));
    io::write_vector(&vector(&folder, seed!("numpy/complex.npy")).unwrap(), &path).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), seed!("numpy/complex.npy"));
    assert_fails(
        io::write_matrix(&folder.read::<f64>(seed!("numpy/csr.npz")).unwrap(), &path),
        "dense array",
    );
});

rank_test!(what_is_unclear_or_foreign_is_named, [2], |comm| {
    let folder = Folder::new(comm);
    let cases: [(&[u8], &str); 18] = [
        (b"1,5\n2,25\n3\n-4,0\n", "may separate two columns"),
        (b"load\n1,234.5\n2,000\n3,100.25\n4,000\n", "may separate two columns"),
        (b"1,234;1\n5;2\n9;3\n7;4\n", "decimals or thousands"),
        (b"1 7.5\n2 8\n3 9\n4 1\n", "counts the rows"),
        (b"1.5,2\n3,\n4,5\n6,7\n", "line 2: its 1 columns"),
        (b"1.O\n2\n3\n4\n", "line 1: the value \"1.O\" is not a number"),
        (b"b\n1\n#DIV/0!\n3\n4\n5\n", "line 3: the value \"#DIV/0!\""),
        (
            b"x,y\n#DIV/0!,5\n2,1\n3,1\n4,1\n5,1\n",
            "line 2: \"#DIV/0!,5\" may be a title or a damaged row",
        ),
        (b"n/a\n2\n3\n4\n5\n", "a damaged row"),
        (b"b\nabout 1.5\n2\n3\n4\n5\n", "a damaged row"),
        ("\u{ff11}\n2\n3\n4\n5\n".as_bytes(), "line 1: the value"),
        (b"x,y\n,5.5\n2,1\n3,1\n4,1\n", "whose first cell is empty"),
        (b"1\nnan\n3\n4\n", "line 2: the value \"nan\" is not finite"),
        (b"2 2 3\n1 1 4\n2 2 4\n2 1 1\n", "without its \"%%MatrixMarket\" line"),
        (b"MATLAB 5.0 MAT-file\0\0", "loadmat"),
        (b"\x89HDF\r\n\x1a\n", "h5py"),
        (b"0 3 0 3\n0 0 4.0e+00\n", "hypre"),
        (b"\x01\x02\x03\xfe", "a binary file"),
    ];
    cases.into_iter().for_each(|(file, cause)| assert_fails(vector(&folder, file), cause));

    // The archive's directory claims that the first member expands to 4 GB.
    let mut bomb = seed!("numpy/csr.npz").to_vec();
    let directory = bomb.windows(4).position(|it| it == b"PK\x01\x02").unwrap();
    bomb[directory + 27] = 0xf0;
    assert_fails(folder.read::<f64>(bomb), "expands past the limit");
});
