//! A stand-in for a GPU, which runs the real `.cu` sources on the CPU. For tests alone.
//!
//! Its streams put work off for as long as CUDA's rules allow, so a missing wait shows. New memory
//! holds NaN, and so do the guards around it.
#![allow(unsafe_code)]

pub mod compiler;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, c_void};
use std::sync::{Arc, Mutex};

use biloba::{Error, ErrorKind, Result};
use biloba_cuda::{Address, Card, Driver, Graph, Launch, Module, Residence, Stream};

/// In units of 16 bytes.
const GUARD: usize = 16;

#[derive(Debug)]
pub struct Emulator {
    card: Card,
    pub state: Mutex<State>,
}

#[derive(Debug, Default)]
pub struct State {
    /// The bytes that may still be allocated.
    pub room: usize,
    /// Whether everything fails, as on a GPU after a fault.
    pub broken: bool,
    /// Whether its streams never empty, as when NCCL waits for a lost rank.
    pub stalled: bool,
    pub counts: Counts,
    /// The launches of each graph, unless it was destroyed.
    graphs: Vec<Option<Vec<Work>>>,
    /// The size and the storage of each allocation.
    memory: BTreeMap<Address, (usize, Vec<u128>)>,
    queues: [VecDeque<Work>; 2],
    /// How much each stream has run.
    done: [usize; 2],
}

/// What the host has asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// On their own, and within graphs.
    pub kernels: usize,
    /// Calls that launch a kernel or a graph.
    pub launches: usize,
    pub graph_launches: usize,
    pub graphs_built: usize,
    pub waits: usize,
    pub allocations: usize,
}

#[derive(Clone, Debug)]
enum Work {
    Zero(Address, usize),
    Copy {
        to: Address,
        from: Address,
        bytes: usize,
    },
    Kernel {
        module: Module,
        name: &'static CStr,
        blocks: u32,
        arguments: Vec<u8>,
    },
    /// Waits until a stream has run so much.
    After(Stream, usize),
}

impl Emulator {
    pub fn new() -> Arc<Self> {
        Self::with(0, 2000)
    }

    /// One whose kernel for small matrices takes those of so many entries.
    #[allow(dead_code, reason = "not every binary counts launches")]
    pub fn with_small(entries: usize) -> Arc<Self> {
        Self::with(0, entries)
    }

    /// One that no other process shares, and that can be shown to a stand-in for NCCL.
    #[allow(dead_code, reason = "not every binary has a stand-in for NCCL")]
    pub fn for_nccl() -> Arc<Self> {
        Self::with(std::process::id().into(), 2000)
    }

    fn with(uuid: u128, one_block_entries: usize) -> Arc<Self> {
        let card = Card {
            name: "the emulator".into(),
            uuid: uuid.to_ne_bytes(),
            processors: 1,
            bandwidth: 1e12,
            one_block_entries,
        };
        Arc::new(Self { card, state: Mutex::new(State { room: 1 << 32, ..State::default() }) })
    }

    fn with_state<R>(&self, work: impl FnOnce(&mut State) -> Result<R>) -> Result<R> {
        let mut state = self.state.lock().unwrap();
        match state.broken {
            true => Err(Error::new(ErrorKind::Device, "the emulator is broken")),
            false => work(&mut state),
        }
    }

    fn queue(&self, stream: Stream, work: Work) -> Result<()> {
        self.with_state(|state| {
            state.queues[stream as usize].push_back(work);
            Ok(())
        })
    }
}

impl From<Launch<&[u8]>> for Work {
    fn from(Launch { module, kernel, blocks, arguments }: Launch<&[u8]>) -> Self {
        assert!(blocks > 0, "CUDA refuses an empty grid");
        Self::Kernel { module, name: kernel, blocks, arguments: arguments.to_vec() }
    }
}

impl State {
    fn queued(&self, stream: Stream) -> usize {
        self.done[stream as usize] + self.queues[stream as usize].len()
    }

    fn run(&mut self, stream: Stream, until: usize) {
        while self.done[stream as usize] < until {
            let work = self.queues[stream as usize].pop_front().unwrap();
            // SAFETY: the promises made when the work was queued.
            unsafe {
                match work {
                    Work::Zero(start, bytes) => (start as *mut u8).write_bytes(0, bytes),
                    Work::Copy { to, from, bytes } => {
                        (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes)
                    }
                    Work::Kernel { module, name, blocks, arguments } => {
                        compiler::run(module, name, blocks, &arguments)
                    }
                    Work::After(other, until) => self.run(other, until),
                }
            }
            self.done[stream as usize] += 1;
        }
    }
}

// SAFETY: allocations are arrays of `u128`, and `wait` runs all that is queued.
unsafe impl Driver for Emulator {
    fn card(&self) -> &Card {
        &self.card
    }

    fn allocate(&self, _: Residence, bytes: usize) -> Result<Address> {
        self.with_state(|state| {
            let full = || Error::new(ErrorKind::Limit, "out of memory on the emulator");
            state.counts.allocations += 1;
            state.room = state.room.checked_sub(bytes).ok_or_else(full)?;
            let mut storage = vec![u128::MAX; bytes.div_ceil(16) + 2 * GUARD];
            let address = storage.as_mut_ptr().wrapping_add(GUARD) as Address;
            state.memory.insert(address, (bytes, storage));
            Ok(address)
        })
    }

    unsafe fn free(&self, _: Residence, address: Address) {
        let mut state = self.state.lock().unwrap();
        let (bytes, storage) = state.memory.remove(&address).expect("an allocation");
        state.room += bytes;
        let storage: &[u8] = bytemuck::cast_slice(&storage);
        let mut guards = storage[..16 * GUARD].iter().chain(&storage[16 * GUARD + bytes..]);
        assert!(guards.all(|&byte| byte == u8::MAX), "a kernel wrote outside an allocation");
    }

    unsafe fn zero(&self, address: Address, bytes: usize) -> Result<()> {
        self.queue(Stream::Compute, Work::Zero(address, bytes))
    }

    unsafe fn copy(&self, stream: Stream, to: Address, from: Address, bytes: usize) -> Result<()> {
        self.queue(stream, Work::Copy { to, from, bytes })
    }

    fn occupancy(&self, _: Module, _: &'static CStr) -> Result<usize> {
        Ok(7)
    }

    unsafe fn launch(&self, launch: Launch<&[u8]>) -> Result<()> {
        self.queue(Stream::Compute, launch.into())?;
        let counts = &mut self.state.lock().unwrap().counts;
        (counts.kernels, counts.launches) = (counts.kernels + 1, counts.launches + 1);
        Ok(())
    }

    fn build_graph(&self, launches: &[Launch<&[u8]>]) -> Result<Graph> {
        self.with_state(|state| {
            state.counts.graphs_built += 1;
            state.graphs.push(Some(launches.iter().map(|&launch| launch.into()).collect()));
            Ok(Graph(state.graphs.len() - 1))
        })
    }

    unsafe fn launch_graph(&self, graph: Graph) -> Result<()> {
        self.with_state(|State { graphs, queues, counts, .. }| {
            let kernels = graphs[graph.0].as_ref().expect("a graph that was not destroyed");
            queues[Stream::Compute as usize].extend(kernels.iter().cloned());
            counts.kernels += kernels.len();
            (counts.launches, counts.graph_launches) =
                (counts.launches + 1, counts.graph_launches + 1);
            Ok(())
        })
    }

    unsafe fn destroy_graph(&self, graph: Graph) {
        self.state.lock().unwrap().graphs[graph.0].take().expect("a graph is destroyed once");
    }

    fn order(&self, first: Stream, second: Stream) -> Result<()> {
        let until = self.with_state(|state| Ok(state.queued(first)))?;
        self.queue(second, Work::After(first, until))
    }

    fn is_idle(&self, stream: Stream) -> Result<bool> {
        self.with_state(|state| {
            if !state.stalled {
                state.run(stream, state.queued(stream));
            }
            Ok(!state.stalled)
        })
    }

    fn wait(&self, stream: Stream) -> Result<()> {
        assert!(self.is_idle(stream)?, "a real GPU would never return from this wait");
        self.state.lock().unwrap().counts.waits += 1;
        Ok(())
    }

    /// The stand-in for NCCL works at once, so what is before it on its stream must have run.
    fn expose(&self, stream: Stream) -> Result<*mut c_void> {
        if self.card.uuid == [0; 16] {
            return Err(Error::new(ErrorKind::Device, "the emulator has no CUDA streams"));
        }
        self.is_idle(stream).map(|_| std::ptr::dangling_mut())
    }
}
