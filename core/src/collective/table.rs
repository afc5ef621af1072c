//! The default tables. Each is immutable, and shared by all communicators of its kind.

use weft_backend::settings::{self, Setting};
use weft_backend::table::COLLECTIVE_NAMES;

/// The collectives that have a choice of algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Allgather,
    Alltoall,
    Gather,
    Scatter,
    ReduceScatter,
    Scan,
}

/// The setting that forces each family's algorithm.
pub const SETTINGS: [&Setting; 10] = {
    use settings::*;
    [&BARRIER, &BCAST, &REDUCE, &ALLREDUCE, &ALLGATHER, &ALLTOALL, &GATHER, &SCATTER, &REDUCE_SCATTER, &SCAN]
};

/// The family of each `COLLECTIVE_` operation.
pub const OFFLOADED: [Family; COLLECTIVE_NAMES.len()] = {
    use Family::*;
    [Barrier, Broadcast, Reduce, Allreduce, Allgather, Alltoall, ReduceScatter, Scan, Scan]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Binomial,
    Bruck,
    Chain,
    Dissemination,
    Doubling,
    Halving,
    Linear,
    Pairwise,
    Ring,
}

use Algorithm::*;

impl Algorithm {
    /// The algorithm for a setting's keyword. `auto` is none.
    pub fn named(keyword: &str) -> Option<Self> {
        Some(match keyword {
            "binomial" => Binomial,
            "bruck" => Bruck,
            "chain" => Chain,
            "dissemination" => Dissemination,
            "doubling" => Doubling,
            "halving" => Halving,
            "linear" => Linear,
            "pairwise" => Pairwise,
            "ring" => Ring,
            _ => return None,
        })
    }

    /// Whether it combines operands in the order of their ranks.
    pub fn keeps_order(self, family: Family) -> bool {
        !matches!((family, self), (Family::Allreduce, Ring) | (Family::ReduceScatter, Halving))
    }
}

/// What all ranks of a call see alike.
pub struct Shape {
    pub ranks: usize,
    /// Of the whole vector; of one block in a gather, a scatter or an all-to-all.
    pub bytes: usize,
    pub commutative: bool,
    /// A built-in reduction of floating-point numbers, whose result depends on the grouping of its operands.
    pub floating: bool,
    /// It calls no operation of the program's.
    pub builtin: bool,
}

/// Whether every rank of a node may well read so many bytes of each of the others, as in a team's scan.
#[inline]
pub fn is_read_by_all(ranks: usize, bytes: usize) -> bool {
    ranks <= 2 || bytes.saturating_mul(ranks) <= 32 * KIB
}

pub struct Table {
    pub name: &'static str,
    pub choose: fn(Family, &Shape) -> Algorithm,
}

/// Every rank is on a node of its own, or the nodes are not known.
pub static FLAT: Table = Table { name: "flat", choose: across_a_network };
/// Several nodes, some with several ranks. What `by_node` does not split between the next two is done flat.
pub static PARENT: Table = Table { name: "parent", choose: across_a_network };
/// All ranks are on one node.
pub static NODE: Table = Table { name: "node", choose: within_a_node };
/// The first rank of each node of a parent.
pub static NODE_ROOTS: Table = Table { name: "node roots", choose: across_a_network };
/// `inter` joins the two groups; this chooses for the steps within each.
pub static INTER: Table = Table { name: "intercommunicator", choose: across_a_network };

impl Table {
    /// Whether it reduces floating-point numbers one rank after another, as a team does. Only then may a team take those
    /// reductions over, since their results would otherwise change in mid-run.
    pub fn reduces_like_a_team(&self) -> bool {
        std::ptr::eq(self, &NODE)
    }
}

const KIB: usize = 1024;

/// A message costs as much as tens of kilobytes: few steps win until the vector is long, and then few bytes.
fn across_a_network(family: Family, &Shape { ranks, bytes, commutative, .. }: &Shape) -> Algorithm {
    let share = bytes / ranks;
    match family {
        Family::Barrier => Dissemination,
        Family::Broadcast if ranks <= 2 || bytes < 256 * KIB => Binomial,
        Family::Broadcast if share >= 1024 * KIB => Chain,
        Family::Broadcast if share >= 16 * KIB => Ring,
        Family::Broadcast => Binomial,
        Family::Reduce if ranks <= 2 || bytes < 256 * KIB => Binomial,
        Family::Reduce => Halving,
        Family::Allreduce if bytes < if ranks <= 2 { 256 * KIB } else { 64 * KIB } => Doubling,
        Family::Allreduce if commutative && share >= 256 * KIB => Ring,
        Family::Allreduce => Halving,
        Family::Allgather if ranks <= 3 || share >= 32 * KIB => Ring,
        Family::Allgather => Bruck,
        Family::Alltoall if ranks >= 8 && bytes <= 512 => Bruck,
        Family::Alltoall if bytes <= 64 * KIB => Linear,
        Family::Alltoall => Pairwise,
        Family::Gather | Family::Scatter if ranks <= 4 || bytes > 8 * KIB => Linear,
        Family::Gather | Family::Scatter => Binomial,
        Family::ReduceScatter if commutative && share < 32 * KIB => Halving,
        Family::ReduceScatter => Pairwise,
        Family::Scan if share >= 64 * KIB => Chain,
        Family::Scan => Doubling,
    }
}

/// Messages are cheap, all ranks can read one rank's buffer at once, and ranks may be taking turns on the cores: so
/// copies and long chains of waits count for more.
fn within_a_node(family: Family, shape: &Shape) -> Algorithm {
    let &Shape { ranks, bytes, commutative, floating, builtin } = shape;
    match family {
        Family::Reduce | Family::Allreduce if floating && ranks > 2 => {
            if bytes / ranks < 8 * KIB {
                Linear
            } else {
                Pairwise
            }
        }
        // These three combine in the order of the ranks, as they do once there is a team.
        Family::Allreduce if !builtin && ranks > 2 && is_read_by_all(ranks, bytes) => Linear,
        Family::Scan if floating && ranks > 2 && is_read_by_all(ranks, bytes) => Chain,
        Family::ReduceScatter if floating => Linear,
        // For two ranks it moves as few bytes as the ring, which would swap the operands.
        Family::Allreduce if floating && bytes >= 256 * KIB => Halving,
        Family::Barrier if ranks > 8 => Binomial,
        Family::Broadcast if ranks <= 8 && bytes >= 32 * KIB => Linear,
        Family::Broadcast => Binomial,
        Family::Allreduce if ranks > 8 && bytes < 64 * KIB => Binomial,
        Family::Allgather if ranks <= 8 => Linear,
        Family::Allgather if bytes / ranks >= 4 * KIB => Ring,
        Family::Alltoall if ranks >= 32 && bytes <= 128 => Bruck,
        Family::Alltoall => Linear,
        Family::Gather | Family::Scatter if ranks <= 16 => Linear,
        Family::ReduceScatter if !commutative || bytes / ranks >= 4 * KIB => Pairwise,
        _ => across_a_network(family, shape),
    }
}
