//! The product of a distributed matrix on a device, with its halo exchange overlapped.

use std::slice;
use std::sync::Arc;

use biloba_core::cpu::BoundaryRows;
use biloba_core::cpu::convert_bytes;
use biloba_core::events::{self, Activity, Cost};
use biloba_core::memory::{self, Buffer};
use biloba_core::{
    Block, C64, Column, CsrView, DeviceHalo, DeviceMatrix, FusedDot, HaloView, Pass, Precision,
    Product, Result, ScalarKind, Sense, Step, Storage, WideScalar,
};

use super::structure::Structure;
use crate::comm::Neighbors;
use crate::context::strategy::Order;
use crate::{Context, Matrix};

/// How many shapes of vector keep their buffers. A solve uses two: its own type, and the wide one.
const KEPT_SHAPES: usize = 4;

/// A matrix in its device's format, with the buffers of its products.
pub(crate) struct Multiplier {
    blocks: Blocks,
    buffers: Vec<Buffers>,
    structure: Arc<Structure>,
    is_complex: bool,
    /// Made from the stored values, when it is first applied. A transposed sweep over a format would be
    /// far slower, and its sums would depend on the threads.
    adjoint: Option<Box<Self>>,
}

struct Blocks {
    context: Context,
    local: Box<dyn DeviceMatrix>,
    halo: Box<dyn DeviceHalo>,
    /// In a reproducible context, what takes the place of the halo block's product.
    boundary_rows: Option<BoundaryRows>,
    neighbors: Neighbors,
    precision: Precision,
    stored_bytes: usize,
    exports: usize,
    ghosts: usize,
}

/// For vectors of one type and number of columns.
struct Buffers {
    shape: (ScalarKind, usize),
    packed: Packed,
    /// `x` and `y` in f32, if they are of a half type. A row that has entries in both blocks is
    /// then rounded once like any other, and no kernel has to gather half values.
    widened: Option<(Block, Block)>,
}

/// The halo's values, as they travel.
struct Packed {
    outgoing: Block,
    incoming: Block,
    /// Room for `A x`, in a reproducible context.
    plain: Option<Block>,
    #[cfg(feature = "cuda")]
    staging: Option<crate::comm::Staging>,
}

impl Multiplier {
    /// From the local block and the halo block. The values go where those of `old` were, which was
    /// made for the same pattern and type, if they suit its format. Collective.
    pub(super) fn load(
        old: Option<Self>,
        structure: &Arc<Structure>,
        [local, halo]: [CsrView<'_>; 2],
        precision: Precision,
    ) -> Result<Self> {
        let _step = events::step("format");
        let context = structure.rows.context();
        let halo =
            HaloView { exports: &structure.exports, rows: &structure.halo_rows, entries: halo };
        let device = context.device();
        let boundary_rows = || {
            let column = &|slot| structure.column(slot);
            let make = || BoundaryRows::new(context.cpu(), local, halo, precision, column);
            (context.strategy().order == Order::Global).then(make).transpose()
        };
        if let Some(mut old) = old.filter(|old| old.blocks.precision == precision) {
            old.adjoint = None;
            let blocks = &mut old.blocks;
            let mut reload = || {
                if !blocks.local.reload(local)? {
                    blocks.local = device.load_matrix(local, precision)?;
                    blocks.stored_bytes = blocks.local.storage().bytes;
                }
                if !blocks.halo.reload(halo.entries)? {
                    blocks.halo = device.load_halo(halo, precision)?;
                }
                boundary_rows().map(|rows| blocks.boundary_rows = rows)
            };
            return context.comm().agree_later(reload()).map(|()| old);
        }
        let is_complex = local.kind().complex;
        let load = || {
            Ok((
                device.load_matrix(local, precision)?,
                device.load_halo(halo, precision)?,
                boundary_rows()?,
            ))
        };
        let (local, halo, boundary_rows) = context.comm().agree_later(load())?;
        let blocks = Blocks {
            context: context.clone(),
            precision,
            stored_bytes: local.storage().bytes,
            local,
            halo,
            boundary_rows,
            neighbors: structure.neighbors.clone(),
            exports: structure.exports.len(),
            ghosts: structure.ghosts.len(),
        };
        Ok(Self {
            blocks,
            buffers: Vec::new(),
            structure: structure.clone(),
            is_complex,
            adjoint: None,
        })
    }

    /// Itself, or that of the adjoint. Collective.
    pub(crate) fn in_sense(&mut self, sense: Sense) -> Result<&mut Self> {
        if sense == Sense::Plain {
            return Ok(self);
        }
        if self.adjoint.is_none() {
            let _step = events::step("adjoint");
            let made =
                if self.is_complex { self.transposed::<C64>() } else { self.transposed::<f64>() }?;
            self.blocks.context.comm().settle()?;
            self.adjoint = Some(made.into());
        }
        Ok(self.adjoint.as_mut().expect("it has been made"))
    }

    fn transposed<W: WideScalar>(&self) -> Result<Self> {
        let Blocks { context, local, halo, precision, .. } = &self.blocks;
        let widened = |stored: Buffer, from: Precision| {
            let (from, stored) = (W::KIND.with(from), stored.view::<u8>());
            let mut values = memory::zeros::<W>(stored.len() / from.bytes())?;
            convert_bytes(
                context.cpu().simd(),
                from,
                stored,
                W::KIND,
                memory::cast_mut(&mut values),
            );
            Ok(values)
        };
        let unpack = || {
            let own = widened(local.unpack(&self.structure.local)?, local.storage().precision)?;
            Ok((own, widened(halo.unpack()?, *precision)?))
        };
        let (local, halo) = context.comm().agree(unpack())?;
        let adjoint = Matrix::from_parts(self.structure.clone(), local, halo).adjoint()?;
        adjoint.multiplier_in(*precision)
    }

    pub(crate) fn storage(&self) -> Storage {
        self.blocks.local.storage()
    }

    /// Collective. A kernel's failure is returned only on its own rank, after the exchange.
    pub(crate) fn multiply(
        &mut self,
        product: Product<'_>,
        dot: Option<FusedDot<'_>>,
    ) -> Result<()> {
        let _event = self
            .blocks
            .context
            .cpu()
            .recorder()
            .begin(Activity::Product, || self.blocks.traffic(&product));
        let _guard = self.blocks.context.comm().guard();
        let Product { alpha, x, beta, addends, y } = product;
        let shape = (x.kind(), x.columns());
        if !self.buffers.iter().any(|buffers| buffers.shape == shape) {
            self.buffers.truncate(KEPT_SHAPES - 1);
            self.buffers.insert(0, self.blocks.context.comm().agree(self.blocks.buffers(x, y))?);
        }
        let buffers = self.buffers.iter_mut().find(|buffers| buffers.shape == shape);
        let Buffers { packed, widened, .. } = buffers.expect("just made");
        let Some((wide_x, wide_y)) = widened else {
            return self.blocks.multiply(Product { alpha, x, beta, addends, y }, dot, packed);
        };
        let widened =
            wide_x.assign(x).and(if beta == C64::ZERO { Ok(()) } else { wide_y.assign(y) });
        let product = Product { alpha, beta, ..Product::new(wide_x, wide_y) };
        widened.and(self.blocks.multiply(product, None, packed))?;
        addends.iter().try_for_each(|&(factor, addend)| wide_y.update(factor, addend, C64::ONE))?;
        y.assign(wide_y)?;
        dot.map_or(Ok(()), |dot| dot.add_unfused(y))
    }
}

impl Blocks {
    fn traffic(&self, Product { x, y, beta, addends, .. }: &Product<'_>) -> Cost {
        let row_bytes = x.kind().bytes() * x.columns();
        let others = addends.iter().filter(|(_, addend)| !std::ptr::eq(*addend, *x)).count();
        let rows = x.rows() + y.rows() * (1 + usize::from(*beta != C64::ZERO) + others);
        Cost {
            memory_bytes: self.stored_bytes + rows * row_bytes,
            messages: self.neighbors.messages(),
            message_bytes: self.exports * row_bytes,
            ..Cost::default()
        }
    }

    fn buffers(&self, x: &Block, y: &Block) -> Result<Buffers> {
        let (kind, columns) = (x.kind().compute(), x.columns());
        let block = |rows, columns| Block::zeros(self.context.device(), kind, rows, columns);
        let widened =
            (kind != x.kind()).then(|| Ok((block(x.rows(), columns)?, block(y.rows(), columns)?)));
        let (outgoing, incoming) =
            (block(self.exports * columns, 1)?, block(self.ghosts * columns, 1)?);
        #[cfg(feature = "cuda")]
        let staging =
            self.context.gpu().map_or(Ok(None), |gpu| gpu.staging(&outgoing, &incoming))?;
        Ok(Buffers {
            shape: (x.kind(), columns),
            packed: Packed {
                outgoing,
                incoming,
                plain: self
                    .boundary_rows
                    .is_some()
                    .then(|| block(y.rows(), columns))
                    .transpose()?,
                #[cfg(feature = "cuda")]
                staging,
            },
            widened: widened.transpose()?,
        })
    }

    fn multiply(
        &mut self,
        product: Product<'_>,
        dot: Option<FusedDot<'_>>,
        buffers: &mut Packed,
    ) -> Result<()> {
        let Some(mut plain) = buffers.plain.take() else {
            return self.overlap(product, dot, buffers);
        };
        // Each row's sum is rounded before anything is added to it, wherever the row lies.
        let Product { alpha, x, beta, addends, y } = product;
        let target = if beta == C64::ZERO { &mut *y } else { &mut plain };
        let outcome = self.overlap(Product::new(x, target), None, buffers);
        let plain = &*buffers.plain.insert(plain);
        outcome?;
        if (alpha, beta, addends.len()) != (C64::ONE, C64::ZERO, 0) {
            let addend = |at: usize| addends.get(at).map_or(plain, |&(_, block)| block);
            for j in 0..y.columns() {
                let update = |alpha, block, beta| Step::Update {
                    y: Column::new(0, j),
                    alpha,
                    x: Column::new(block, j).into(),
                    beta,
                };
                let mut steps = [update(alpha, usize::from(beta != C64::ZERO), beta); 3];
                for (at, &(factor, _)) in addends.iter().enumerate() {
                    steps[1 + at] = update(factor, 2 + at, C64::ONE);
                }
                Pass::run(
                    &steps[..=addends.len()],
                    slice::from_mut(y),
                    &[plain, addend(0), addend(1)],
                    &mut [],
                )?;
            }
        }
        dot.map_or(Ok(()), |dot| dot.add_unfused(y))
    }

    /// Multiplies the local block while the halo travels.
    fn overlap(
        &mut self,
        mut product: Product<'_>,
        mut dot: Option<FusedDot<'_>>,
        buffers: &mut Packed,
    ) -> Result<()> {
        let Packed { outgoing, incoming, .. } = buffers;
        let packed = self.halo.pack(product.x, outgoing);
        let item_bytes = product.x.kind().bytes() * product.x.columns();
        #[cfg(feature = "cuda")]
        if let Some(gpu) = self.context.gpu() {
            if self.exports + self.ghosts == 0 {
                return self.local.multiply(product, dot);
            }
            // A dot would wait for the GPU, and so end the overlap.
            let local = || packed.and_then(|()| self.local.multiply(product.reborrow(), None));
            let staging = buffers.staging.as_mut();
            gpu.exchange(&mut self.neighbors, item_bytes, [outgoing, incoming], staging, local)?;
            self.halo.add_product(product.alpha, incoming, product.y, None)?;
            return dot.map_or(Ok(()), |dot| dot.add_unfused(product.y));
        }
        let local =
            || self.local.multiply(product.reborrow(), dot.as_mut().map(FusedDot::reborrow));
        let comm = self.context.comm();
        let local = self.neighbors.exchange(
            comm,
            item_bytes,
            outgoing.bytes()?,
            incoming.bytes_mut()?,
            local,
        )?;
        packed.and(local)?;
        match &self.boundary_rows {
            Some(rows) => rows.overwrite(product.x, incoming, product.y),
            None => self.halo.add_product(product.alpha, incoming, product.y, dot),
        }
    }
}
