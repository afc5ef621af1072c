//! Collective access in two phases, which turns many small interleaved blocks into a few large ones.
//!
//! The file is cut into regions, dealt to the aggregators in turn; one region for each makes a round. Every rank is a
//! client: in each round in which it has data, it tells each aggregator the layout of its piece of that region, and the
//! next round in which it will call. An aggregator therefore knows whom to expect, and no round needs a barrier. All
//! take rounds in ascending order, so none waits for a rank that waits for it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use bytemuck::{Pod, Zeroable};

use super::channel::{Channel, Content, Transfer};
use super::coverage::Coverage;
use super::hints::Hints;
use super::lock::Locking;
use super::storage::Storage;
use super::view::Places;
use super::{Direction, independent};
use crate::datatype::{Blocks, Buffer, Datatype};
use crate::{Result, error};

/// Blocks at least this long cost no more when each rank moves its own.
const LARGE_BLOCK: usize = 256 * 1024;
/// How many rounds a client may have under way. With two, its next pieces are on offer while it writes.
const ROUNDS_AHEAD: usize = 2;
const NEVER: u64 = u64::MAX;

/// What every rank learns of each one's access.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Summary {
    start: u64,
    end: u64,
    has_small_blocks: u32,
    ascends: u32,
}

impl Summary {
    pub fn of(places: &Places<'_>) -> Self {
        let (count, bytes) = places.blocks().take(64).fold((0, 0), |sum, (_, len)| (sum.0 + 1, sum.1 + len));
        let has_small_blocks = (!places.is_contiguous() && bytes < count * LARGE_BLOCK).into();
        Self { start: places.span.start, end: places.span.end, has_small_blocks, ascends: places.ascends.into() }
    }

    /// Whether the accesses interleave in small blocks.
    pub fn worth_gathering(all: &[Self]) -> bool {
        let mut busy: Vec<_> = all.iter().filter(|one| one.start < one.end).collect();
        busy.sort_by_key(|one| one.start);
        busy.iter().all(|one| one.ascends != 0)
            && busy.iter().any(|one| one.has_small_blocks != 0)
            && busy.windows(2).any(|pair| pair[1].start < pair[0].end)
    }
}

/// A client's word to an aggregator. The layout follows, unless the piece is empty.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Notice {
    layout_len: usize,
    /// Where the piece starts in the client's buffer.
    position: usize,
    next_round: u64,
}

/// A client's data within one region.
struct Piece {
    client: usize,
    layout: Datatype,
    position: usize,
}

pub(super) struct Gathering<'a> {
    pub channel: &'a Channel,
    pub storage: &'a Storage,
    pub locking: Locking,
    pub hints: Hints,
    pub direction: Direction,
    pub buffer: &'a Buffer,
}

impl Gathering<'_> {
    /// Moves every rank's data. If the file fails on any rank, the exchange still runs to its end, and then all fail.
    pub async fn run(&self, places: &Places<'_>, all: &[Summary]) -> Result<()> {
        let (mut client, mut aggregator) = (pin!(self.as_client(places)), pin!(self.as_aggregator(all)));
        let (mut client_done, mut stored) = (false, None);
        let both = poll_fn(|context| {
            client_done = client_done || client.as_mut().poll(context)?.is_ready();
            if stored.is_none()
                && let Poll::Ready(outcome) = aggregator.as_mut().poll(context)?
            {
                stored = Some(outcome);
            }
            stored.take_if(|_| client_done).map_or(Poll::Pending, |outcome| Poll::Ready(Result::<_>::Ok(outcome)))
        });
        self.channel.agree(both.await?).await.map(drop)
    }

    /// The aggregators are spread evenly over the ranks, and so over the machines.
    fn aggregator(&self, index: usize) -> usize {
        index * self.channel.size() / self.hints.aggregators
    }

    fn round_of(&self, offset: u64) -> u64 {
        offset / (self.hints.region_bytes * self.hints.aggregators) as u64
    }

    fn region_start(&self, round: u64, index: usize) -> u64 {
        (round * self.hints.aggregators as u64 + index as u64) * self.hints.region_bytes as u64
    }

    async fn as_client(&self, places: &Places<'_>) -> Result<()> {
        let mut blocks = places.blocks();
        let first = blocks.position();
        let next_round =
            |blocks: &mut Blocks| blocks.peek().map_or(NEVER, |at| self.round_of(places.origin + at as u64));
        // Each round's transfers, with the position to unpack at for those that receive into memory of their own.
        let mut under_way: VecDeque<Vec<(Transfer<'_>, Option<usize>)>> = VecDeque::new();
        let mut round = next_round(&mut blocks);
        while round != NEVER || !under_way.is_empty() {
            if round == NEVER || under_way.len() == ROUNDS_AHEAD {
                for (transfer, position) in under_way.pop_front().into_iter().flatten() {
                    let bytes = transfer.finish().await?;
                    position.inspect(|&position| self.buffer.unpack(position, &bytes));
                }
                continue;
            }
            let mut pieces = Vec::with_capacity(self.hints.aggregators);
            for index in 0..self.hints.aggregators {
                let origin = self.region_start(round, index).wrapping_sub(places.origin) as isize;
                pieces.push((blocks.position() - first, blocks.take_region(origin, self.hints.region_bytes)?));
            }
            round = next_round(&mut blocks);
            let mut transfers = Vec::new();
            for (index, (position, piece)) in pieces.into_iter().enumerate() {
                let (to, mut layout) = (self.aggregator(index), Vec::new());
                if piece.size() != 0 {
                    piece.serialise(&mut layout);
                }
                let notice = Notice { layout_len: layout.len(), position, next_round: round };
                transfers
                    .push((self.channel.send_bytes(to, Content::Layout, bytemuck::bytes_of(&notice).into()), None));
                if piece.size() != 0 {
                    transfers.push((self.channel.send_bytes(to, Content::Layout, layout), None));
                    transfers.extend((to != self.channel.rank()).then(|| self.start_piece(to, position, piece.size())));
                }
            }
            under_way.push_back(transfers);
        }
        Ok(())
    }

    fn start_piece(&self, aggregator: usize, position: usize, len: usize) -> (Transfer<'_>, Option<usize>) {
        let part = self.buffer.contiguous().map(|_| self.buffer.part(position..position + len));
        match (self.direction, part) {
            (Direction::Write, Some(part)) => (self.channel.send(aggregator, Content::Data, &part), None),
            (Direction::Read, Some(part)) => (self.channel.receive(aggregator, Content::Data, &part), None),
            (Direction::Write, None) => {
                let mut bytes = vec![0; len];
                self.buffer.pack(position, &mut bytes);
                (self.channel.send_bytes(aggregator, Content::Data, bytes), None)
            }
            (Direction::Read, None) => (self.channel.receive_bytes(aggregator, Content::Data, len), Some(position)),
        }
    }

    /// The inner result is the file's, and the outer one the exchange's.
    async fn as_aggregator(&self, all: &[Summary]) -> Result<Result<()>> {
        let mine = (0..self.hints.aggregators).find(|&index| self.aggregator(index) == self.channel.rank());
        let Some(index) = mine else { return Ok(Ok(())) };
        let first_round = |one: &Summary| if one.start < one.end { self.round_of(one.start) } else { NEVER };
        let mut expected: Vec<u64> = all.iter().map(first_round).collect();
        let (mut stage, mut stored) = (Vec::new(), Ok(()));
        while let Some(round) = expected.iter().copied().min().filter(|&round| round != NEVER) {
            let pieces = self.collect_layouts(round, &mut expected).await?;
            let bounds = pieces.iter().map(|piece| (piece.layout.true_lower_bound(), piece.layout.true_extent()));
            let bounds = bounds.map(|(start, len)| (start as usize, (start + len) as usize));
            let Some((start, end)) = bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else { continue };
            let offset = self.region_start(round, index);
            stage.resize(stage.len().max(end), 0);
            if self.direction == Direction::Read && stored.is_ok() {
                stored = self
                    .storage
                    .read(offset + start as u64, &mut stage[start..end])
                    .map(|got| stage[start + got..end].fill(0));
            }
            self.exchange(&pieces, &mut stage).await?;
            if self.direction == Direction::Write && stored.is_ok() {
                stored = self.write(offset, &pieces, &mut stage[..end]);
            }
        }
        Ok(stored)
    }

    async fn collect_layouts(&self, round: u64, expected: &mut [u64]) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        for (client, next_round) in expected.iter_mut().enumerate().filter(|(_, next)| **next == round) {
            let notice = self.channel.receive_bytes(client, Content::Layout, size_of::<Notice>()).finish().await?;
            let notice: Notice = bytemuck::pod_read_unaligned(&notice);
            *next_round = notice.next_round;
            if notice.layout_len != 0 {
                let layout = self.channel.receive_bytes(client, Content::Layout, notice.layout_len).finish().await?;
                let layout = Datatype::deserialise(&layout)?;
                let span = layout.span(1)?;
                if span.start < 0 || span.end as usize > self.hints.region_bytes {
                    return Err(error!(Intern, "rank {client} of the file sent a piece that is outside its region"));
                }
                pieces.push(Piece { client, layout, position: notice.position });
            }
        }
        Ok(pieces)
    }

    /// Moves the pieces between their owners and the stage, which is an image of the region.
    async fn exchange(&self, pieces: &[Piece], stage: &mut [u8]) -> Result<()> {
        let places: Vec<_> = {
            let base = stage.as_mut_ptr();
            // SAFETY: each piece's span was checked, and the stage reaches to the end of all. It outlives the transfers.
            pieces.iter().map(|piece| (piece, unsafe { Buffer::new(base, 1, &piece.layout) })).collect()
        };
        let (own, others): (Vec<_>, Vec<_>) =
            places.into_iter().partition(|(piece, _)| piece.client == self.channel.rank());
        let start = |(piece, place): (&Piece, Buffer)| match self.direction {
            Direction::Read => self.channel.send(piece.client, Content::Data, &place),
            Direction::Write => self.channel.receive(piece.client, Content::Data, &place),
        };
        let transfers: Vec<_> = others.into_iter().map(start).collect();
        for (piece, place) in own {
            match self.direction {
                Direction::Read => self.buffer.copy_part(piece.position, &place, 0, place.len()),
                Direction::Write => place.copy_part(0, self.buffer, piece.position, place.len()),
            }
        }
        for transfer in transfers {
            transfer.finish().await?;
        }
        Ok(())
    }

    /// Writes those bytes of the stage that some piece covers.
    fn write(&self, offset: u64, pieces: &[Piece], stage: &mut [u8]) -> Result<()> {
        let mut coverage = Coverage::new(stage.len());
        for (start, len) in pieces.iter().flat_map(|piece| piece.layout.blocks(0..piece.layout.size())) {
            coverage.add(start as usize, len);
        }
        let covered = Datatype::of_blocks(coverage.blocks())?;
        // SAFETY: the coverage has only bytes of the stage, which outlives the buffer.
        let data = unsafe { Buffer::new(stage.as_mut_ptr(), 1, &covered) };
        independent::write(self.storage, &Places::of_region(offset, &covered), &data, self.locking)
    }
}
