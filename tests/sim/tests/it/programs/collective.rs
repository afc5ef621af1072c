//! A collective step, with every member's input and the model's result for it.

use fastrand::Rng;
use weft_core::collective::{Blocks, Collective, Reduction, Root};
use weft_core::datatype::{Basic, Buffer, Datatype};
use weft_core::reduction::{Builtin, Op};
use weft_core::{Comm, Rank, Result};

use super::play::{Player, over};
use super::traffic::start;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Scan,
    Exscan,
    Gather,
    Scatter,
    Allgather,
    ReduceScatter,
    Alltoall,
}
use Kind::*;

#[derive(Clone, Copy)]
enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

pub struct Call {
    kind: Kind,
    form: Form,
    root: usize,
    commutes: bool,
    /// The words of each member's block. If they are `listed`, they differ.
    counts: Vec<usize>,
    listed: bool,
    inputs: Vec<Vec<u64>>,
    results: Vec<Vec<u64>>,
}

/// Composes two maps `x -> a * x + b` on 32 bits, which is associative and does not commute.
fn compose(earlier: u64, later: u64) -> u64 {
    let [a, b, c, d] = [earlier >> 32, earlier, later >> 32, later].map(|half| half as u32);
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

impl Call {
    pub fn random(rng: &mut Rng, size: usize) -> Self {
        let kinds =
            [Barrier, Broadcast, Reduce, Allreduce, Scan, Exscan, Gather, Scatter, Allgather, ReduceScatter, Alltoall];
        // In the last three the model's work is the square of the size.
        let kind = kinds[rng.usize(..if size > 64 { 8 } else { kinds.len() })];
        let most = if size > 64 { 4 } else { [1, 4, 40, 3000 / size][rng.usize(..4)] };
        let (words, root, commutes) = (rng.usize(..=most), rng.usize(..size), rng.bool());
        let listed = matches!(kind, Gather | Scatter | Allgather | ReduceScatter | Alltoall) && rng.bool();
        let counts: Vec<usize> = (0..size).map(|_| if listed { rng.usize(..=words) } else { words }).collect();
        let total: usize = counts.iter().sum();
        let input_words = |rank: usize| match kind {
            Barrier => 0,
            Scatter if rank != root => 0,
            Scatter | ReduceScatter | Alltoall => total,
            _ => counts[rank],
        };
        let inputs: Vec<Vec<u64>> =
            (0..size).map(|rank| (0..input_words(rank)).map(|_| rng.u64(..) | 1 << 32).collect()).collect();

        let mut prefixes: Vec<Vec<u64>> = inputs[..1].into();
        for (rank, input) in inputs[1..].iter().enumerate() {
            let combine = if commutes { u64::wrapping_add } else { compose };
            prefixes.push(prefixes[rank].iter().zip(input).map(|(earlier, later)| combine(*earlier, *later)).collect());
        }
        let block = |whole: &[u64], rank: usize| whole[counts[..rank].iter().sum()..][..counts[rank]].to_vec();
        let result = |rank: usize| match kind {
            Reduce | Gather if rank != root => Vec::new(),
            Barrier => Vec::new(),
            Broadcast => inputs[root].clone(),
            Reduce | Allreduce => prefixes[size - 1].clone(),
            Scan => prefixes[rank].clone(),
            Exscan => rank.checked_sub(1).map_or(vec![0; words], |before| prefixes[before].clone()),
            Gather | Allgather => inputs.concat(),
            Scatter => block(&inputs[root], rank),
            ReduceScatter => block(&prefixes[size - 1], rank),
            Alltoall => inputs.iter().flat_map(|input| block(input, rank)).collect(),
        };
        let form = [Form::Blocking, Form::Blocking, Form::Nonblocking, Form::Persistent][rng.usize(..4)];
        Self { kind, form, root, commutes, results: (0..size).map(result).collect(), counts, listed, inputs }
    }

    fn blocks(&self, whole: &Buffer, counts: &[usize]) -> Blocks {
        let mut end = 0;
        let mut next = |count: &usize| {
            end += 8 * count;
            whole.part(end - 8 * count..end)
        };
        if self.listed { Blocks::Listed(counts.iter().map(&mut next).collect()) } else { Blocks::Even(whole.clone()) }
    }

    fn op(&self) -> Op {
        let apply = |earlier: *const u8, later: *mut u8, count: usize, _: &Datatype| {
            for (earlier, later) in
                (0..count).map(|at| (earlier.cast::<u64>().wrapping_add(at), later.cast::<u64>().wrapping_add(at)))
            {
                // SAFETY: a user's function gets two aligned arrays of `count` elements.
                unsafe { *later = compose(*earlier, *later) };
            }
        };
        if self.commutes { Op::builtin(Builtin::Sum) } else { Op::user(Box::new(apply), false) }
    }

    pub fn play<'a>(&'a self, player: &mut Player<'a>, comm: &Comm) -> Result<()> {
        let own = comm.rank().0 as usize;
        let (mut input, mut output) = (self.inputs[own].clone(), vec![0u64; self.results[own].len()]);
        let in_place = match self.kind {
            Broadcast => own == self.root,
            Allreduce | Scan => self.root.is_multiple_of(2),
            _ => false,
        };
        if in_place {
            output.copy_from_slice(&input);
        }
        let (from, to, root) = (over(&mut input), over(&mut output), Root::Rank(Rank(self.root as u32)));
        let (send, reducer) = ((!in_place).then(|| from.clone()), self.op().bind(Datatype::basic(Basic::Uint64))?);
        let reduction = Reduction { send: send.clone(), receive: to.clone(), reducer };
        let at_root = |whole: &Buffer| self.blocks(whole, if own == self.root { &self.counts } else { &[] });
        let collective = match self.kind {
            Barrier => Collective::Barrier,
            Broadcast => Collective::Broadcast { data: to, root },
            Reduce => Collective::Reduce { reduction, root },
            Allreduce => Collective::Allreduce(reduction),
            Scan => Collective::Scan(reduction),
            Exscan => Collective::Exscan(reduction),
            Gather => Collective::Gather { send, receive: at_root(&to), root },
            Scatter => Collective::Scatter { send: at_root(&from), receive: Some(to), root },
            Allgather => Collective::Allgather { send, receive: self.blocks(&to, &self.counts) },
            ReduceScatter => {
                let shares = self.listed.then(|| self.counts.iter().map(|count| 8 * count).collect());
                Collective::ReduceScatter { reduction, shares }
            }
            Alltoall => {
                let receive = self.blocks(&to, &vec![self.counts[own]; self.counts.len()]);
                Collective::Alltoall { send: Some(self.blocks(&from, &self.counts)), receive }
            }
        };
        let check = move || {
            let (kind, words) = (self.kind, output.len());
            assert!(output == self.results[own], "the result of {kind:?}, of {words} words, at place {own}");
            assert!(input == self.inputs[own], "the input of {kind:?} has changed");
        };
        let request = match self.form {
            Form::Blocking => return comm.run(&collective).map(|()| check()),
            Form::Nonblocking => comm.start(collective)?,
            Form::Persistent => start(player, comm.persistent(collective)?)?,
        };
        player.outstanding.push((request, Box::new(check)));
        Ok(())
    }
}
