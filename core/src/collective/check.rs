//! The check word: what a call is, in 64 bits that ride in each of its messages and take no part in matching.

use std::fmt;

use crate::deadlock::Purpose;
use crate::reduction::Reducer;
use crate::{Class, Comm, Error, Rank};

macro_rules! operations {
    ($($operation:ident $name:literal,)*) => {
        /// The call that a collective's messages belong to. There is room for 64.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Operation { $($operation),* }

        const NAMES: &[&str] = &[$($name),*];
    };
}

operations! {
    Gatherv "MPI_Gatherv",
    Scatterv "MPI_Scatterv",
    Alltoallv "MPI_Alltoallv or MPI_Alltoallw",
    NeighbourAllgather "MPI_Neighbor_allgather",
    NeighbourAlltoall "MPI_Neighbor_alltoall",
    Barrier "MPI_Barrier",
    Broadcast "MPI_Bcast",
    Gather "MPI_Gather",
    Scatter "MPI_Scatter",
    Allgather "MPI_Allgather",
    Allgatherv "MPI_Allgatherv",
    Alltoall "MPI_Alltoall",
    Reduce "MPI_Reduce",
    Allreduce "MPI_Allreduce",
    ReduceScatter "MPI_Reduce_scatter",
    ReduceScatterBlock "MPI_Reduce_scatter_block",
    Scan "MPI_Scan",
    Exscan "MPI_Exscan",
    Aside "a collective with the root MPI_PROC_NULL",
    CommDup "MPI_Comm_dup",
    CommIdup "MPI_Comm_idup",
    CommSplit "MPI_Comm_split",
    CommCreate "MPI_Comm_create",
    CommFree "MPI_Comm_free",
    IntercommCreate "MPI_Intercomm_create",
    IntercommMerge "MPI_Intercomm_merge",
    TopologyCreate "a constructor of a topology",
    CommSpawn "MPI_Comm_spawn",
    WinCreate "a constructor of a window",
    WinFence "MPI_Win_fence",
    WinFree "MPI_Win_free",
    FileOpen "MPI_File_open",
    Finalize "MPI_Finalize",
}

impl Operation {
    /// What a report of a deadlock says of a rank that waits in this call.
    pub(crate) fn purpose(self, comm: &Comm) -> Purpose {
        Check::new(self, None, None, 0).purpose(comm)
    }
}

const _: () = assert!(NAMES.len() <= 1 << REDUCER);

/// Where each field begins. The operation is lowest; a root or a size that is too large keeps its low bits.
const REDUCER: u32 = 6;
const ROOT: u32 = 10;
const BYTES: u32 = 26;

/// A call in brief. It displays as `MPI_Reduce (root 0, MPI_SUM, 8 bytes)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check(pub u64);

impl Check {
    #[inline(always)]
    pub fn new(operation: Operation, root: Option<Rank>, reducer: Option<&Reducer>, bytes: usize) -> Self {
        let reducer = reducer.map_or(0, |reducer| u64::from(reducer.code()) + 1);
        let root = root.map_or(0, |root| u64::from((root.0 + 1) as u16));
        Self(operation as u64 | reducer << REDUCER | root << ROOT | (bytes as u64) << BYTES)
    }

    fn field(self, from: u32, to: u32) -> u64 {
        (self.0 % (1 << to)) >> from
    }

    #[inline]
    pub fn bytes(self) -> usize {
        (self.0 >> BYTES) as usize
    }

    #[inline]
    pub fn with_bytes(self, bytes: usize) -> Self {
        Self(self.field(0, BYTES) | (bytes as u64) << BYTES)
    }

    fn name(self) -> &'static str {
        NAMES.get(self.field(0, REDUCER) as usize).unwrap_or(&"an unknown collective")
    }

    /// What a report of a deadlock says of a rank that waits in this call.
    #[inline]
    pub fn purpose(self, comm: &Comm) -> Purpose {
        Purpose::Collective { word: self.0, describe: |word| Self(word).to_string(), context: comm.context() }
    }

    pub fn is(self, operation: Operation) -> bool {
        self.field(0, REDUCER) == operation as u64
    }

    /// Whether each pair of ranks has a size of its own, which its message then carries in place of the call's.
    #[inline]
    pub fn is_pairwise(self) -> bool {
        self.field(0, REDUCER) < Operation::Barrier as u64
    }

    /// The error for another rank's call, which should have been the same as this one of rank `own`.
    #[cold]
    pub fn mismatch(self, own: Rank, other: Other, theirs: Self) -> Error {
        let longer = self.with_bytes(0) == theirs.with_bytes(0) && theirs.bytes() > self.bytes();
        let cause = format!("mismatched collectives: {other} called {theirs}, but rank {own} called {self}");
        Error::new(if longer { Class::Truncate } else { Class::NotSame }, cause)
    }
}

/// The other side of a mismatch.
#[derive(Clone, Copy)]
pub struct Other {
    pub rank: Rank,
    pub remote: bool,
}

impl fmt::Display for Other {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "rank {}{}", self.rank, if self.remote { " of the other group" } else { "" })
    }
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operation = self.field(0, REDUCER);
        formatter.write_str(self.name())?;
        if operation >= Operation::Aside as u64 || self.is(Operation::Barrier) {
            return Ok(());
        }
        let root = self.field(ROOT, BYTES).checked_sub(1).map(|root| format!("root {root}"));
        let reducer = self.field(REDUCER, ROOT).checked_sub(1).map(|code| Reducer::name_of(code as u8).to_owned());
        let bytes = (self.bytes() > 0 || !self.is_pairwise()).then(|| format!("{} bytes", self.bytes()));
        let details: Vec<String> = [root, reducer, bytes].into_iter().flatten().collect();
        if details.is_empty() { Ok(()) } else { write!(formatter, " ({})", details.join(", ")) }
    }
}
