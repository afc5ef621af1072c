//! Ordered sets of ranks. Making one takes no communication.

use weft_core::{Likeness, Tag, error};

use crate::comm::{listed, rank};
use crate::job::Job;
use crate::{Comm, Result};

/// Some ranks of a job, in an order. Two groups are equal if they have the same members in the same order.
///
/// ```
/// weft::threads(4, |world| {
///     let workers = world.group().exclude(&[0])?;
///     if let Some(comm) = world.from_group(&workers)? {
///         assert_eq!(comm.allreduce_value(world.rank(), weft::Sum)?, 1 + 2 + 3);
///     }
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone)]
pub struct Group {
    core: weft_core::Group,
    job: Job,
}

/// # Groups
impl Comm {
    /// This communicator's ranks.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     assert_eq!(world.group().size(), 3);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn group(&self) -> Group {
        self.wrap_group(self.core.group())
    }

    pub(crate) fn wrap_group(&self, core: &weft_core::Group) -> Group {
        Group { core: core.clone(), job: self.job.clone() }
    }

    /// A communicator of some of these ranks. Only the group's members need call this; any other gets `None`.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let last = world.group().include(&[1])?;
    ///     assert_eq!(world.from_group(&last)?.is_some(), world.rank() == 1);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn from_group(&self, group: &Group) -> Result<Option<Self>> {
        self.call("from_group", || Ok(self.core.create_among(&group.core, Tag(0))?.map(|core| self.child(core))))
    }
}

impl Group {
    fn with(&self, core: weft_core::Group) -> Self {
        Self { core, job: self.job.clone() }
    }

    /// How many members there are.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     assert_eq!(world.group().include(&[])?.size(), 0);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn size(&self) -> usize {
        self.core.size() as usize
    }

    /// This rank's place, if it is a member.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     assert_eq!(world.group().include(&[1])?.rank(), [None, Some(0)][world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn rank(&self) -> Option<usize> {
        self.core.rank_of(self.job.process.own()).map(|rank| rank.0 as usize)
    }

    /// The given members, in that order.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     assert_eq!(world.group().include(&[1, 0])?.rank(), Some(1 - world.rank()));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        Ok(self.with(self.core.include(listed(ranks)).map_err(|error| self.job.failed("include", error))?))
    }

    /// All members but the given ones.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     assert_eq!(world.group().exclude(&[1])?, world.group().include(&[0, 2])?);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        Ok(self.with(self.core.exclude(listed(ranks)).map_err(|error| self.job.failed("exclude", error))?))
    }

    /// These members, and then the rest of `other`.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let all = world.group();
    ///     assert_eq!(all.include(&[2])?.union(&all), all.include(&[2, 0, 1])?);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn union(&self, other: &Self) -> Self {
        self.with(self.core.union(&other.core))
    }

    /// The members that `other` has too.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let all = world.group();
    ///     assert_eq!(all.exclude(&[0])?.intersection(&all.exclude(&[2])?), all.include(&[1])?);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn intersection(&self, other: &Self) -> Self {
        self.with(self.core.intersection(&other.core))
    }

    /// The members that `other` lacks.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let all = world.group();
    ///     assert_eq!(all.difference(&all.include(&[1])?), all.exclude(&[1])?);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn difference(&self, other: &Self) -> Self {
        self.with(self.core.difference(&other.core))
    }

    /// The place in `other` of this group's member `member`, if it has one.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let all = world.group();
    ///     assert_eq!(all.include(&[2, 1])?.translate(0, &all)?, Some(2));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn translate(&self, member: usize, other: &Self) -> Result<Option<usize>> {
        let missing = |_| error!(Rank, "rank {member} does not exist: the group has {} ranks", self.size());
        let peer =
            self.core.checked_peer(rank(member)).map_err(|error| self.job.failed("translate", missing(error)))?;
        Ok(other.core.rank_of(peer).map(|rank| rank.0 as usize))
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.core.compare(&other.core) == Likeness::Identical
    }
}

impl Eq for Group {}

impl std::fmt::Debug for Group {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.core.peers().map(|peer| peer.index())).finish()
    }
}
