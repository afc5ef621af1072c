//! Chooses how a collective is carried out, from only what all members see alike.

use bytemuck::{Pod, Zeroable};
use weft_backend::Collective;
use weft_backend::table::*;

use super::segment::{IN_CELL, ROOM, pairwise_bytes};

/// Up to this many members, everyone reads everyone.
const FLAT: usize = 16;

/// The sizes that decide. Every member uses those of the first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Thresholds {
    /// The least and the most bytes of one stage of a pipeline.
    pub least_piece: usize,
    pub most_piece: usize,
    /// A reduction is shared out when all members' vectors together have this many bytes.
    pub slice_from: usize,
    /// From this size on, data is read where it lies, if the members are threads.
    pub threads_from: usize,
    /// The same, if they are processes.
    pub kernel_from: usize,
    /// From this size on, a staged broadcast to far cores bypasses the caches.
    pub bypass_from: usize,
    /// How many times a member that has just published polls for the others before it returns. It is 0 on an
    /// oversubscribed node, where each wait costs a context switch, and plans then use as few steps as they can.
    pub spins: usize,
}

/// How members can touch each other's buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Threads,
    Kernel,
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// One step for each piece: writers copy it to the collective segment, and readers copy or combine it from there.
    Staged,
    /// A barrier or a small allreduce of many. Leaders gather the vectors of groups of this size, and then all combine
    /// what the leaders have. Partial sums would be less to read, but would not round as sums in member order do.
    Grouped(usize),
    /// A reduction in two steps for each piece: all hand out its slices, and then each combines one for all.
    Sliced,
    /// Members publish their buffers' addresses, copy between the buffers, and meet again.
    Direct,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub method: Method,
    /// The bytes of the vector, or of each block, that one round moves.
    pub piece: usize,
    /// Whether a broadcast's root measures the distance to its readers, to choose between normal and non-temporal
    /// stores.
    pub measures_distance: bool,
}

/// Slices are cut at whole elements, and at whole lines if possible.
pub fn slicing_unit(element: usize) -> usize {
    if 64usize.is_multiple_of(element) { 64 } else { element.max(1) }
}

impl Plan {
    /// Whether this is a barrier, an allreduce or an allgather that is staged in the cells of one step.
    #[inline(always)]
    pub fn is_short(operation: u32, bytes: usize, size: usize) -> bool {
        matches!(operation, COLLECTIVE_BARRIER | COLLECTIVE_ALLREDUCE | COLLECTIVE_ALLGATHER)
            && size <= FLAT
            && bytes <= IN_CELL
    }

    /// Whether this is any other operation that is.
    #[inline(always)]
    pub fn fits_cells(call: &Collective, size: usize) -> bool {
        match call.operation {
            COLLECTIVE_BROADCAST | COLLECTIVE_SCAN | COLLECTIVE_EXSCAN => call.bytes <= IN_CELL,
            COLLECTIVE_REDUCE => call.bytes <= IN_CELL && size <= FLAT,
            COLLECTIVE_ALLTOALL | COLLECTIVE_REDUCE_SCATTER => {
                call.bytes <= IN_CELL && call.bytes * (size - 1) <= IN_CELL
            }
            _ => false,
        }
    }

    /// `None` if one element is more than a step can hold.
    #[inline]
    pub fn choose(call: &Collective, size: usize, access: Access, limits: &Thresholds) -> Option<Self> {
        let (bytes, oversubscribed) = (call.bytes, limits.spins == 0);
        let everyone_combines = matches!(call.operation, COLLECTIVE_BARRIER | COLLECTIVE_ALLREDUCE);
        let reduces = matches!(call.operation, COLLECTIVE_REDUCE | COLLECTIVE_ALLREDUCE);
        let scans = matches!(call.operation, COLLECTIVE_SCAN | COLLECTIVE_EXSCAN);
        let whole = |method| Some(Self { method, piece: bytes, measures_distance: false });
        if Self::is_short(call.operation, bytes, size) || Self::fits_cells(call, size) {
            return whole(Method::Staged);
        }
        if everyone_combines
            && size > FLAT
            && !oversubscribed
            && bytes.saturating_mul(size) <= limits.slice_from.min(ROOM)
        {
            return whole(Method::Grouped((size - 1).isqrt() + 1));
        }
        let element = if call.combine.is_some() { call.element.max(1) } else { 1 };
        if element > ROOM {
            return None;
        }
        // Many readers of one process's pages would queue for its locks, while a staged piece is written once for all.
        let direct = match (access, call.operation) {
            (Access::Threads, ..=COLLECTIVE_ALLTOALL) => bytes >= limits.threads_from,
            (Access::Kernel, COLLECTIVE_ALLTOALL) => bytes >= limits.kernel_from,
            (Access::Kernel, COLLECTIVE_BROADCAST | COLLECTIVE_ALLGATHER) => size == 2 && bytes >= limits.kernel_from,
            _ => false,
        };
        if direct && bytes > 0 {
            return whole(Method::Direct);
        }
        let sliced = reduces && size > 2 && bytes.saturating_mul(size) >= limits.slice_from.max(1);
        let (pairwise_buffer, unit) = (pairwise_bytes(size), slicing_unit(element));
        let one_way = scans || matches!(call.operation, COLLECTIVE_BROADCAST | COLLECTIVE_REDUCE);
        let piece = match call.operation {
            COLLECTIVE_REDUCE_SCATTER if element > pairwise_buffer => return None,
            COLLECTIVE_ALLTOALL | COLLECTIVE_REDUCE_SCATTER if oversubscribed => pairwise_buffer,
            COLLECTIVE_ALLTOALL | COLLECTIVE_REDUCE_SCATTER => pairwise_buffer.min(limits.most_piece),
            COLLECTIVE_BROADCAST if oversubscribed => ROOM * size.min(4),
            _ if sliced && unit > pairwise_buffer => return None,
            _ if sliced => (pairwise_buffer / unit * unit * size).min(ROOM),
            _ if oversubscribed => ROOM,
            _ if one_way => (bytes / 8).max(limits.least_piece).min(limits.most_piece).next_multiple_of(64).min(ROOM),
            _ => limits.most_piece.min(ROOM),
        };
        let piece = if bytes <= piece { bytes } else { (piece / element).max(1) * element };
        let measures_distance = call.operation == COLLECTIVE_BROADCAST && bytes >= limits.bypass_from;
        Some(Self { method: if sliced { Method::Sliced } else { Method::Staged }, piece, measures_distance })
    }
}
