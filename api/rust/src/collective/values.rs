//! Collectives that return what they bring. Those on vectors pass the lengths first, and then the data.

use std::slice;

use bytemuck::Pod;
use weft_core::collective::{Blocks, Collective, Reduction as Operands};
use weft_core::error;

use super::rooted;
use crate::buffer::{reading, writing};
use crate::{Comm, Reduction, Result};

/// # Collectives on values and vectors
impl Comm {
    /// Returns the root's `value` on every rank.
    pub fn broadcast_value<T: Pod>(&self, mut value: T, root: usize) -> Result<T> {
        self.broadcast_as("broadcast_value", slice::from_mut(&mut value), root).map(|()| value)
    }

    /// Makes everyone's `data` a copy of the root's, whatever its length.
    pub fn broadcast_vec<T: Pod>(&self, data: &mut Vec<T>, root: usize) -> Result<()> {
        let (call, mut length) = ("broadcast_vec", [data.len()]);
        let _span = self.job.process.observe(call, None);
        self.broadcast_as(call, &mut length, root)?;
        data.resize(length[0], T::zeroed());
        self.broadcast_as(call, data, root)
    }

    /// Returns the combination of everyone's `value`.
    #[inline]
    pub fn allreduce_value<T: Pod>(&self, mut value: T, how: impl Reduction<T>) -> Result<T> {
        // SAFETY: the collective is over when this returns.
        let receive = unsafe { writing(slice::from_mut(&mut value)) };
        self.run("allreduce_value", || {
            Ok(Collective::Allreduce(Operands { send: None, receive, reducer: how.bind(self)? }))
        })?;
        Ok(value)
    }

    /// Returns everyone's `value`, by rank.
    pub fn allgather_value<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        self.allgather_as("allgather_value", value)
    }

    /// Returns everyone's `data`, of any lengths, by rank.
    pub fn allgather_vec<T: Pod>(&self, data: &[T]) -> Result<Vec<Vec<T>>> {
        let call = "allgather_vec";
        let _span = self.job.process.observe(call, None);
        // SAFETY: the collective is over when this returns.
        let send = Some(unsafe { reading(data) });
        self.collect(call, self.allgather_as(call, data.len())?, |receive| Collective::Allgather { send, receive })
    }

    /// Returns everyone's `data`, of any lengths, by rank, at the root; and nothing elsewhere.
    pub fn gather_vec<T: Pod>(&self, data: &[T], root: usize) -> Result<Vec<Vec<T>>> {
        let (call, length) = ("gather_vec", [data.len()]);
        let _span = self.job.process.observe(call, None);
        let (mut lengths, root) = (vec![0; if self.rank() == root { self.size() } else { 0 }], rooted(root));
        // SAFETY: each collective is over before its slices are used again.
        let (own, all, send) = unsafe { (reading(&length), writing(&mut lengths), Some(reading(data))) };
        self.run(call, || Ok(Collective::Gather { send: Some(own), receive: Blocks::Even(all), root }))?;
        self.collect(call, lengths, |receive| Collective::Gather { send, receive, root })
    }

    /// Returns this rank's block of the root's `blocks`, which have any lengths. Elsewhere `blocks` is not used.
    pub fn scatter_vec<T: Pod>(&self, blocks: &[Vec<T>], root: usize) -> Result<Vec<T>> {
        let (call, mut length) = ("scatter_vec", [0]);
        let _span = self.job.process.observe(call, None);
        let (blocks, lengths) =
            if self.rank() == root { (blocks, self.lengths(call, blocks)?) } else { (&[][..], Vec::new()) };
        // SAFETY: the collective is over before `length` is read.
        let (send, receive) = unsafe { (Blocks::Even(reading(&lengths)), Some(writing::<usize>(&mut length))) };
        self.run(call, || Ok(Collective::Scatter { send, receive, root: rooted(root) }))?;
        let mut own = bytemuck::zeroed_vec(length[0]);
        // SAFETY: the collective is over when this returns.
        let (send, receive) = unsafe { (listed(blocks), Some(writing(&mut own))) };
        self.run(call, || Ok(Collective::Scatter { send, receive, root: rooted(root) }))?;
        Ok(own)
    }

    /// Sends `blocks[i]`, of any length, to rank `i`, and returns what each rank sent here.
    ///
    /// ```
    /// let got = weft::threads(2, |world| world.alltoall_vec(&[vec![world.rank()], vec![7; world.rank()]]))?;
    /// assert_eq!(got, [[vec![0], vec![1]], [vec![], vec![7]]]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn alltoall_vec<T: Pod>(&self, blocks: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let call = "alltoall_vec";
        let _span = self.job.process.observe(call, None);
        let (sent, mut lengths) = (self.lengths(call, blocks)?, vec![0; self.size()]);
        // SAFETY: each collective is over before its slices are used again.
        let (own, all, send) = unsafe { (reading(&sent), writing(&mut lengths), Some(listed(blocks))) };
        self.run(call, || Ok(Collective::Alltoall { send: Some(Blocks::Even(own)), receive: Blocks::Even(all) }))?;
        self.collect(call, lengths, |receive| Collective::Alltoall { send, receive })
    }

    fn broadcast_as<T: Pod>(&self, call: &'static str, data: &mut [T], root: usize) -> Result<()> {
        // SAFETY: the collective is over when this returns.
        let data = unsafe { writing(data) };
        self.run(call, || Ok(Collective::Broadcast { data, root: rooted(root) }))
    }

    fn allgather_as<T: Pod>(&self, call: &'static str, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.size()];
        // SAFETY: the collective is over when this returns.
        let (send, receive) = unsafe { (Some(reading(slice::from_ref(&value))), Blocks::Even(writing(&mut all))) };
        self.run(call, || Ok(Collective::Allgather { send, receive }))?;
        Ok(all)
    }

    /// The lengths of `blocks`, of which there must be one for each rank.
    fn lengths<T>(&self, call: &'static str, blocks: &[Vec<T>]) -> Result<Vec<usize>> {
        self.call(call, || match (blocks.len(), self.size()) {
            (given, ranks) if given == ranks => Ok(blocks.iter().map(Vec::len).collect()),
            (given, ranks) => Err(error!(Count, "there must be a block for each of the {ranks} ranks, not {given}")),
        })
    }

    /// Runs a collective that receives into new vectors of these lengths.
    fn collect<T: Pod>(
        &self,
        call: &'static str,
        lengths: Vec<usize>,
        describe: impl FnOnce(Blocks) -> Collective,
    ) -> Result<Vec<Vec<T>>> {
        let mut blocks: Vec<Vec<T>> = lengths.into_iter().map(bytemuck::zeroed_vec).collect();
        // SAFETY: the collective is over before the vectors are returned or dropped.
        let receive = Blocks::Listed(blocks.iter_mut().map(|block| unsafe { writing(block) }).collect());
        self.run(call, || Ok(describe(receive)))?;
        Ok(blocks)
    }
}

/// # Safety
/// As for [`reading`], for each block.
unsafe fn listed<T: Pod>(blocks: &[Vec<T>]) -> Blocks {
    // SAFETY: the caller's promise.
    Blocks::Listed(blocks.iter().map(|block| unsafe { reading(block) }).collect())
}
