//! Work vectors that are made at the first application, and kept while its shape stays the same.

use std::sync::Mutex;

use biloba_core::parallel::lock;
use biloba_core::{Block, Result};

use crate::{Context, Partition};

pub(super) struct Scratch {
    context: Context,
    rows: Vec<usize>,
    blocks: Mutex<Vec<Block>>,
}

impl Scratch {
    /// A vector on each partition, of which there is at least one.
    pub fn new(partitions: &[&Partition]) -> Self {
        let rows = partitions.iter().map(|rows| rows.local_len()).collect();
        Self { context: partitions[0].context().clone(), rows, blocks: Mutex::default() }
    }

    /// Calls `work` with the vectors, which have the type and the columns of `like`. Collective.
    pub fn with_all(
        &self,
        like: &Block,
        work: impl FnOnce(&mut [Block]) -> Result<()>,
    ) -> Result<()> {
        let (mut blocks, kind, columns) = (lock(&self.blocks), like.kind(), like.columns());
        if blocks.first().is_none_or(|first| (first.kind(), first.columns()) != (kind, columns)) {
            let zeros = |&rows| Block::zeros(self.context.device(), kind, rows, columns);
            *blocks = self.context.comm().agree(self.rows.iter().map(zeros).collect())?;
        }
        work(&mut blocks)
    }

    /// As `with_all`, with the `N` vectors as an array.
    pub fn with<const N: usize>(
        &self,
        like: &Block,
        work: impl FnOnce(&mut [Block; N]) -> Result<()>,
    ) -> Result<()> {
        self.with_all(like, |blocks| work(blocks.try_into().expect("there are N")))
    }
}
