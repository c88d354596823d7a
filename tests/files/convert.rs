//! `biloba convert`, run as a user would.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::petsc::{MAT, VEC, integers, reals};

/// The exit status, the messages and the output of converting `input` to a file named `output`.
fn convert(input: impl AsRef<[u8]>, output: &str) -> (i32, String, Option<Vec<u8>>) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("input"), input).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_biloba"));
    let done = command.args(["convert", "input", output]).current_dir(&folder).output().unwrap();
    let written = fs::read(folder.path().join(output)).ok();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1 + usize::from(written.is_some()));
    (done.status.code().unwrap(), String::from_utf8(done.stderr).unwrap(), written)
}

fn vector(values: &[f64]) -> Vec<u8> {
    [integers(4, &[VEC, values.len() as i64]), reals(8, values)].concat()
}

#[test]
fn trailing_vectors_are_carried_over_or_reported() {
    let matrix = [integers(4, &[MAT, 1, 1, 1, 1, 0]), reals(8, &[f64::INFINITY])].concat();
    let cases = [
        (matrix, "coordinate real general\n1 1 1\n1 1 inf\n"),
        (vector(&[5.0]), "array real general\n1 1\n5.0\n"),
    ];
    for (first, text) in cases {
        let input = [first, vector(&[1.0]), vector(&[2.0, 3.0])].concat();
        assert_eq!(convert(&input, "a.petsc"), (0, String::new(), Some(input.clone())));
        let (status, message, written) = convert(&input, "a.mtx");
        assert_eq!((status, written), (0, Some(format!("%%MatrixMarket matrix {text}").into())));
        assert!(message.contains("left out 2 vectors"), "{message}");
    }
}

#[test]
fn a_failure_names_its_cause_and_writes_nothing() {
    let cut = "%%MatrixMarket matrix array real general\n2 1\n1\n";
    for (output, cause) in [("a.mtx", "input: line 3: the file ends"), ("a.txt", "must end with")] {
        let (status, message, written) = convert(cut, output);
        assert_eq!((status, written), (2, None));
        assert!(message.contains(cause), "{message}");
    }
}
