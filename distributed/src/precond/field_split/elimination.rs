//! Products with `D - C M B`, where `M` stands for the inverse of `A` in a system `[A B; C D]`.

use biloba_core::{Block, LinOp, Precision, Product, Result, WideScalar};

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
    fn apply(&self, x: &Block, y: &mut Block) -> Result<()> {
        let Self(Elimination { blocks: [b, c, d], scratch }, inverse) = self;
        scratch.with(x, |[force, response]| {
            let responded = b.multiply(Product::new(x, force)).and(inverse.apply(force, response));
            responded.and(d.multiply(Product::new(x, y))).and(c.subtract(response, y))
        })
    }
}
