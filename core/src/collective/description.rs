//! What a program asks for, and the checks that a rank can make on it alone.
//!
//! A buffer that the standard calls insignificant on this rank is empty. `None` for one is `MPI_IN_PLACE`.

use smallvec::SmallVec;

use super::check::{Check, Operation};
use super::memory::{Parts, View};
use super::overlap;
use crate::datatype::Buffer;
use crate::reduction::Reducer;
use crate::{Comm, Error, Rank, Result, error};

/// The longest input that a nonblocking call copies.
const SHORT_INPUT: usize = 4096;
/// An allgather of unequal blocks suits a team if padding them all to the longest makes no more than this.
const PADDED: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// On an intercommunicator, a rank of the other group.
    Rank(Rank),
    /// `MPI_ROOT`: this rank, on an intercommunicator.
    Here,
}

/// One block of memory for each rank, or for each neighbour.
#[derive(Clone, Debug)]
pub enum Blocks {
    /// Equal blocks of whole elements, end to end.
    Even(Buffer),
    /// The v and w forms.
    Listed(BlockList),
}

/// A few blocks need no allocation.
pub type BlockList = SmallVec<[Buffer; 4]>;

#[derive(Clone)]
pub struct Reduction {
    pub send: Option<Buffer>,
    pub receive: Buffer,
    pub reducer: Reducer,
}

/// One rank's part in a collective operation.
#[derive(Clone)]
pub enum Collective {
    Barrier,
    Broadcast {
        data: Buffer,
        root: Root,
    },
    Gather {
        send: Option<Buffer>,
        receive: Blocks,
        root: Root,
    },
    Scatter {
        send: Blocks,
        receive: Option<Buffer>,
        root: Root,
    },
    Allgather {
        send: Option<Buffer>,
        receive: Blocks,
    },
    Alltoall {
        send: Option<Blocks>,
        receive: Blocks,
    },
    Reduce {
        reduction: Reduction,
        root: Root,
    },
    Allreduce(Reduction),
    /// `shares` has the bytes that each rank of the local group gets; `None` gives all the same. In place, `receive`
    /// is the whole input.
    ReduceScatter {
        reduction: Reduction,
        shares: Option<Vec<usize>>,
    },
    Scan(Reduction),
    Exscan(Reduction),
    NeighbourAllgather {
        send: Buffer,
        receive: Blocks,
    },
    NeighbourAlltoall {
        send: Blocks,
        receive: Blocks,
    },
    /// Any rooted collective on an intercommunicator, for the ranks that pass `MPI_PROC_NULL`.
    Aside,
}

impl Root {
    /// Whether this rank is the root.
    #[inline]
    pub fn is_own(self, comm: &Comm) -> bool {
        self == Self::Here || (self == Self::Rank(comm.rank()) && comm.remote_group().is_none())
    }

    /// The root's rank in its own group.
    #[inline]
    pub(super) fn rank(self, comm: &Comm) -> Rank {
        if let Self::Rank(rank) = self { rank } else { comm.rank() }
    }

    #[inline]
    fn checked(self, comm: &Comm) -> Result<Option<Rank>> {
        match self {
            Self::Rank(rank) if rank.0 < comm.targets().size() => Ok(Some(rank)),
            Self::Here if comm.remote_group().is_some() => Ok(Some(comm.rank())),
            _ => Err(self.invalid(comm)),
        }
    }

    #[cold]
    fn invalid(self, comm: &Comm) -> Error {
        match self {
            Self::Rank(rank) => error!(Root, "root {rank} does not exist: there are {} ranks", comm.targets().size()),
            Self::Here => error!(Root, "the root can be MPI_ROOT only on an intercommunicator"),
        }
    }
}

impl Blocks {
    #[inline(always)]
    pub(super) fn parts(&self, count: usize) -> Parts<'_> {
        match self {
            Self::Even(whole) => Parts::even(View::of(whole), count),
            Self::Listed(blocks) => Parts::Listed(blocks),
        }
    }

    #[inline(always)]
    pub(super) fn buffers(&self) -> &[Buffer] {
        match self {
            Self::Even(whole) => std::slice::from_ref(whole),
            Self::Listed(blocks) => blocks,
        }
    }

    /// The size of each block, if they are even.
    #[inline(always)]
    fn each(&self, count: usize) -> Result<Option<usize>> {
        match self {
            Self::Even(whole) if whole.len().is_multiple_of(count) => Ok(Some(whole.len() / count.max(1))),
            Self::Even(whole) => Err(error!(Count, "{} bytes are not {count} equal blocks", whole.len())),
            Self::Listed(blocks) if blocks.len() == count => Ok(None),
            Self::Listed(blocks) => Err(error!(Count, "{} blocks are listed, not {count}", blocks.len())),
        }
    }
}

impl Reduction {
    #[inline]
    pub(super) fn input(&self) -> &Buffer {
        self.send.as_ref().unwrap_or(&self.receive)
    }

    /// For a rank that gives a vector and, if it `receives`, gets one like it.
    #[inline(always)]
    fn check(&self, comm: &Comm, operation: Operation, root: Option<Rank>, receives: bool) -> Result<Check> {
        match &self.send {
            Some(send) if receives => {
                same_size(comm, send.len(), self.receive.len())?;
                overlap::check_pair(send, &self.receive)?;
            }
            Some(_) => {}
            None => in_place(comm, receives)?,
        }
        Ok(Check::new(operation, root, Some(&self.reducer), self.input().len()))
    }
}

impl Collective {
    pub(super) fn reduction(&self) -> Option<&Reduction> {
        match self {
            Self::Reduce { reduction, .. }
            | Self::ReduceScatter { reduction, .. }
            | Self::Allreduce(reduction)
            | Self::Scan(reduction)
            | Self::Exscan(reduction) => Some(reduction),
            _ => None,
        }
    }

    /// Has a nonblocking call read a short input from a `copy`, which must outlive it if this is true. Other libraries
    /// read such an input at the call, and programs pass variables whose scope ends before the wait.
    #[inline(always)]
    pub(super) fn copy_short_input(&mut self, copy: &mut Vec<u8>) -> bool {
        let input = match self {
            Self::Reduce { reduction, .. }
            | Self::ReduceScatter { reduction, .. }
            | Self::Allreduce(reduction)
            | Self::Scan(reduction)
            | Self::Exscan(reduction) => reduction.send.as_mut(),
            Self::Gather { send, .. } | Self::Allgather { send, .. } => send.as_mut(),
            Self::Alltoall { send: Some(Blocks::Even(send)), .. } => Some(send),
            _ => None,
        };
        let Some(input) = input.filter(|input| input.len() <= SHORT_INPUT && input.contiguous().is_some()) else {
            return false;
        };
        copy.resize(input.len(), 0);
        input.pack(0, copy);
        // SAFETY: the caller keeps the vector, and moving it does not move its bytes.
        *input = unsafe { Buffer::over(copy) };
        true
    }

    #[inline(always)]
    pub(super) fn check(&self, comm: &Comm) -> Result<Check> {
        match self {
            Self::Barrier => Ok(Check::new(Operation::Barrier, None, None, 0)),
            Self::Allreduce(reduction) => reduction.check(comm, Operation::Allreduce, None, true),
            Self::Broadcast { data, root } => {
                Ok(Check::new(Operation::Broadcast, root.checked(comm)?, None, data.len()))
            }
            Self::Allgather { send, receive } => {
                let ranks = comm.targets().size() as usize;
                let operation =
                    if receive.each(ranks)?.is_some() { Operation::Allgather } else { Operation::Allgatherv };
                let own = own_block(comm, send.as_ref(), receive, ranks)?;
                let total = || receive.buffers().iter().map(Buffer::len).sum();
                Ok(Check::new(operation, None, None, if operation == Operation::Allgather { own } else { total() }))
            }
            Self::Gather { send, receive, root } => {
                rooted(comm, [Operation::Gather, Operation::Gatherv], *root, send.as_ref(), receive)
            }
            Self::Scatter { send, receive, root } => {
                rooted(comm, [Operation::Scatter, Operation::Scatterv], *root, receive.as_ref(), send)
            }
            _ => self.check_other(comm),
        }
    }

    #[inline(never)]
    fn check_other(&self, comm: &Comm) -> Result<Check> {
        use Operation::*;
        let (ranks, inter) = (comm.targets().size() as usize, comm.remote_group().is_some());
        let neighbours = || comm.neighbours().ok_or_else(|| error!(Topology, "the communicator has no topology"));
        match self {
            Self::Barrier | Self::Allreduce(_) | Self::Broadcast { .. } => self.check(comm),
            Self::Allgather { .. } | Self::Gather { .. } | Self::Scatter { .. } => self.check(comm),
            Self::Alltoall { send, receive } => {
                let each = receive.each(ranks)?;
                match send {
                    Some(send) => {
                        send.each(ranks)?;
                        if !inter {
                            let own = |blocks: &Blocks| blocks.parts(ranks).get(comm.rank().0 as usize).len();
                            same_size(comm, own(send), own(receive))?;
                        }
                        overlap::check(send.buffers(), receive.buffers())?;
                    }
                    None => in_place(comm, true)?,
                }
                Ok(Check::new(if each.is_some() { Alltoall } else { Alltoallv }, None, None, each.unwrap_or(0)))
            }
            Self::Reduce { reduction, root: root @ Root::Here } => {
                Ok(Check::new(Reduce, root.checked(comm)?, Some(&reduction.reducer), reduction.receive.len()))
            }
            Self::Reduce { reduction, root } => reduction.check(comm, Reduce, root.checked(comm)?, root.is_own(comm)),
            Self::ReduceScatter { reduction, shares } => reduce_scatter(comm, reduction, shares.as_deref()),
            Self::Scan(_) | Self::Exscan(_) if inter => Err(error!(Comm, "an intercommunicator has no scans")),
            Self::Scan(reduction) => reduction.check(comm, Scan, None, true),
            Self::Exscan(reduction) => {
                reduction.check(comm, Exscan, None, comm.rank().0 > 0 || reduction.send.is_none())
            }
            Self::NeighbourAllgather { send, receive } => {
                receive.each(neighbours()?.sources.len())?;
                overlap::check(std::slice::from_ref(send), receive.buffers()).or_else(|_| {
                    overlap::check(std::slice::from_ref(send), &connected(receive, &neighbours()?.sources))
                })?;
                Ok(Check::new(NeighbourAllgather, None, None, 0))
            }
            Self::NeighbourAlltoall { send, receive } => {
                send.each(neighbours()?.destinations.len())?;
                receive.each(neighbours()?.sources.len())?;
                overlap::check(send.buffers(), receive.buffers()).or_else(|_| {
                    overlap::check(
                        &connected(send, &neighbours()?.destinations),
                        &connected(receive, &neighbours()?.sources),
                    )
                })?;
                Ok(Check::new(NeighbourAlltoall, None, None, 0))
            }
            Self::Aside if inter => Ok(Check::new(Aside, None, None, 0)),
            Self::Aside => Err(error!(Root, "the root can be MPI_PROC_NULL only on an intercommunicator")),
        }
    }
}

/// The length at which a team would gather these blocks. Every rank has the same lengths, and so the same answer.
pub(super) fn padded_length(blocks: &[Buffer]) -> Option<usize> {
    let longest = blocks.iter().map(Buffer::len).max()?;
    (longest.saturating_mul(blocks.len()) <= PADDED || blocks.iter().all(|block| block.len() == longest))
        .then_some(longest)
}

/// A gather or a scatter, with the operations of its even and its listed form.
#[inline(always)]
fn rooted(comm: &Comm, forms: [Operation; 2], root: Root, one: Option<&Buffer>, all: &Blocks) -> Result<Check> {
    let (rank, ranks) = (root.checked(comm)?, comm.targets().size() as usize);
    let bytes = match one {
        _ if root == Root::Here => all.each(ranks)?.unwrap_or(0),
        _ if root.is_own(comm) => all.each(ranks).and_then(|_| own_block(comm, one, all, ranks))?,
        Some(one) => one.len(),
        None => in_place(comm, false).map(|()| 0)?,
    };
    Ok(match all {
        Blocks::Even(_) => Check::new(forms[0], rank, None, bytes),
        Blocks::Listed(_) => Check::new(forms[1], rank, None, 0),
    })
}

/// The size of the block that this rank has on its own, and on an intracommunicator also among `all`.
#[inline(always)]
fn own_block(comm: &Comm, one: Option<&Buffer>, all: &Blocks, ranks: usize) -> Result<usize> {
    let among_all = match all {
        _ if comm.remote_group().is_some() => 0,
        Blocks::Even(whole) => whole.len() / ranks,
        Blocks::Listed(blocks) => blocks[comm.rank().0 as usize].len(),
    };
    let Some(one) = one else { return in_place(comm, true).map(|()| among_all) };
    if comm.remote_group().is_none() {
        same_size(comm, one.len(), among_all)?;
    }
    overlap::check(std::slice::from_ref(one), all.buffers()).map(|()| one.len())
}

/// The blocks of the neighbours that are not `MPI_PROC_NULL`. Only these may not overlap.
fn connected(blocks: &Blocks, neighbours: &[Option<Rank>]) -> SmallVec<[Buffer; 8]> {
    let parts = blocks.parts(neighbours.len());
    (0..neighbours.len()).filter(|place| neighbours[*place].is_some()).map(|place| parts.get(place).buffer()).collect()
}

fn reduce_scatter(comm: &Comm, reduction: &Reduction, shares: Option<&[usize]>) -> Result<Check> {
    let (total, ranks, unit) = (reduction.input().len(), comm.size() as usize, reduction.reducer.element_size());
    let own = match shares {
        None if total.is_multiple_of(ranks * unit) => total / ranks,
        Some(shares)
            if shares.len() == ranks
                && shares.iter().sum::<usize>() == total
                && shares.iter().all(|share| share.is_multiple_of(unit)) =>
        {
            shares[comm.rank().0 as usize]
        }
        _ => return Err(error!(Count, "{total} bytes are not the shares of {ranks} ranks, in whole elements")),
    };
    match &reduction.send {
        Some(send) => {
            same_size(comm, own, reduction.receive.len()).and(overlap::check_pair(send, &reduction.receive))?
        }
        None => in_place(comm, true)?,
    }
    let operation = if shares.is_some() { Operation::ReduceScatter } else { Operation::ReduceScatterBlock };
    Ok(Check::new(operation, None, Some(&reduction.reducer), total))
}

#[inline(always)]
fn in_place(comm: &Comm, allowed: bool) -> Result<()> {
    #[cold]
    fn refuse(comm: &Comm) -> Error {
        let place =
            if comm.remote_group().is_some() { "on an intercommunicator" } else { "on a rank other than the root" };
        error!(Buffer, "MPI_IN_PLACE is not allowed {place}")
    }
    if allowed && comm.remote_group().is_none() { Ok(()) } else { Err(refuse(comm)) }
}

#[inline(always)]
fn same_size(comm: &Comm, one: usize, other: usize) -> Result<()> {
    #[cold]
    fn differ(rank: Rank, one: usize, other: usize) -> Error {
        error!(
            Truncate,
            "mismatched sizes: rank {rank}'s own block has {one} bytes in one buffer and {other} in the other"
        )
    }
    if one == other { Ok(()) } else { Err(differ(comm.rank(), one, other)) }
}
