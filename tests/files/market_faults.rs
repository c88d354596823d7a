//! Matrix Market files that must be refused, with the same line and cause on any number of ranks.

use biloba::io::{self, Reader};
use biloba_distributed::comm::testing::{check, rank_test};
use proptest::prelude::*;

use crate::support::{Folder, assert_fails, failure, gzip};

const GENERAL: &str = "matrix coordinate real general";

fn file(banner: &str, body: &str) -> String {
    format!("%%MatrixMarket {banner}\n{body}")
}

rank_test!(faults_name_their_line_and_cause, |comm| {
    let folder = Folder::new(comm);
    let symmetric = "matrix coordinate real symmetric";
    let giant = format!("2 2 2\n1 1 1\n2 2 {}1\n", "0".repeat(600_000));
    let cases = [
        ("matrix coordinate real", "1 1 0\n", "line 1: the banner needs 4 words"),
        ("matrix sparse real general", "1 1 0\n", "line 1: unknown format \"sparse\""),
        ("matrix array pattern general", "1 1\n", "line 1: an array cannot be a pattern"),
        ("vector array real symmetric", "1\n1\n", "line 1: a vector cannot be symmetric"),
        (GENERAL, "% only\n", "line 3: the file ends before its size line"),
        (GENERAL, "2 2\n", "line 2: expected the size line"),
        (GENERAL, "2 -2 0\n", "line 2: the column count \"-2\" is negative"),
        (symmetric, "2 3 0\n", "line 2: a symmetric matrix must be square"),
        (GENERAL, "2 2 2\n1 1 1\n\n3 1 1\n", "line 5: the row index 3 is outside 1 to 2"),
        (GENERAL, "2 2 1\n1 0 1\n", "line 3: the column index 0 is outside 1 to 2"),
        (GENERAL, "2 2 1\n1 1.5 1\n", "line 3: the column index \"1.5\" is not a whole number"),
        (GENERAL, "2 2 1\n18446744073709551617 1 1\n", "line 3: the row index \"1844"),
        (GENERAL, "2 2 1\n1 1 1,5\n", "line 3: the value \"1,5\" is not a number"),
        (GENERAL, "2 2 1\n1 1 1e\n", "line 3: the value \"1e\" is not a number"),
        (GENERAL, "2 2 1\n1 1 \x1b[0m\n", "line 3: the value \"\\x1b[0m\" is not a number"),
        (GENERAL, "2 2 1\n1 1 1e999\n", "line 3: the value \"1e999\" overflows f64"),
        (GENERAL, "2 2 1\n1 1 nan\n", "line 3: the value NaN is not finite"),
        (GENERAL, "2 2 1\n1 1 -inf\n", "line 3: the value -inf is not finite"),
        (GENERAL, "2 2 1\n1 1 1 0\n", "line 3: expected 3 numbers"),
        (GENERAL, "2 2 2\n1 1\n2\n2 2 1\n", "line 3: expected 3 numbers"),
        (GENERAL, "2 2 3\n1 1 1\n2 2 1\n", "line 4: the file ends after 2 of its 3 entries"),
        (GENERAL, "2 2 1\n1 1 1\n%\n2 2 1\nx\n", "line 5: more entries than the 1 in the header"),
        (GENERAL, &giant, "line 4: the line is longer than the limit"),
        ("matrix array real general", "1 2\n1\n2\n3\n4\n", "line 5: more entries than the 2"),
        ("matrix array real general", "0 2\n1\n", "line 3: more entries than the 0"),
        (symmetric, "2 2 3\n2 1 5\n1 1 1\n1 2 5\n", "line 5: a symmetric file must give one"),
        ("matrix coordinate real skew-symmetric", "2 2 1\n2 2 1\n", "line 3: the diagonal of a"),
        ("matrix coordinate complex hermitian", "2 2 1\n2 2 1 1\n", "line 3: the diagonal of a"),
        ("matrix array complex hermitian", "2 2\n1 0\n1 1\n\n1 1\n", "line 6: the diagonal of a"),
    ];
    for (banner, body, message) in cases {
        folder.assert_refused(file(banner, body), message);
        folder.assert_refused(gzip(file(banner, body)), message);
    }
    folder.assert_refused("", "the file is empty");
    folder.assert_refused("1 1 1\n", "line 1: neither PETSc binary nor Matrix Market");
    folder.assert_refused(file(GENERAL, "1 1 0\n").replace('\n', "\r"), "line 1: lines must end");
});

rank_test!(the_first_of_several_faults_is_reported, |comm| {
    let folder = Folder::new(comm);
    let faults = prop::collection::vec((1..60_usize, any::<bool>()), 1..4);
    check(comm, 48, (faults, 1..70_usize), |(faults, claimed)| {
        let mut lines = vec!["9 1 1.5\n"; 60];
        for &(at, above) in &faults {
            lines[at] = if above { "1 9 1.5\n" } else { "9 1 oops\n" };
        }
        let body = format!("9 9 {claimed}\n{}", lines.concat());
        let error = failure(folder.read::<f64>(file("matrix coordinate real symmetric", &body)));
        let first = faults.iter().fold(claimed, |first, fault| first.min(fault.0));
        prop_assert!(error.to_string().contains(&format!(": line {}: ", first + 3)), "{error}");
        Ok(())
    });
});

rank_test!(a_cut_at_any_byte_is_refused, [3], |comm| {
    let folder = Folder::new(comm);
    let text = file(GENERAL, "3 3 3\n1 1 1.2500e+00\n2 2 -3.5000e-01\n3 3 7.1250e+10\n");
    for whole in [text.trim_end().as_bytes(), &gzip(&text)] {
        assert_eq!(folder.read::<f64>(whole).unwrap().entries(), 3);
        for len in 0..whole.len() {
            assert!(folder.read::<f64>(&whole[..len]).is_err(), "{}", whole[..len].escape_ascii());
        }
    }
    let mut damaged = gzip(&text);
    let checksum = damaged.len() - 8;
    damaged[checksum] ^= 1;
    assert_fails(folder.read::<f64>(damaged), "the gzip stream is damaged");

    let warning = |text: &str| Reader::open(&folder.ctx, folder.file("a", text)).unwrap().warning();
    assert!(warning(text.trim_end()).unwrap().contains("no line end"));
    assert_eq!(warning(&text), None);
});

rank_test!(huge_claims_are_refused_from_the_header, |comm| {
    let folder = Folder::new(comm);
    let cases = [
        (GENERAL, "1000000000000000 1 0", "1000000000000000 by 1 is past the limit"),
        (GENERAL, "1 1000000000000000 0", "1 by 1000000000000000 is past the limit"),
        (GENERAL, "9 9 1000000000000000", "the header claims 1000000000000000 entries"),
        (GENERAL, "9 9 100000000000000000000", "the entry count \"100000000000000000000\" is too"),
        (GENERAL, "2000000000 2000000000 1", "2000000000 rows with 1 entries are past the limit"),
        ("matrix array real general", "2000000000 0", "2000000000 rows with 0 entries"),
        ("matrix array real general", "4294967296 4294967296", "an array of 4294967296 by"),
    ];
    for (banner, size, message) in cases {
        let text = file(banner, &format!("{size}\n1 1 1\n"));
        folder.assert_refused(&text, &format!("line 2: {message}"));
        folder.assert_refused(gzip(text), &format!("line 2: {message}"));
    }
    let wide = folder.file("b", file(GENERAL, "2 2000000000 0\n"));
    assert_fails(io::read_vector::<f64>(&folder.uniform(2), wide), "too sparse for a vector");
});

rank_test!(a_path_must_be_one_regular_file_for_all_ranks, |comm| {
    let folder = Folder::new(comm);
    let open = |name: &str| Reader::open(&folder.ctx, folder.path.join(name));
    assert_fails(open("missing"), "missing: cannot read");
    assert_fails(open("."), "is a directory");
    folder.on_first(|| {
        let made = std::process::Command::new("mkfifo").arg(folder.path.join("pipe")).status();
        assert!(made.unwrap().success());
    });
    assert_fails(open("pipe"), "is a pipe");
    if comm.size() > 1 {
        folder.file("2", file(GENERAL, "2 2 0\n"));
        folder.file("3", file(GENERAL, "3 3 0\n"));
        assert_fails(open(if comm.rank() == 1 { "2" } else { "3" }), "see different files");
        assert_fails(open(if comm.rank() == 1 { "missing" } else { "3" }), "missing: cannot read");
    }
});
