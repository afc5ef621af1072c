//! What the start of a collective needs to know of it. Most short ones end there, and need no more.

use std::borrow::Cow;

use weft_backend::table as entry;

use super::description::{Blocks, Collective, Reduction, Root, padded_length};
use super::memory::{Parts, View};
use super::table;
use super::team::Work;
use crate::Comm;
use crate::datatype::Buffer;
use crate::reduction::Reducer;

pub trait Description {
    /// For a profile: the bytes that this rank puts in; for a broadcast or a scatter, those that it ends with.
    fn own_bytes(&self, comm: &Comm) -> usize;

    /// Whether a backend's team could do it. This depends on no rank's layout of memory.
    fn suits_a_team(&self, comm: &Comm) -> bool;

    /// The call as a team takes it, if it is of a kind that needs no staging.
    fn as_work(&self, comm: &Comm) -> Option<Work<'_>>;

    /// The call in full, if it is of a kind that may be one round of messages.
    fn as_round(&self) -> Option<&Collective> {
        None
    }

    fn in_full(&self) -> Cow<'_, Collective>;
}

impl Description for Collective {
    #[inline(always)]
    fn own_bytes(&self, comm: &Comm) -> usize {
        let all = |blocks: &Blocks| blocks.buffers().iter().map(Buffer::len).sum();
        let own = |block: &Option<Buffer>, blocks: &Blocks| match (block, blocks) {
            (Some(block), _) => block.len(),
            (None, Blocks::Even(whole)) => whole.len() / comm.size() as usize,
            (None, Blocks::Listed(blocks)) => blocks.get(comm.rank().0 as usize).map_or(0, Buffer::len),
        };
        match self {
            Self::Barrier | Self::Aside => 0,
            Self::Broadcast { data, .. } | Self::NeighbourAllgather { send: data, .. } => data.len(),
            Self::Gather { send, receive, .. } | Self::Allgather { send, receive } => own(send, receive),
            Self::Scatter { send, receive, .. } => own(receive, send),
            Self::Alltoall { send, receive } => all(send.as_ref().unwrap_or(receive)),
            Self::NeighbourAlltoall { send, .. } => all(send),
            Self::Reduce { reduction, .. }
            | Self::ReduceScatter { reduction, .. }
            | Self::Allreduce(reduction)
            | Self::Scan(reduction)
            | Self::Exscan(reduction) => reduction.send.as_ref().unwrap_or(&reduction.receive).len(),
        }
    }

    #[inline(always)]
    fn suits_a_team(&self, comm: &Comm) -> bool {
        match self {
            Self::Barrier | Self::Broadcast { .. } => true,
            Self::Reduce { reduction, .. } => reduction.reducer.is_builtin(),
            Self::Allreduce(reduction) => {
                reduction.reducer.is_builtin() || comm.size() > 2 && reduction.is_read_by_all(comm)
            }
            Self::Scan(reduction) | Self::Exscan(reduction) => {
                reduction.reducer.is_builtin() && reduction.is_read_by_all(comm)
            }
            Self::ReduceScatter { reduction, shares } => reduction.reducer.is_builtin() && are_equal(shares),
            Self::Allgather { receive: Blocks::Listed(blocks), .. } => padded_length(blocks).is_some(),
            Self::Allgather { receive, .. } | Self::Alltoall { receive, .. } => matches!(receive, Blocks::Even(_)),
            _ => false,
        }
    }

    #[inline(always)]
    fn as_work(&self, comm: &Comm) -> Option<Work<'_>> {
        let place = |root: &Root| root.rank(comm).0 as usize;
        match self {
            Self::Barrier => Some(Work::BARRIER),
            Self::Broadcast { data, root } => Some(Work::broadcast(View::contiguous(data)?, place(root))),
            Self::Allreduce(reduction) => reduction.as_work(entry::COLLECTIVE_ALLREDUCE, 0),
            Self::Reduce { reduction, root } => reduction.as_work(entry::COLLECTIVE_REDUCE, place(root)),
            Self::Scan(reduction) if reduction.is_read_by_all(comm) => reduction.as_work(entry::COLLECTIVE_SCAN, 0),
            Self::Exscan(reduction) if reduction.is_read_by_all(comm) => reduction.as_work(entry::COLLECTIVE_EXSCAN, 0),
            Self::ReduceScatter { reduction, shares } if reduction.reducer.is_builtin() && are_equal(shares) => {
                let (send, receive) = (View::contiguous(reduction.input())?, View::contiguous(&reduction.receive)?);
                Some(Work::reduce_scatter(send, receive.part(0..send.len() / comm.size() as usize), &reduction.reducer))
            }
            Self::Allgather { send, receive } => {
                let all = match receive {
                    Blocks::Even(all) => View::contiguous(all)?,
                    Blocks::Listed(blocks) => View::adjoining(blocks)?,
                };
                let own = match send {
                    Some(send) => View::contiguous(send)?,
                    None => Parts::even(all, comm.size() as usize).get(comm.rank().0 as usize),
                };
                Some(Work::blocks(entry::COLLECTIVE_ALLGATHER, own, all, own.len()))
            }
            Self::Alltoall { send: Some(Blocks::Even(send)), receive: Blocks::Even(receive) } => {
                let each = receive.len() / comm.size() as usize;
                Some(Work::blocks(
                    entry::COLLECTIVE_ALLTOALL,
                    View::contiguous(send)?,
                    View::contiguous(receive)?,
                    each,
                ))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn as_round(&self) -> Option<&Collective> {
        match self {
            Self::Gather { .. } | Self::Scatter { .. } | Self::Alltoall { receive: Blocks::Listed(_), .. } => {
                Some(self)
            }
            Self::NeighbourAllgather { .. } | Self::NeighbourAlltoall { .. } => Some(self),
            // Equal blocks are a team's, even on a rank where they do not adjoin.
            Self::Allgather { receive: Blocks::Listed(blocks), .. } => {
                blocks.iter().any(|block| block.len() != blocks[0].len()).then_some(self)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn in_full(&self) -> Cow<'_, Collective> {
        Cow::Borrowed(self)
    }
}

#[inline(always)]
fn are_equal(shares: &Option<Vec<usize>>) -> bool {
    shares.as_ref().is_none_or(|shares| shares.iter().all(|share| *share == shares[0]))
}

impl Reduction {
    #[inline(always)]
    fn is_read_by_all(&self, comm: &Comm) -> bool {
        table::is_read_by_all(comm.size() as usize, self.input().len())
    }

    #[inline(always)]
    fn as_work(&self, operation: u32, root: usize) -> Option<Work<'_>> {
        let (send, receive) = (View::contiguous(self.input())?, View::contiguous(&self.receive)?);
        self.reducer.is_builtin().then(|| Work::reduction(operation, send, receive, &self.reducer, root))
    }
}

/// The commonest collective, in few enough words to stay in registers.
pub struct PlainAllreduce<'a> {
    input: View<'a>,
    output: View<'a>,
    in_place: bool,
    reducer: &'a Reducer,
}

impl<'a> PlainAllreduce<'a> {
    /// `None` unless it is of that kind, and would pass every check.
    #[inline(always)]
    pub fn new(
        comm: &Comm,
        input: &'a Buffer,
        output: &'a Buffer,
        in_place: bool,
        reducer: &'a Reducer,
    ) -> Option<Self> {
        let (input, output) = (View::contiguous(input)?, View::contiguous(output)?);
        let are_apart = input.pointer().addr().abs_diff(output.pointer().addr()) >= output.len();
        let is_valid = (in_place || are_apart) && input.len() == output.len() && comm.remote_group().is_none();
        if is_valid && reducer.is_builtin() { Some(Self { input, output, in_place, reducer }) } else { None }
    }
}

impl Description for PlainAllreduce<'_> {
    #[inline(always)]
    fn own_bytes(&self, _: &Comm) -> usize {
        self.output.len()
    }

    #[inline(always)]
    fn suits_a_team(&self, _: &Comm) -> bool {
        true
    }

    #[inline(always)]
    fn as_work(&self, _: &Comm) -> Option<Work<'_>> {
        Some(Work::reduction(entry::COLLECTIVE_ALLREDUCE, self.input, self.output, self.reducer, 0))
    }

    #[inline(always)]
    fn in_full(&self) -> Cow<'_, Collective> {
        // SAFETY: these are the bytes of the buffers that it was made from.
        let [input, receive] = unsafe {
            [
                Buffer::from_raw(self.input.pointer(), self.input.len()),
                Buffer::from_raw(self.output.pointer(), self.output.len()),
            ]
        };
        let send = if self.in_place { None } else { Some(input) };
        Cow::Owned(Collective::Allreduce(Reduction { send, receive, reducer: self.reducer.clone() }))
    }
}
