//! Products with `D - C M B`, where `M` stands for the inverse of `A` in a system `[A B; C D]`.

use biloba_core::{Block, LinOp, Precision, Result, Sense, WideScalar};

use crate::Matrix;
use crate::matrix::Rounded;
use crate::precond::scratch::Scratch;

pub(super) struct Elimination {
    blocks: [Rounded; 3],
    scratch: Scratch,
}

impl Elimination {
    /// From `B`, `C` and `D`. Collective.
    pub fn new<W: WideScalar>([b, c, d]: [&Matrix<W>; 3], precision: Precision) -> Result<Self> {
        let blocks =
            [Rounded::new(b, precision)?, Rounded::new(c, precision)?, Rounded::new(d, precision)?];
        Ok(Self { blocks, scratch: Scratch::new(&[b.row_partition(); 2]) })
    }

    pub fn entries(&self) -> u64 {
        self.blocks.iter().map(|block| block.entries).sum()
    }

    /// The operator in which `inverse` is `M`.
    pub fn with<'a>(&'a self, inverse: &'a dyn LinOp) -> impl LinOp + 'a {
        Eliminated(self, inverse)
    }
}

struct Eliminated<'a>(&'a Elimination, &'a dyn LinOp);

impl LinOp for Eliminated<'_> {
    fn apply_as(&self, sense: Sense, x: &Block, y: &mut Block) -> Result<()> {
        let Self(Elimination { blocks: [b, c, d], scratch }, inverse) = self;
        let (b, c) = if sense == Sense::Plain { (b, c) } else { (c, b) };
        scratch.with(x, |[force, response]| {
            let responded =
                b.apply_as(sense, x, force).and(inverse.apply_as(sense, force, response));
            responded.and(d.apply_as(sense, x, y)).and(c.subtract(sense, response, y))
        })
    }
}
