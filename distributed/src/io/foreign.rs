//! Formats that are known by their first bytes, and not read.

use super::market::lines;

const MATLAB: &str = "this is MATLAB's .mat format, which is not read. Convert it with: python -c \"import scipy.io as s; \
                      s.mmwrite('a.mtx', s.loadmat('a.mat')['A'])\"";
const HDF5: &str = "this is an HDF5 file, as MATLAB's -v7.3 also saves, which is not read. Convert a dataset with: python -c \
                    \"import h5py, numpy; numpy.save('a.npy', h5py.File('a.h5')['A'])\", or save it from MATLAB with -v7";
const HYPRE: &str = "this is hypre's IJ text, which is not read. Convert it to Matrix Market with: python -c \"import glob, \
                     numpy as np, scipy as s; i, j, v = np.vstack([np.loadtxt(f, skiprows=1) for f in glob.glob('A.0*')]).T; \
                     s.io.mmwrite('a.mtx', s.sparse.coo_array((v, (i.astype(int), j.astype(int)))))\"";

/// What a file that starts so is, and how to convert it, unless it is text that may be read.
pub(super) fn describe(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [0x89, b'H', b'D', b'F', ..] => HDF5,
        _ if start.starts_with(b"MATLAB 7.3") => HDF5,
        _ if start.starts_with(b"MATLAB 5.0") || is_matlab_4(start) => MATLAB,
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', ..] => {
            "only gzip is read: decompress it with bunzip2"
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "only gzip is read: decompress it with unxz",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "only gzip is read: decompress it with unzstd",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            "this is UTF-16, and text is read in ASCII or UTF-8: convert it with iconv -f UTF-16 -t UTF-8"
        }
        _ if start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) => {
            "this is a binary file, and neither PETSc's nor numpy's"
        }
        _ if is_hypre(start) => HYPRE,
        _ => return None,
    })
}

/// It has no mark: five integers give the type, the shape, whether it is complex, and the length of a name.
fn is_matlab_4(start: &[u8]) -> bool {
    let Some((&[kind, _, _, complex, len], _)) = start.as_chunks().0.split_first_chunk() else {
        return false;
    };
    [u32::from_le_bytes, u32::from_be_bytes].iter().any(|read| {
        let name = start[20..].get(..read(len) as usize).unwrap_or_default();
        read(kind) < 2000
            && read(complex) <= 1
            && matches!(name, [first, .., 0] if first.is_ascii_alphabetic())
    })
}

/// The ranges of the rows and of the columns, and then an entry.
fn is_hypre(start: &[u8]) -> bool {
    let numbers = |line| {
        str::from_utf8(line)
            .unwrap_or("?")
            .split_whitespace()
            .map(|it| it.parse::<i64>().is_ok())
            .collect()
    };
    let first: Vec<Vec<_>> = lines(start).take(2).map(numbers).collect();
    matches!(&first[..], [ranges, entry] if *ranges == [true; 4] && matches!(entry[..], [true, true, _]))
}
