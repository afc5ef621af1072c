//! Communicators, and the one way into the core, which gives every error its rank and its call.

use weft_core::collective::Operation;
use weft_core::{Rank, Tag};

use crate::Result;
use crate::job::Job;

/// A group of ranks that can talk to each other. Dropping it frees it.
///
/// Any thread may use it, but all members must call its collectives in the same order.
pub struct Comm {
    pub(crate) core: weft_core::Comm,
    pub(crate) job: Job,
}

impl Comm {
    pub(crate) fn new(core: weft_core::Comm, job: Job) -> Self {
        Self { core, job }
    }

    pub(crate) fn child(&self, core: weft_core::Comm) -> Self {
        Self::new(core, self.job.clone())
    }

    /// Every call into the core goes through here.
    #[inline(always)]
    pub(crate) fn call<T>(&self, name: &'static str, body: impl FnOnce() -> weft_core::Result<T>) -> Result<T> {
        let _span = self.job.process.observe(name, None);
        body().map_err(|error| self.job.failed(name, error))
    }

    /// This rank's place, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.core.rank().0 as usize
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.core.size() as usize
    }

    /// The same ranks, with traffic of their own. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        self.call("duplicate", || Ok(self.child(self.core.dup()?)))
    }

    /// The ranks that give the same `colour`, ordered by `key` and then by rank. Collective.
    ///
    /// ```
    /// let places = weft::threads(4, |world| Ok(world.split(world.rank() % 2, 0)?.rank()))?;
    /// assert_eq!(places, [0, 0, 1, 1]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn split(&self, colour: usize, key: i32) -> Result<Self> {
        self.call("split", || Ok(self.joined(self.core.split(Some(colour as u64), key)?)))
    }

    /// The ranks on this rank's machine. Collective.
    pub fn split_by_machine(&self) -> Result<Self> {
        self.call("split_by_machine", || Ok(self.joined(self.core.split_shared(true, 0)?)))
    }

    pub(crate) fn joined(&self, core: Option<weft_core::Comm>) -> Self {
        self.child(core.expect("a rank that takes part gets a communicator"))
    }

    /// The given ranks, in that order. Only they need call this; any other gets `None`.
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Self>> {
        self.call("subset", || {
            let group = self.core.group().include(ranks.iter().map(|rank| i64::try_from(*rank).unwrap_or(i64::MAX)))?;
            Ok(self.core.create_among(&group, Tag(0))?.map(|core| self.child(core)))
        })
    }

    /// Ends the whole job with this message. Where ranks are threads, it panics.
    pub fn abort(&self, message: impl std::fmt::Display) -> ! {
        self.job.end(&message.to_string());
        panic!("{message}")
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        // The world's turn comes when the rank ends.
        if self.core.context() != weft_core::Context::WORLD
            && let Err(error) = self.core.conclude(Operation::CommFree)
        {
            self.job.defer(error);
        }
    }
}

impl std::fmt::Debug for Comm {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

/// A number too large for a rank stays one that no communicator has.
#[inline(always)]
pub(crate) fn rank(rank: usize) -> Rank {
    Rank(rank.try_into().unwrap_or(u32::MAX))
}
