//! Runs one collective, and compares this rank's memory with what the standard's definition gives.

use std::ops::Range;

use weft_core::collective::{Blocks, Collective, Reduction, Root};
use weft_core::datatype::{Basic, Buffer, Datatype, Recipe};
use weft_core::reduction::{Builtin, Op};
use weft_core::{Comm, Group, Rank, Result, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Barrier,
    Broadcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Reduce,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Allreduce,
    ReduceScatter,
    ReduceScatterBlock,
    Scan,
    Exscan,
}

use Kind::*;

pub const ROOTED: [Kind; 6] = [Broadcast, Gather, Gatherv, Scatter, Scatterv, Reduce];
pub const ROOTLESS: [Kind; 10] =
    [Barrier, Allgather, Allgatherv, Alltoall, Alltoallv, Allreduce, ReduceScatter, ReduceScatterBlock, Scan, Exscan];

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub kind: Kind,
    /// The words in a vector or a block.
    pub count: usize,
    /// The root's rank in the job.
    pub root: u32,
    pub in_place: bool,
    /// Every other rank has gaps between its words.
    pub gaps: bool,
    /// The operation is the program's own, and does not commute.
    pub ordered: bool,
}

impl Case {
    /// The low three bits of `variant` choose the switches.
    pub fn new(kind: Kind, count: usize, root: u32, variant: usize) -> Self {
        Self { kind, count, root, in_place: variant & 1 != 0, gaps: variant & 2 != 0, ordered: variant & 4 != 0 }
    }

    /// How many words go between two ranks.
    fn between(&self, one: u32, other: u32) -> usize {
        let varies = matches!(self.kind, Gatherv | Scatterv | Allgatherv | Alltoallv | ReduceScatter);
        self.count * if varies { (one + other + 1) as usize % 3 } else { 1 }
    }

    fn reduced(&self, ranks: &[u32], words: Range<usize>) -> Vec<u64> {
        let combine = if self.ordered { compose } else { u64::wrapping_add };
        words.map(|index| ranks.iter().map(|rank| word(*rank, 0, index)).reduce(combine).unwrap_or(BLANK)).collect()
    }

    fn op(&self) -> Op {
        let function = |earlier: *const u8, later: *mut u8, count: usize, datatype: &Datatype| {
            for at in (0..count).map(|index| index * datatype.extent() as usize) {
                // SAFETY: both arrays have `count` aligned words, an extent apart.
                unsafe { *later.add(at).cast() = compose(*earlier.add(at).cast(), *later.add(at).cast()) }
            }
        };
        if self.ordered { Op::user(Box::new(function), false) } else { Builtin::Sum.into() }
    }
}

const BLANK: u64 = 0xb1a2_c0de;

fn word(from: u32, to: u32, index: usize) -> u64 {
    (u64::from(from + 1) << 44 | u64::from(to) << 24 | index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1 << 32
}

fn block(from: u32, to: u32, count: usize) -> Vec<u64> {
    (0..count).map(|index| word(from, to, index)).collect()
}

/// A word is the map `x * high + low`; this applies one and then the other.
fn compose(first: u64, second: u64) -> u64 {
    let scale = (second >> 32) as u32;
    u64::from(((first >> 32) as u32).wrapping_mul(scale)) << 32
        | u64::from((first as u32).wrapping_mul(scale).wrapping_add(second as u32))
}

/// What a buffer's blocks hold before the call, and what they must hold after it.
#[derive(Default)]
struct Side {
    before: Vec<Vec<u64>>,
    after: Vec<Vec<u64>>,
}

impl Side {
    fn kept(blocks: impl IntoIterator<Item = Vec<u64>>) -> Self {
        let before: Vec<_> = blocks.into_iter().collect();
        Self { after: before.clone(), before }
    }

    fn filled(blocks: impl IntoIterator<Item = Vec<u64>>) -> Self {
        let after: Vec<_> = blocks.into_iter().collect();
        Self { before: after.iter().map(|block| vec![BLANK; block.len()]).collect(), after }
    }
}

/// A side in memory, with blank words in its gaps and after its end.
struct Area {
    words: Vec<u64>,
    side: Side,
    stride: usize,
}

impl Area {
    fn new(side: Side, stride: usize) -> Self {
        Self { words: Self::spread(&side.before, stride), side, stride }
    }

    fn spread(blocks: &[Vec<u64>], stride: usize) -> Vec<u64> {
        let dense = blocks.concat();
        let mut words = vec![BLANK; dense.len() * stride + 1];
        words.iter_mut().step_by(stride).zip(dense).for_each(|(place, word)| *place = word);
        words
    }

    fn buffer(&mut self, first: usize, count: usize, datatype: &Datatype) -> Buffer {
        // SAFETY: the words lie in the vector, which the trial keeps and leaves alone until the collective has ended.
        unsafe { Buffer::new(self.words.as_mut_ptr().add(first * self.stride).cast(), count, datatype) }
    }

    fn whole(&mut self, datatype: &Datatype) -> Buffer {
        self.buffer(0, self.words.len().saturating_sub(1) / self.stride, datatype)
    }

    fn blocks(&mut self, listed: bool, datatype: &Datatype) -> Blocks {
        if !listed {
            return Blocks::Even(self.whole(datatype));
        }
        let (counts, mut end): (Vec<_>, _) = (self.side.before.iter().map(Vec::len).collect(), 0);
        let next = |count| {
            end += count;
            self.buffer(end - count, count, datatype)
        };
        Blocks::Listed(counts.into_iter().map(next).collect())
    }
}

/// One rank's part in a case, with its memory.
pub struct Trial {
    pub collective: Collective,
    case: Case,
    areas: [Area; 2],
}

impl Trial {
    pub fn new(comm: &Comm, case: Case) -> Result<Self> {
        let in_job = |group: &Group| group.peers().map(|peer| peer.index()).collect::<Vec<_>>();
        let (local, others, rank) = (in_job(comm.group()), in_job(comm.targets()), comm.rank().0 as usize);
        let (own, inter) = (local[rank], comm.remote_group().is_some());
        let Case { kind, count, root, .. } = case;
        let (rooted, is_root) = (ROOTED.contains(&kind), own == root);
        let in_place = case.in_place && !inter && (is_root || !rooted);
        let message = |from, to| block(from, to, case.between(from, to));
        let (incoming, outgoing) =
            (others.iter().map(|from| message(*from, own)), others.iter().map(|to| message(own, *to)));
        let at_root = if is_root { others.len() } else { 0 };
        let vector = |count| Side::kept([block(own, 0, count)]);
        let shares: Vec<_> = match inter {
            true => vec![count * others.len(); local.len()],
            false => local.iter().map(|member| case.between(*member, 0)).collect(),
        };
        let first: usize = shares[..rank].iter().sum();

        let (send, mut receive) = match kind {
            Barrier => Default::default(),
            Broadcast if is_root => (Side::default(), vector(count)),
            Broadcast => (Side::default(), Side::filled([block(root, 0, count)])),
            Gather | Gatherv => (Side::kept([message(own, root)]), Side::filled(incoming.take(at_root))),
            Scatter | Scatterv if is_root && (in_place || inter) => (Side::kept(outgoing), Side::default()),
            Scatter | Scatterv => (Side::kept(outgoing.take(at_root)), Side::filled([message(root, own)])),
            Allgather | Allgatherv => {
                (Side::kept([message(own, 0)]), Side::filled(others.iter().map(|from| message(*from, 0))))
            }
            Alltoall | Alltoallv => (Side::kept(outgoing), Side::filled(incoming)),
            Reduce if !is_root => (vector(count), Side::default()),
            Reduce | Allreduce => (vector(count), Side::filled([case.reduced(&others, 0..count)])),
            Scan => (vector(count), Side::filled([case.reduced(&local[..=rank], 0..count)])),
            Exscan => (vector(count), Side::filled([case.reduced(&local[..rank], 0..count)])),
            ReduceScatter | ReduceScatterBlock => {
                (vector(shares.iter().sum()), Side::filled([case.reduced(&others, first..first + shares[rank])]))
            }
        };
        match kind {
            _ if !in_place => {}
            Barrier | Broadcast | Scatter | Scatterv => {}
            Gather | Gatherv | Allgather | Allgatherv => receive.before[rank] = send.before[0].clone(),
            Alltoall | Alltoallv => receive.before = send.before.clone(),
            _ => {
                let written = if kind == Exscan && rank == 0 { 0 } else { receive.after[0].len() };
                receive.after[0].splice(written.., send.before[0][written..].iter().copied());
                receive.before = send.before.clone();
            }
        }

        let stride = if case.gaps && own % 2 == 0 { 2 } else { 1 };
        let old = Datatype::basic(Basic::Uint64).clone();
        let datatype = &Datatype::new(Recipe::Resized { lower_bound: 0, extent: 8 * stride as isize, old })?;
        let (mut from, mut into) = (Area::new(send, stride), Area::new(receive, stride));
        let listed = matches!(kind, Gatherv | Scatterv | Allgatherv | Alltoallv);
        let (sent, received) = (from.blocks(listed, datatype), into.blocks(listed, datatype));
        let (send, receive) = ((!in_place).then(|| from.whole(datatype)), into.whole(datatype));
        let reduction = Reduction { send: send.clone(), receive: receive.clone(), reducer: case.op().bind(datatype)? };
        let place = others.iter().position(|member| *member == root);
        let root = place.map_or(Root::Here, |place| Root::Rank(Rank(place as u32)));
        let collective = match kind {
            _ if rooted && place.is_none() && !is_root => {
                into.side.after = into.side.before.clone();
                Collective::Aside
            }
            Barrier => Collective::Barrier,
            Broadcast => Collective::Broadcast { data: receive, root },
            Gather | Gatherv => Collective::Gather { send, receive: received, root },
            Scatter | Scatterv => Collective::Scatter { send: sent, receive: (!in_place).then_some(receive), root },
            Allgather | Allgatherv => Collective::Allgather { send, receive: received },
            Alltoall | Alltoallv => Collective::Alltoall { send: (!in_place).then_some(sent), receive: received },
            Reduce => Collective::Reduce { reduction, root },
            Allreduce => Collective::Allreduce(reduction),
            Scan => Collective::Scan(reduction),
            Exscan => Collective::Exscan(reduction),
            ReduceScatter | ReduceScatterBlock => {
                let shares = (kind == ReduceScatter).then(|| shares.iter().map(|share| share * 8).collect());
                Collective::ReduceScatter { reduction, shares }
            }
        };
        Ok(Self { collective, case, areas: [from, into] })
    }

    /// Compares the memory with the model, and makes it ready for another round.
    pub fn judge(&mut self) -> Result<()> {
        for (Area { words, side, stride }, name) in self.areas.iter_mut().zip(["send", "receive"]) {
            let expected = Area::spread(&side.after, *stride);
            if *words != expected {
                let at = words.iter().zip(&expected).take_while(|(word, expected)| word == expected).count();
                let (case, found, expected) = (self.case, words[at], expected[at]);
                return Err(error!(Other, "{case:?}: word {at} of the {name} buffer is {found:#x}, not {expected:#x}"));
            }
            words.copy_from_slice(&Area::spread(&side.before, *stride));
        }
        Ok(())
    }
}
