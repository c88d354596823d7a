//! What the headers of a file say, in any format, and the limits on what they may claim.

use std::io::Read;

use biloba_core::{Result, ensure, error};

use super::input::Input;
use super::whole::{Kind, Whole};
use super::{ReadOptions, foreign, market, petsc};

/// Empty rows and the zeros of a vector cost memory but no bytes of a file. So that a short file
/// cannot claim all memory, it gets this many, and some more for each entry that it holds.
const FREE_PLACES: u64 = 1 << 24;
const PLACES_PER_ENTRY: u64 = 16;
/// A vector may always have this many columns, as its length is that of a matrix in memory.
const FREE_COLUMNS: u64 = 16;

/// The bytes by which a format is told.
const TELLING: u64 = 1024;

#[derive(Debug, Hash)]
pub(super) enum Header {
    Market(market::Header),
    Petsc(petsc::Layout),
    Whole(Kind),
}

#[derive(Debug)]
pub(super) enum Contents {
    Market(market::Header),
    Petsc(petsc::Layout),
    Whole(Whole),
}

/// What the header of one object says.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub shape: (u64, u64),
    pub entries: u64,
    pub complex: bool,
    /// Whether its zeros are no entries of a matrix.
    pub is_dense: bool,
    pub is_vector: bool,
}

impl Header {
    pub fn read(input: &Input, options: ReadOptions) -> Result<Self> {
        let mut start = Vec::new();
        // A failure here recurs when the banner is read, and is reported with its line.
        _ = input.contents().take(TELLING).read_to_end(&mut start);
        let Some(index_bytes) = petsc::Layout::index_bytes(&start) else {
            let text = String::from_utf8_lossy(&start).to_ascii_lowercase();
            let text = text.trim_start_matches('\u{feff}').trim_start();
            let is_market =
                text.is_empty() || text.starts_with('%') || text.contains("matrixmarket");
            return match (Kind::of(&start), foreign::describe(&start)) {
                (kind @ (Kind::Npy | Kind::Npz), _) => Ok(Self::Whole(kind)),
                (Kind::Harwell, None) => Ok(Self::Whole(Kind::Harwell)),
                _ if is_market || input.is_member() => {
                    market::Header::read(input).map(Self::Market)
                }
                (_, Some(format)) => Err(error!(Format, "{format}")),
                (kind, None) => Ok(Self::Whole(kind)),
            };
        };
        ensure!(
            !input.is_stream(),
            InvalidInput,
            "a PETSc file is read in parts: decompress it first"
        );
        petsc::Layout::read(input, index_bytes, options.petsc_scalar).map(Self::Petsc)
    }
}

impl Contents {
    pub fn claim(&self, object: usize) -> Claim {
        match self {
            Self::Market(header @ market::Header { shape, entries, .. }) => {
                let (complex, is_vector) = (header.is_complex(), header.is_vector());
                Claim {
                    shape: *shape,
                    entries: *entries,
                    complex,
                    is_dense: header.array,
                    is_vector,
                }
            }
            Self::Petsc(layout) => {
                let object @ petsc::Object { shape, entries, is_vector, .. } =
                    layout.objects[object];
                Claim { shape, entries, complex: object.is_complex(), is_dense: false, is_vector }
            }
            Self::Whole(whole) => whole.claims[object],
        }
    }
}

impl Claim {
    /// Whether it may be split over the ranks.
    pub fn check_rows(self) -> Result<()> {
        let Self { shape: (rows, _), entries, .. } = self;
        ensure!(
            rows <= self.places(),
            Limit,
            "{rows} rows with {entries} entries are past the limit of {FREE_PLACES} rows \
             plus {PLACES_PER_ENTRY} for each entry"
        );
        Ok(())
    }

    /// Whether it may be read as a vector of `len` rows.
    pub fn check_vector(self, len: u64) -> Result<()> {
        let Self { shape: (rows, columns), entries, .. } = self;
        ensure!(
            rows == len,
            InvalidInput,
            "the vector is {rows} by {columns}, but it needs {len} rows"
        );
        ensure!(columns > 0, InvalidInput, "the vector has no columns");
        ensure!(
            columns <= FREE_COLUMNS || rows.max(1).saturating_mul(columns) <= self.places(),
            Limit,
            "{rows} by {columns} with {entries} entries is too sparse for a vector"
        );
        Ok(())
    }

    fn places(self) -> u64 {
        self.entries.saturating_mul(PLACES_PER_ENTRY).saturating_add(FREE_PLACES)
    }
}
