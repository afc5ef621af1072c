//! Going on after a rank has died, in a job that `mpiexec --with-ft ulfm` has started.

use crate::{Comm, Result};

/// What the survivors have agreed on, which is the same for all of them.
///
/// ```
/// let agreed = weft::threads(2, |world| world.agree(0b110 >> world.rank()))?;
/// assert_eq!(agreed, [weft::Agreed { flag: 0b010, has_new_deaths: false }; 2]);
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreed {
    /// The bitwise and of the flags of all who took part.
    pub flag: u32,
    /// A member is dead whose death some rank had not acknowledged.
    pub has_new_deaths: bool,
}

impl Comm {
    /// Makes every call on it fail with [`ErrorKind::Revoked`](crate::ErrorKind::Revoked), on all ranks, those under way
    /// too. Only [`agree`](Self::agree) and [`shrink`](Self::shrink) still work. It waits for no other rank.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let comm = world.duplicate()?;
    ///     comm.agree(1)?;
    ///     if world.rank() == 0 {
    ///         return comm.revoke();
    ///     }
    ///     assert_eq!(comm.receive_value::<u8>(0, 0).unwrap_err().kind(), weft::ErrorKind::Revoked);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn revoke(&self) -> Result<()> {
        self.call("revoke", || self.core.revoke())
    }

    /// Whether this rank has heard that it is revoked.
    ///
    /// ```
    /// assert_eq!(weft::threads(1, |world| world.revoke().and(world.is_revoked())).unwrap(), [true]);
    /// ```
    pub fn is_revoked(&self) -> Result<bool> {
        self.call("is_revoked", || self.core.is_revoked())
    }

    /// The ranks that this one knows to be dead, in the order in which it has learnt of them.
    ///
    /// ```
    /// assert!(weft::threads(1, |world| world.failed_ranks()).unwrap()[0].is_empty());
    /// ```
    pub fn failed_ranks(&self) -> Result<Vec<usize>> {
        self.call("failed_ranks", || {
            let failed = self.core.failed()?;
            Ok(failed.peers().filter_map(|peer| Some(self.core.targets().rank_of(peer)?.0 as usize)).collect())
        })
    }

    /// Acknowledges the deaths that this rank knows of, and returns how many they are. Until then a receive from
    /// [`Any`](crate::Any) fails unless its message is here.
    ///
    /// ```
    /// assert_eq!(weft::threads(1, |world| world.acknowledge_failed()).unwrap(), [0]);
    /// ```
    pub fn acknowledge_failed(&self) -> Result<usize> {
        self.call("acknowledge_failed", || self.core.acknowledge_failed(usize::MAX))
    }

    /// Gives all survivors the same answer, whoever dies meanwhile. Collective over them.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let has_worked = world.barrier().is_ok();
    ///     assert_eq!(world.agree(has_worked.into())?.flag, 1);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn agree(&self, flag: u32) -> Result<Agreed> {
        let agreed = self.call("agree", || self.core.agree_on_flag(flag))?;
        Ok(Agreed { flag: agreed.flag, has_new_deaths: agreed.outcome.is_err() })
    }

    /// A communicator of the survivors, in their order. Collective over them.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     world.revoke()?;
    ///     assert_eq!(world.shrink()?.allreduce_value(1, weft::Sum)?, 3);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn shrink(&self) -> Result<Self> {
        self.call("shrink", || self.joined(self.core.shrink()?))
    }
}
