//! Communicators, and the one way into the core, which gives every error its rank and its call.

use weft_core::collective::Operation;
use weft_core::datatype::Buffer;
use weft_core::{Rank, Tag, error};

use crate::Result;
use crate::data::Room;
use crate::job::Job;

/// A group of ranks that can talk to each other. Dropping it frees it.
///
/// Any thread may use it, but all members must call its collectives in the same order.
///
/// ```
/// weft::threads(4, |world| {
///     let half = world.split(world.rank() / 2, 0)?;
///     assert_eq!(half.allreduce_value(world.rank(), weft::Sum)?, [1, 5][world.rank() / 2]);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct Comm {
    pub(crate) core: weft_core::Comm,
    pub(crate) job: Job,
    /// It lasts as long as the rank, whatever becomes of this handle.
    is_predefined: bool,
}

impl Comm {
    pub(crate) fn predefined(core: weft_core::Comm, job: Job) -> Self {
        Self { core, job, is_predefined: true }
    }

    pub(crate) fn child(&self, core: weft_core::Comm) -> Self {
        Self { core, job: self.job.clone(), is_predefined: false }
    }

    /// Every call into the core goes through here.
    #[inline(always)]
    pub(crate) fn call<T>(&self, name: &'static str, body: impl FnOnce() -> weft_core::Result<T>) -> Result<T> {
        let _span = self.job.process.observe(name, None);
        body().map_err(|error| self.job.failed(name, error))
    }

    /// A call that writes to `room`, and is over when `body` returns.
    #[inline(always)]
    pub(crate) fn fill<T>(
        &self,
        name: &'static str,
        room: Room,
        body: impl FnOnce(Buffer) -> weft_core::Result<T>,
    ) -> Result<T> {
        let value = self.call(name, || body(room.buffer))?;
        room.check.finish().map(|()| value).map_err(|error| self.job.failed(name, error))
    }

    /// How many ranks messages go to: those of the other group, if this is an intercommunicator.
    #[inline]
    pub(crate) fn peers(&self) -> usize {
        self.core.targets().size() as usize
    }

    /// This rank's place, from 0.
    ///
    /// ```
    /// assert_eq!(weft::threads(3, |world| Ok(world.rank())).unwrap(), [0, 1, 2]);
    /// ```
    #[inline]
    pub fn rank(&self) -> usize {
        self.core.rank().0 as usize
    }

    /// How many ranks there are.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     assert_eq!(world.size(), 3);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[inline]
    pub fn size(&self) -> usize {
        self.core.size() as usize
    }

    /// The same ranks, with traffic of their own. Collective.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let copy = world.duplicate()?;
    ///     copy.send_value(7u8, 0, 0)?;
    ///     assert!(world.try_probe::<u8>(0, 0)?.is_none());
    ///     assert_eq!(copy.receive_value::<u8>(0, 0)?, 7);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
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
        self.call("split", || self.joined(self.core.split(Some(colour as u64), key)?))
    }

    /// The ranks on this rank's machine. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     assert_eq!(world.split_by_machine()?.size(), 2);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn split_by_machine(&self) -> Result<Self> {
        self.call("split_by_machine", || self.joined(self.core.split_shared(true, 0)?))
    }

    /// Only the split of an intercommunicator can leave a rank that takes part without a communicator.
    pub(crate) fn joined(&self, core: Option<weft_core::Comm>) -> weft_core::Result<Self> {
        core.map(|core| self.child(core)).ok_or_else(|| error!(Comm, "no rank of the other group is in this part"))
    }

    /// The given ranks, in that order. Only they need call this; any other gets `None`.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let place = world.subset(&[2, 0])?.map(|ends| ends.rank());
    ///     assert_eq!(place, [Some(1), None, Some(0)][world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Self>> {
        self.call("subset", || {
            let group = self.core.group().include(listed(ranks))?;
            Ok(self.core.create_among(&group, Tag(0))?.map(|core| self.child(core)))
        })
    }

    /// Ends the whole job with this message. Where ranks are threads, it panics.
    ///
    /// ```should_panic
    /// weft::threads(2, |world| if world.rank() == 1 { world.abort("the mesh is torn") } else { world.barrier() });
    /// ```
    pub fn abort(&self, message: impl std::fmt::Display) -> ! {
        self.job.end(&message.to_string());
        panic!("{message}")
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        if !self.is_predefined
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

/// Ranks as the core's groups take them.
pub(crate) fn listed(ranks: &[usize]) -> impl Iterator<Item = i64> {
    ranks.iter().map(|rank| i64::try_from(*rank).unwrap_or(i64::MAX))
}
