//! Runs of launches that recur, as CUDA graphs.
//!
//! A run is known by its kernels and all of their arguments. So a graph is never stale, and the code
//! that launches need not know of it.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::hash::BuildHasher;

use biloba_core::Result;
use rustc_hash::FxBuildHasher;

use crate::{Driver, Graph, Launch, Module};

/// A shorter run costs no less as a graph.
const LEAST_LAUNCHES: usize = 3;

/// How many graphs are kept, and how many runs that have been seen once are remembered.
const KEPT: usize = 64;

#[derive(Clone, Default, PartialEq, Hash)]
pub(crate) struct Launches {
    /// Each with its blocks, and where its arguments start.
    kernels: Vec<(Module, &'static CStr, u32, usize)>,
    arguments: Vec<u8>,
}

impl Launches {
    pub fn push(&mut self, Launch { module, kernel, blocks, arguments }: Launch<&[u8]>) {
        self.kernels.push((module, kernel, blocks, self.arguments.len()));
        self.arguments.extend_from_slice(arguments);
    }

    pub fn last_mut(&mut self) -> Option<Launch<&mut [u8]>> {
        let &(module, kernel, blocks, start) = self.kernels.last()?;
        Some(Launch { module, kernel, blocks, arguments: &mut self.arguments[start..] })
    }

    pub fn is_empty(&self) -> bool {
        self.kernels.is_empty()
    }

    pub fn clear(&mut self) {
        self.kernels.clear();
        self.arguments.clear();
    }

    fn iter(&self) -> impl Iterator<Item = Launch<&[u8]>> {
        self.kernels.iter().enumerate().map(|(at, &(module, kernel, blocks, start))| {
            let end = self.kernels.get(at + 1).map_or(self.arguments.len(), |next| next.3);
            Launch { module, kernel, blocks, arguments: &self.arguments[start..end] }
        })
    }
}

#[derive(Default)]
pub(crate) struct Graphs {
    /// With their hashes, the latest last.
    built: Vec<(u64, Launches, Graph)>,
    /// Building a graph costs many launches, so a run gets one when it comes again.
    seen_once: Vec<u64>,
}

impl Graphs {
    /// # Safety
    /// As for [`Driver::launch`], for each.
    pub unsafe fn launch(&mut self, driver: &dyn Driver, run: &Launches) -> Result<()> {
        // SAFETY: the caller's promise, and a graph holds exactly these launches.
        unsafe {
            match self.find(driver, run)? {
                Some(graph) => driver.launch_graph(graph),
                None => run.iter().try_for_each(|launch| driver.launch(launch)),
            }
        }
    }

    fn find(&mut self, driver: &dyn Driver, run: &Launches) -> Result<Option<Graph>> {
        if run.kernels.len() < LEAST_LAUNCHES {
            return Ok(None);
        }
        let hash = FxBuildHasher.hash_one(run);
        if let Some(at) = self.built.iter().rposition(|known| known.0 == hash && known.1 == *run) {
            self.built[at..].rotate_left(1);
        } else if self.seen_once.contains(&hash) {
            if self.built.len() == KEPT {
                // SAFETY: it has left the only list that had it.
                unsafe { driver.destroy_graph(self.built.remove(0).2) };
            }
            let graph = driver.build_graph(&run.iter().collect::<Vec<_>>())?;
            self.built.push((hash, run.clone(), graph));
        } else {
            self.seen_once.truncate(KEPT - 1);
            self.seen_once.insert(0, hash);
            return Ok(None);
        }
        Ok(self.built.last().map(|&(.., graph)| graph))
    }

    pub fn clear(&mut self, driver: &dyn Driver) {
        // SAFETY: each leaves the only list that had it.
        self.built.drain(..).for_each(|(.., graph)| unsafe { driver.destroy_graph(graph) });
    }
}
