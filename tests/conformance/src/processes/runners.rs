//! The runners of one suite: this process alone, or all that a launcher has started.
//!
//! They talk only through the launcher, so they need no network of their own, and none that is under test.

use std::cell::Cell;
use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use weft_core::launch::{self, Launcher};

pub struct Runners {
    launcher: Option<Box<dyn Launcher>>,
    /// The machine of each.
    nodes: Vec<u32>,
    rounds: Cell<u64>,
}

impl Runners {
    pub fn alone() -> Self {
        Self { launcher: None, nodes: vec![0], rounds: Cell::new(0) }
    }

    pub fn from_environment() -> io::Result<Self> {
        let launcher = launch::from_environment().map_err(io::Error::other)?;
        Ok(Self { nodes: launcher.nodes().map_err(io::Error::other)?, launcher: Some(launcher), rounds: Cell::new(0) })
    }

    pub fn count(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn own(&self) -> u32 {
        self.launcher.as_ref().map_or(0, |launcher| launcher.rank())
    }

    pub fn machines(&self) -> usize {
        self.nodes.iter().collect::<std::collections::BTreeSet<_>>().len()
    }

    /// The runner of each rank of a job. Ranks go to the machines in turn, so that even the first two are apart.
    pub(super) fn deal(&self, ranks: u32) -> Vec<u32> {
        let mut order: Vec<u32> = (0..self.count()).collect();
        let earlier_there = |runner: &u32| {
            let (earlier, own) = (&self.nodes[..*runner as usize], self.nodes[*runner as usize]);
            earlier.iter().filter(|node| **node == own).count()
        };
        order.sort_by_cached_key(earlier_there);
        order.into_iter().cycle().take(ranks as usize).collect()
    }

    pub(super) fn node_of(&self, runner: u32) -> u32 {
        self.nodes[runner as usize]
    }

    /// Every runner calls this, and gets every runner's value.
    pub fn share<T: Serialize + DeserializeOwned>(&self, own: T) -> io::Result<Vec<T>> {
        let Some(launcher) = self.launcher.as_ref().filter(|_| self.count() > 1) else { return Ok(vec![own]) };
        let key = format!("round{}", self.rounds.replace(self.rounds.get() + 1));
        let bytes = postcard::to_stdvec(&own).map_err(io::Error::other)?;
        launcher.put(&key, &bytes).and_then(|()| launcher.fence()).map_err(io::Error::other)?;
        let fetch = |runner| {
            postcard::from_bytes(&launcher.get(runner, &key).map_err(io::Error::other)?).map_err(io::Error::other)
        };
        (0..self.count()).map(fetch).collect()
    }

    /// Every runner calls this, and gets the first one's value.
    pub fn agree<T: Serialize + DeserializeOwned>(&self, own: T) -> io::Result<T> {
        Ok(self.share(own)?.swap_remove(0))
    }

    /// Every runner calls this last, when the first has written all its results.
    pub fn finish(&self) -> io::Result<()> {
        self.share(())?;
        self.launcher.as_ref().map_or(Ok(()), |launcher| launcher.finalize().map_err(io::Error::other))
    }
}
