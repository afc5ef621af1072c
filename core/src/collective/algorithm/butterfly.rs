//! Exchanges between ranks whose numbers differ in one bit.
//!
//! They need a power of two of ranks, the seats. Where there are more, the first few ranks pair up, and the even one
//! takes the seat for both. Seats keep the order of the ranks.

use std::ops::Range;

use super::powers_below;
use super::sum::Sum;
use crate::Result;
use crate::collective::subgroup::Subgroup;

#[derive(Clone, Copy)]
pub struct Butterfly {
    pub seats: usize,
    pairs: usize,
    /// `None` for the odd rank of a pair.
    pub seat: Option<usize>,
    /// The other rank of this one's pair.
    pub mate: Option<usize>,
}

impl Butterfly {
    #[inline]
    pub fn new(&Subgroup { rank, size, .. }: &Subgroup<'_>) -> Self {
        let seats = 1 << size.ilog2();
        let pairs = size - seats;
        let mate = (rank < 2 * pairs).then_some(rank ^ 1);
        let seat = if mate.is_none() { Some(rank - pairs) } else { rank.is_multiple_of(2).then_some(rank / 2) };
        Self { seats, pairs, seat, mate }
    }

    /// The rank that has a seat; for the seat after the last, the number of ranks.
    pub fn rank(&self, seat: usize) -> usize {
        seat + seat.min(self.pairs)
    }

    /// How many operands this rank adds.
    pub fn operands(&self) -> usize {
        self.seat.map_or(0, |_| self.seats.ilog2() as usize + usize::from(self.mate.is_some()))
    }

    /// Brings a pair's two vectors together on its seat.
    pub async fn pair_up(&self, subgroup: &Subgroup<'_>, sum: &mut Sum<'_>) -> Result<()> {
        let Some(mate) = self.mate else { return Ok(()) };
        if self.seat.is_none() {
            return subgroup.send(mate, sum.value).await;
        }
        let all = 0..sum.value.len();
        subgroup.take(mate, sum.landing(all.clone())).await?;
        sum.add(all, false);
        Ok(())
    }

    /// Recursive halving, nearest seats first, which keeps the order. Each seat ends with its [`share`] of the result.
    pub async fn halve(&self, subgroup: &Subgroup<'_>, sum: &mut Sum<'_>, unit: usize) -> Result<()> {
        self.pair_up(subgroup, sum).await?;
        let (Some(seat), len) = (self.seat, sum.value.len()) else { return Ok(()) };
        for bit in powers_below(self.seats) {
            let (kept, given) = (share(seat, 2 * bit, len, unit), share(seat ^ bit, 2 * bit, len, unit));
            let other = self.rank(seat ^ bit);
            subgroup.exchange(other, sum.value.part(given), other, sum.landing(kept.clone())).await?;
            sum.add(kept, other < subgroup.rank);
        }
        Ok(())
    }
}

/// The bytes that a seat keeps when a vector has been halved among `seats` seats.
pub fn share(seat: usize, seats: usize, len: usize, unit: usize) -> Range<usize> {
    powers_below(seats).fold(0..len, |bytes, bit| {
        let middle = bytes.start + bytes.len() / unit / 2 * unit;
        if seat & bit == 0 { bytes.start..middle } else { middle..bytes.end }
    })
}
