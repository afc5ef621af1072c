//! The library's own small collectives, by which it makes communicators, windows and files. They use messages alone.

use super::check::{Check, Operation};
use super::memory::{Parts, View};
use super::sequence::{Form, SequenceNumber, Unfinished};
use super::subgroup::Subgroup;
use super::{algorithm, layout};
use crate::datatype::{Basic, Datatype};
use crate::group::Runs;
use crate::reduction::{Builtin, Op};
use crate::{Comm, Rank, Result};

/// One call's place in the order of its communicator's collectives. It may have any number of rounds.
pub struct Exchange {
    comm: Unfinished,
    number: SequenceNumber,
    /// Those who take part, in order, unless all do.
    members: Option<Runs>,
}

impl Exchange {
    pub fn begin(comm: &Comm, operation: Operation) -> Result<Self> {
        let (comm, number) = Unfinished::take(comm, Form::of(operation), Check::new(operation, None, None, 0))?;
        Ok(Self { comm, number, members: None })
    }

    /// Leaves the further rounds to some members, this one among them. They are in order, and each names the same.
    pub fn among(self, members: &[Rank]) -> Self {
        Self { members: Some(members.iter().map(|rank| rank.0.into()).collect()), ..self }
    }

    fn subgroup(&self) -> Subgroup<'_> {
        let all = Subgroup::new(&self.comm, self.number, &layout::PLAIN);
        let place = |members: &Runs| members.place_of(self.comm.rank().0.into()).expect("it takes part") as usize;
        self.members.as_ref().map_or(all, |members| all.among(members, place(members), layout::PLAIN.table))
    }

    /// A message of a later round may come before this one has ended, so strays are looked for only while it waits.
    async fn round<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.comm.check_collectives()?;
        self.number.watch_round(&self.comm, std::pin::pin!(work)).await
    }

    /// Gives the local group the root's bytes; all pass as many.
    pub async fn broadcast(&self, root: Rank, bytes: &mut [u8]) -> Result<()> {
        self.round(algorithm::broadcast::binomial(&self.subgroup(), View::of_bytes(bytes), root.0 as usize)).await
    }

    /// Combines all members' words with bitwise or. No member leaves before all have come.
    pub async fn or(&self, words: &mut [u64]) -> Result<()> {
        self.round(combine_words(&self.subgroup(), words)).await
    }

    /// All members' bytes, end to end; each passes as many.
    pub async fn allgather(&self, own: &[u8]) -> Result<Vec<u8>> {
        self.round(share(&self.subgroup(), own)).await
    }

    /// All members' bytes, of any lengths. It takes a second round only if some are long.
    pub async fn allgather_any(&self, own: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        const WORD: usize = size_of::<u64>();
        let mut room = 120;
        loop {
            let mut padded = [&(own.len() as u64).to_ne_bytes()[..], &own].concat();
            padded.resize(WORD + room, 0);
            let all = self.allgather(&padded).await?;
            let parts = all
                .chunks(WORD + room)
                .map(|part| (bytemuck::pod_read_unaligned::<u64>(&part[..WORD]) as usize, &part[WORD..]));
            match parts.clone().map(|(length, _)| length).max() {
                Some(longest) if longest > room => room = longest,
                _ => return Ok(parts.map(|(length, part)| part[..length].to_vec()).collect()),
            }
        }
    }
}

impl Comm {
    /// One round of [`Exchange::broadcast`], which blocks.
    pub(crate) fn broadcast_bytes(&self, operation: Operation, root: Rank, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.block_in(&operation.purpose(self), Exchange::begin(self, operation)?.broadcast(root, &mut bytes))?;
        Ok(bytes)
    }

    /// One round of [`Exchange::allgather`], which blocks.
    pub(crate) fn allgather_bytes(&self, operation: Operation, own: &[u8]) -> Result<Vec<u8>> {
        self.block_in(&operation.purpose(self), Exchange::begin(self, operation)?.allgather(own))
    }

    /// The same for [`Exchange::allgather_any`].
    pub(crate) fn allgather_any(&self, operation: Operation, own: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        self.block_in(&operation.purpose(self), Exchange::begin(self, operation)?.allgather_any(own))
    }
}

/// Combines all members' words with bitwise or.
pub(super) async fn combine_words(subgroup: &Subgroup<'_>, words: &mut [u64]) -> Result<()> {
    let reducer = Op::builtin(Builtin::Bor).bind(Datatype::basic(Basic::Uint64))?;
    let words = View::of_bytes(bytemuck::cast_slice_mut(words));
    algorithm::allreduce::allreduce(subgroup, words, words, &reducer).await
}

/// All members' bytes, end to end.
pub(super) async fn share(subgroup: &Subgroup<'_>, own: &[u8]) -> Result<Vec<u8>> {
    let mut all = own.repeat(subgroup.size);
    algorithm::allgather::bruck(subgroup, &Parts::even(View::of_bytes(&mut all), subgroup.size)).await?;
    Ok(all)
}
