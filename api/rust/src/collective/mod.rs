//! Collectives on slices. Each is described once.

#[macro_use]
mod forms;
mod values;

use std::ptr::NonNull;

use weft_core::collective::{Blocks, Collective, Reduction as Operands, Root};
use weft_core::datatype::Buffer;
use weft_core::error;

use crate::comm::rank;
use crate::data::{Room, reading, sized, writing};
use crate::kind::{KindOf, With};
use crate::request::Flight;
use crate::{Comm, InterComm, Reduction, Request, Result, Scope, Scoped};

collectives! { comm, element;
    /// Copies the root's `data` to everyone's.
    fn broadcast / start_broadcast([] data, root: usize)
    example([] "vec![world.rank(); 3]", ", 1" => "[[1; 3]; 2]") {
        rooted(root, |root| Ok(Collective::Broadcast { data, root }))
    }

    /// Combines everyone's `data`, element by element, into everyone's `result`, with the same bits everywhere.
    fn allreduce / start_allreduce([data] result, how: impl Reduction<T>)
    example(["vec![world.rank(), 10 - world.rank()]"] "vec![0; 2]", ", weft::Max" => "[[1, 10]; 2]") {
        Ok(Collective::Allreduce(Operands { receive: sized(result, data.len())?, send: Some(data), reducer: how.bind(comm)? }))
    }

    /// Replaces everyone's `data` with the combination of all.
    fn allreduce_in_place / start_allreduce_in_place([] data, how: impl Reduction<T>)
    example([] "vec![world.rank(), 5]", ", weft::Sum" => "[[1, 10]; 2]") {
        Ok(Collective::Allreduce(Operands { send: None, receive: data, reducer: how.bind(comm)? }))
    }

    /// Combines everyone's `data` into the root's `result`. On other ranks `result` is not used.
    fn reduce / start_reduce([data] result, how: impl Reduction<T>, root: usize)
    example(["vec![3]"] "vec![0]", ", weft::Sum, 1" => "[[0], [6]]") {
        rooted(root, |root| {
            let receive = at_root(comm, root, result, data.len())?;
            Ok(Collective::Reduce { reduction: Operands { send: Some(data), receive, reducer: how.bind(comm)? }, root })
        })
    }

    /// Combines everyone's `data`, and gives each rank its equal share of the combination.
    fn reduce_scatter / start_reduce_scatter([data] share, how: impl Reduction<T>)
    example(["vec![1, 2]"] "vec![0]", ", weft::Sum" => "[[2], [4]]") {
        let send = Some(sized(data, share.len() * comm.size())?);
        Ok(Collective::ReduceScatter { reduction: Operands { send, receive: share, reducer: how.bind(comm)? }, shares: None })
    }

    /// Combines everyone's `data`, and gives rank `i` the next `counts[i]` elements of the combination.
    fn reduce_scatterv / start_reduce_scatterv([data] share, counts: &[usize], how: impl Reduction<T>)
    example(["vec![1, 2, 3]"] "vec![0; 1 + world.rank()]", ", &[1, 2], weft::Sum" => "[vec![2], vec![4, 6]]") {
        let shares = Some(shares(&data, counts, comm.size(), element)?);
        let reduction = Operands { send: Some(data), receive: share, reducer: how.bind(comm)? };
        Ok(Collective::ReduceScatter { reduction, shares })
    }

    /// Combines the `data` of this rank and all before it.
    fn scan / start_scan([data] result, how: impl Reduction<T>)
    example(["vec![3]"] "vec![0]", ", weft::Sum" => "[[3], [6]]") {
        Ok(Collective::Scan(Operands { receive: sized(result, data.len())?, send: Some(data), reducer: how.bind(comm)? }))
    }

    /// Combines the `data` of all ranks before this one. Rank 0's `result` stays as it is.
    fn exclusive_scan / start_exclusive_scan([data] result, how: impl Reduction<T>)
    example(["vec![3]"] "vec![0]", ", weft::Sum" => "[[0], [3]]") {
        Ok(Collective::Exscan(Operands { receive: sized(result, data.len())?, send: Some(data), reducer: how.bind(comm)? }))
    }

    /// Puts everyone's `data`, of one length, end to end in the root's `all`. On other ranks `all` is not used.
    fn gather / start_gather([data] all, root: usize)
    example(["vec![world.rank() + 1]"] "vec![0; 2]", ", 0" => "[[1, 2], [0, 0]]") {
        rooted(root, |root| {
            let receive = Blocks::Even(at_root(comm, root, all, data.len() * comm.size())?);
            Ok(Collective::Gather { send: Some(data), receive, root })
        })
    }

    /// Puts everyone's `data` end to end in the root's `all`, with `counts[i]` elements from rank `i`. On other ranks `all`
    /// and `counts` are not used.
    fn gatherv / start_gatherv([data] all, counts: &[usize], root: usize)
    example(["vec![world.rank() + 1; world.rank() + 1]"] "vec![0; 3]", ", &[1, 2], 0" => "[[1, 2, 2], [0; 3]]") {
        rooted(root, |root| {
            let receive = if root.is_own(&comm.core) { cut(comm, &all, counts, element)? } else { Blocks::Listed(Default::default()) };
            Ok(Collective::Gather { send: Some(data), receive, root })
        })
    }

    /// Gives each rank its equal share of the root's `all`. On other ranks `all` is not used.
    fn scatter / start_scatter([all] share, root: usize)
    example(["vec![1, 2]"] "vec![0]", ", 0" => "[[1], [2]]") {
        rooted(root, |root| {
            let send = Blocks::Even(at_root(comm, root, all, share.len() * comm.size())?);
            Ok(Collective::Scatter { send, receive: Some(share), root })
        })
    }

    /// Gives rank `i` the next `counts[i]` elements of the root's `all`. On other ranks `all` and `counts` are not used.
    fn scatterv / start_scatterv([all] share, counts: &[usize], root: usize)
    example(["vec![1, 2, 3]"] "vec![0; 1 + world.rank()]", ", &[1, 2], 0" => "[vec![1], vec![2, 3]]") {
        rooted(root, |root| {
            let send = if root.is_own(&comm.core) { cut(comm, &all, counts, element)? } else { Blocks::Listed(Default::default()) };
            Ok(Collective::Scatter { send, receive: Some(share), root })
        })
    }

    /// Puts everyone's `data`, of one length, end to end in everyone's `all`.
    fn allgather / start_allgather([data] all)
    example(["vec![world.rank() + 1]"] "vec![0; 2]", "" => "[[1, 2]; 2]") {
        Ok(Collective::Allgather { receive: Blocks::Even(sized(all, data.len() * comm.peers())?), send: Some(data) })
    }

    /// Puts everyone's `data` end to end in everyone's `all`, with `counts[i]` elements from rank `i`.
    fn allgatherv / start_allgatherv([data] all, counts: &[usize])
    example(["vec![world.rank() + 1; world.rank() + 1]"] "vec![0; 3]", ", &[1, 2]" => "[[1, 2, 2]; 2]") {
        Ok(Collective::Allgather { receive: cut(comm, &all, counts, element)?, send: Some(data) })
    }

    /// Cuts `data` into equal blocks, and sends block `i` to rank `i`; block `i` of `result` comes from rank `i`.
    fn alltoall / start_alltoall([data] result)
    example(["vec![10 * world.rank(), 10 * world.rank() + 1]"] "vec![0; 2]", "" => "[[0, 10], [1, 11]]") {
        let each = data.len() / element.max(1) / comm.peers() * element;
        let [send, receive] = [data, result].map(|buffer| sized(buffer, each * comm.peers()).map(Blocks::Even));
        Ok(Collective::Alltoall { send: Some(send?), receive: receive? })
    }

    /// Sends the next `send_counts[i]` elements of `data` to rank `i`, and puts the `receive_counts[i]` that come from rank
    /// `i` next in `result`.
    fn alltoallv / start_alltoallv([data] result, send_counts: &[usize], receive_counts: &[usize])
    example(["vec![world.rank(); 3]"] "vec![9; 2 + 2 * world.rank()]", ", &[1, 2], &[1 + world.rank(); 2]"
        => "[vec![0, 1], vec![0, 0, 1, 1]]") {
        let (send, receive) = (cut(comm, &data, send_counts, element)?, cut(comm, &result, receive_counts, element)?);
        Ok(Collective::Alltoall { send: Some(send), receive })
    }
}

/// The root that a program names. `None` for a rank of an intercommunicator that only stands by.
#[inline(always)]
fn root_of(root: usize) -> Option<Root> {
    match root {
        InterComm::ASIDE => None,
        InterComm::ROOT => Some(Root::Here),
        _ => Some(Root::Rank(rank(root))),
    }
}

#[inline(always)]
pub(crate) fn rooted(
    root: usize,
    describe: impl FnOnce(Root) -> weft_core::Result<Collective>,
) -> weft_core::Result<Collective> {
    root_of(root).map_or(Ok(Collective::Aside), describe)
}

/// The buffer that only the root uses. On an intercommunicator nothing of the root's own says how long it must be.
fn at_root(comm: &Comm, root: Root, buffer: Buffer, bytes: usize) -> weft_core::Result<Buffer> {
    match root {
        Root::Here => Ok(buffer),
        _ if root.is_own(&comm.core) => sized(buffer, bytes),
        _ => Ok(Buffer::empty()),
    }
}

/// The bytes of each rank's part of `whole`, which the parts must fill.
fn shares(whole: &Buffer, counts: &[usize], ranks: usize, element: usize) -> weft_core::Result<Vec<usize>> {
    let (total, len) = (counts.iter().map(|count| *count as u128).sum::<u128>(), whole.len() / element.max(1));
    if counts.len() != ranks {
        Err(error!(Count, "there must be a count for each of the {ranks} ranks, not {}", counts.len()))
    } else if element != 0 && total != len as u128 {
        Err(error!(Count, "the counts add up to {total}, but the slice has {len} elements"))
    } else {
        Ok(counts.iter().map(|count| count * element).collect())
    }
}

fn cut(comm: &Comm, whole: &Buffer, counts: &[usize], element: usize) -> weft_core::Result<Blocks> {
    let mut end = 0;
    let next = |bytes: usize| {
        end += bytes;
        whole.part(end - bytes..end)
    };
    Ok(Blocks::Listed(shares(whole, counts, comm.peers(), element)?.into_iter().map(next).collect()))
}

impl Comm {
    /// Returns once every rank has called it.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    ///     static ARRIVED: AtomicUsize = AtomicUsize::new(0);
    ///     ARRIVED.fetch_add(1, Relaxed);
    ///     world.barrier()?;
    ///     assert_eq!(ARRIVED.load(Relaxed), 2);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn barrier(&self) -> Result<()> {
        self.call("barrier", || self.core.barrier())
    }

    /// Starts [`barrier`](Self::barrier).
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let everyone = world.start_barrier()?;
    ///     while !everyone.is_done()? {}
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn start_barrier(&self) -> Result<Request<u8>> {
        self.job.reap("start_barrier")?;
        let flight = self.launch("start_barrier", Room::none(), |_| Ok(Collective::Barrier))?;
        Ok(self.request(flight, Vec::new(), Vec::new()))
    }

    /// The blocking form of a collective that writes to `room`.
    #[inline(always)]
    pub(crate) fn run(
        &self,
        call: &'static str,
        room: Room,
        describe: impl FnOnce(Buffer) -> weft_core::Result<Collective>,
    ) -> Result<()> {
        self.fill(call, room, |room| self.core.run(&describe(room)?))
    }

    /// The nonblocking form.
    fn launch(
        &self,
        call: &'static str,
        room: Room,
        describe: impl FnOnce(Buffer) -> weft_core::Result<Collective>,
    ) -> Result<Flight> {
        let id = self.call(call, || self.core.start(describe(room.buffer)?))?;
        Ok(Flight { id, call, receives: None, check: room.check })
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts [`Comm::barrier`].
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     world.scope(|scope| scope.barrier()?.wait().map(drop))
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn barrier(&'scope self) -> Result<Scoped<'scope, u8>> {
        Ok(self.track(self.comm.launch("barrier", Room::none(), |_| Ok(Collective::Barrier))?, None))
    }
}
