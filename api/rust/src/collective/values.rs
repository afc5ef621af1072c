//! Collectives that return what they bring. Those on vectors pass the lengths first, and then the data.

use std::slice;

use weft_core::collective::{Blocks, Collective, Reduction as Operands};
use weft_core::error;

use super::{root_of, rooted};
use crate::data::{Data, Room, blank_vec, reading, writing};
use crate::kind::{KindOf, With};
use crate::{Comm, Reduction, Result};

/// # Collectives on values and vectors
impl Comm {
    /// Returns the root's `value` on every rank.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     assert_eq!(world.broadcast_value(world.rank(), 2)?, 2);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn broadcast_value<T>(self: &With<Self, T, impl KindOf<T>>, mut value: T, root: usize) -> Result<T> {
        self.broadcast_as("broadcast_value", slice::from_mut(&mut value), root).map(|()| value)
    }

    /// Makes everyone's `data` a copy of the root's, whatever its length.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let mut data = if world.rank() == 0 { vec![1, 2, 3] } else { Vec::new() };
    ///     world.broadcast_vec(&mut data, 0)?;
    ///     assert_eq!(data, [1, 2, 3]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn broadcast_vec<T>(self: &With<Self, T, impl KindOf<T>>, data: &mut Vec<T>, root: usize) -> Result<()> {
        self.broadcast_vec_as("broadcast_vec", data, root)
    }

    /// Returns the combination of everyone's `value`.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     assert_eq!(world.allreduce_value([1.0, 0.5], weft::Sum)?, [3.0, 1.5]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[inline]
    pub fn allreduce_value<T: Copy>(
        self: &With<Self, T, impl KindOf<T>>,
        value: T,
        how: impl Reduction<T>,
    ) -> Result<T> {
        let mut result = value;
        // SAFETY: the collective and its check are over before the result is returned.
        let (send, room) = unsafe { (Some(reading(slice::from_ref(&value))), writing(slice::from_mut(&mut result))) };
        self.run("allreduce_value", room, |receive| {
            Ok(Collective::Allreduce(Operands { send, receive, reducer: how.bind(self)? }))
        })?;
        Ok(result)
    }

    /// Returns everyone's `value`, by rank.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     assert_eq!(world.allgather_value(world.rank() == 1)?, [false, true, false]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn allgather_value<T>(self: &With<Self, T, impl KindOf<T>>, value: T) -> Result<Vec<T>> {
        self.allgather_as("allgather_value", value)
    }

    /// Returns everyone's `data`, of any lengths, by rank.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     assert_eq!(world.allgather_vec(&vec![7; world.rank()])?, [vec![], vec![7]]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn allgather_vec<T>(self: &With<Self, T, impl KindOf<T>>, data: &[T]) -> Result<Vec<Vec<T>>> {
        self.allgather_vec_as("allgather_vec", data)
    }

    /// Returns everyone's `data`, of any lengths, by rank, at the root; and nothing elsewhere.
    ///
    /// ```
    /// let got = weft::threads(2, |world| world.gather_vec(&vec![7; world.rank()], 0))?;
    /// assert_eq!(got, [vec![vec![], vec![7]], vec![]]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn gather_vec<T>(self: &With<Self, T, impl KindOf<T>>, data: &[T], root: usize) -> Result<Vec<Vec<T>>> {
        self.gather_vec_as("gather_vec", data, root)
    }

    /// Returns this rank's block of the root's `blocks`, which have any lengths. Elsewhere `blocks` is not used.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     assert_eq!(world.scatter_vec(&[vec![], vec![7]], 0)?, vec![7; world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn scatter_vec<T>(self: &With<Self, T, impl KindOf<T>>, blocks: &[Vec<T>], root: usize) -> Result<Vec<T>> {
        self.scatter_vec_as("scatter_vec", blocks, root)
    }

    /// Sends `blocks[i]`, of any length, to rank `i`, and returns what each rank sent here.
    ///
    /// ```
    /// let got = weft::threads(2, |world| world.alltoall_vec(&[vec![world.rank()], vec![7; world.rank()]]))?;
    /// assert_eq!(got, [[vec![0], vec![1]], [vec![], vec![7]]]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn alltoall_vec<T>(self: &With<Self, T, impl KindOf<T>>, blocks: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        self.alltoall_vec_as("alltoall_vec", blocks)
    }

    pub(crate) fn is_root(&self, root: usize) -> bool {
        root_of(root).is_some_and(|root| root.is_own(&self.core))
    }

    fn broadcast_as<T: Data<K>, K>(&self, call: &'static str, data: &mut [T], root: usize) -> Result<()> {
        // SAFETY: the collective and its check are over when this returns.
        self.run(call, unsafe { writing(data) }, |data| rooted(root, |root| Ok(Collective::Broadcast { data, root })))
    }

    pub(crate) fn broadcast_vec_as<T: Data<K>, K>(
        &self,
        call: &'static str,
        data: &mut Vec<T>,
        root: usize,
    ) -> Result<()> {
        let (_span, mut length) = (self.job.process.observe(call, None), [data.len()]);
        self.broadcast_as(call, &mut length, root)?;
        if data.len() != length[0] {
            *data = blank_vec(length[0]);
        }
        self.broadcast_as(call, data, root)
    }

    pub(crate) fn allgather_as<T: Data<K>, K>(&self, call: &'static str, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.peers()];
        // SAFETY: the collective and its check are over before the vector is returned.
        let (send, room) = unsafe { (Some(reading(slice::from_ref(&value))), writing(&mut all)) };
        self.run(call, room, |all| Ok(Collective::Allgather { send, receive: Blocks::Even(all) }))?;
        Ok(all)
    }

    pub(crate) fn allgather_vec_as<T: Data<K>, K>(&self, call: &'static str, data: &[T]) -> Result<Vec<Vec<T>>> {
        let _span = self.job.process.observe(call, None);
        // SAFETY: the collective is over when this returns.
        let send = Some(unsafe { reading(data) });
        self.collect(call, self.allgather_as(call, data.len())?, |receive| Ok(Collective::Allgather { send, receive }))
    }

    pub(crate) fn gather_vec_as<T: Data<K>, K>(
        &self,
        call: &'static str,
        data: &[T],
        root: usize,
    ) -> Result<Vec<Vec<T>>> {
        let _span = self.job.process.observe(call, None);
        let (length, mut lengths) = ([data.len()], vec![0usize; if self.is_root(root) { self.peers() } else { 0 }]);
        // SAFETY: each collective is over before its slices are used again.
        let (own, room, send) = unsafe { (Some(reading(&length)), writing(&mut lengths), Some(reading(data))) };
        self.run(call, room, |all| {
            rooted(root, |root| Ok(Collective::Gather { send: own, receive: Blocks::Even(all), root }))
        })?;
        self.collect(call, lengths, |receive| rooted(root, |root| Ok(Collective::Gather { send, receive, root })))
    }

    pub(crate) fn scatter_vec_as<T: Data<K>, K>(
        &self,
        call: &'static str,
        blocks: &[Vec<T>],
        root: usize,
    ) -> Result<Vec<T>> {
        let (_span, mut length) = (self.job.process.observe(call, None), [0usize]);
        let (blocks, lengths) =
            if self.is_root(root) { (blocks, self.lengths(call, blocks)?) } else { (&[][..], Vec::new()) };
        let scatter = |send, room| {
            self.run(call, room, |own| rooted(root, |root| Ok(Collective::Scatter { send, receive: Some(own), root })))
        };
        // SAFETY: the collective is over before `length` is read.
        unsafe { scatter(Blocks::Even(reading(&lengths)), writing(&mut length))? };
        let mut own = blank_vec(length[0]);
        // SAFETY: the collective and its check are over before the vector is returned.
        unsafe { scatter(listed(blocks), writing(&mut own))? };
        Ok(own)
    }

    pub(crate) fn alltoall_vec_as<T: Data<K>, K>(&self, call: &'static str, blocks: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let _span = self.job.process.observe(call, None);
        let (sent, mut lengths) = (self.lengths(call, blocks)?, vec![0usize; self.peers()]);
        // SAFETY: each collective is over before its slices are used again.
        let (own, room, send) = unsafe { (reading(&sent), writing(&mut lengths), Some(listed(blocks))) };
        self.run(call, room, |all| {
            Ok(Collective::Alltoall { send: Some(Blocks::Even(own)), receive: Blocks::Even(all) })
        })?;
        self.collect(call, lengths, |receive| Ok(Collective::Alltoall { send, receive }))
    }

    /// The lengths of `blocks`, of which there must be one for each rank.
    fn lengths<T>(&self, call: &'static str, blocks: &[Vec<T>]) -> Result<Vec<usize>> {
        self.call(call, || match (blocks.len(), self.peers()) {
            (given, ranks) if given == ranks => Ok(blocks.iter().map(Vec::len).collect()),
            (given, ranks) => Err(error!(Count, "there must be a block for each of the {ranks} ranks, not {given}")),
        })
    }

    /// Runs a collective that receives into new vectors of these lengths.
    fn collect<T: Data<K>, K>(
        &self,
        call: &'static str,
        lengths: Vec<usize>,
        describe: impl FnOnce(Blocks) -> weft_core::Result<Collective>,
    ) -> Result<Vec<Vec<T>>> {
        let mut blocks: Vec<Vec<T>> = lengths.into_iter().map(blank_vec).collect();
        // SAFETY: the collective and the checks are over before the vectors are returned or dropped.
        let rooms = blocks.iter_mut().map(|block| unsafe { writing(block) });
        let (buffers, checks): (_, Vec<_>) = rooms.map(|Room { buffer, check, .. }| (buffer, check)).unzip();
        self.call(call, || self.core.run(&describe(Blocks::Listed(buffers))?))?;
        checks.into_iter().try_for_each(|check| check.finish()).map_err(|error| self.job.failed(call, error))?;
        Ok(blocks)
    }
}

/// # Safety
/// As for [`reading`], for each block.
unsafe fn listed<T: Data<K>, K>(blocks: &[Vec<T>]) -> Blocks {
    // SAFETY: the caller's promise.
    Blocks::Listed(blocks.iter().map(|block| unsafe { reading(block) }).collect())
}
