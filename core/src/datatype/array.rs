//! Subarrays and distributed arrays. Both choose evenly spaced blocks of indices along each dimension, and nest those.

use super::Datatype;
use super::compose::{Composer, extents, too_large};
use super::recipe::same_length;
use crate::{Result, error};

/// Which dimension of an array varies fastest in memory: C's last or Fortran's first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    C,
    Fortran,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    None,
    Block,
    Cyclic,
}

/// How one dimension of a distributed array, `size` long, is spread over `ranks` ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    pub size: usize,
    pub distribution: Distribution,
    /// The length of a block; `None` for the default.
    pub block: Option<usize>,
    pub ranks: usize,
}

/// The indices chosen along one dimension: `count` blocks of `len`, `period` apart from `start` on, then one of `rest`.
pub(super) struct Choice {
    size: usize,
    start: usize,
    len: usize,
    count: usize,
    period: usize,
    rest: usize,
}

pub(super) fn subarray(sizes: &[usize], subsizes: &[usize], starts: &[usize]) -> Result<Vec<Choice>> {
    same_length(sizes.len(), subsizes.len()).and(same_length(sizes.len(), starts.len()))?;
    let choose = |dimension: usize| {
        let (size, len, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
        if len > size || start > size - len {
            return Err(error!(Arg, "dimension {dimension}: {len} elements from {start} on do not fit in {size}"));
        }
        Ok(Choice { size, start, len, count: 1, period: 0, rest: 0 })
    };
    (0..sizes.len()).map(choose).collect()
}

pub(super) fn darray(ranks: usize, rank: usize, dimensions: &[Spread]) -> Result<Vec<Choice>> {
    let grid = dimensions.iter().fold(1usize, |product, spread| product.saturating_mul(spread.ranks));
    if grid != ranks {
        return Err(error!(Arg, "the process grid has {grid} places for {ranks} ranks"));
    }
    if rank >= ranks {
        return Err(error!(Rank, "rank {rank} is not among the array's {ranks} ranks"));
    }
    // The process grid is in row-major order, whatever the array's order.
    let mut below = ranks;
    let choose = |(dimension, &Spread { size, distribution, block, ranks }): (usize, &Spread)| {
        below /= ranks;
        let len = match (distribution, block) {
            (Distribution::None, _) if ranks != 1 => {
                return Err(error!(Arg, "dimension {dimension} is not distributed, yet has {ranks} ranks"));
            }
            (Distribution::None, _) | (Distribution::Block, None) => size.div_ceil(ranks).max(1),
            (_, Some(0)) => return Err(error!(Arg, "dimension {dimension} has blocks of no elements")),
            (Distribution::Block, Some(len)) if len.saturating_mul(ranks) < size => {
                return Err(error!(Arg, "dimension {dimension}: {ranks} blocks of {len} do not cover {size} elements"));
            }
            (_, block) => block.unwrap_or(1),
        };
        let start = len.saturating_mul(rank / below % ranks).min(size);
        let period = len.saturating_mul(ranks);
        let (count, rest) = ((size - start) / period, (size - start) % period);
        let (count, rest) = if rest >= len { (count + 1, 0) } else { (count, rest) };
        Ok(Choice { size, start, len, count, period, rest })
    };
    dimensions.iter().enumerate().map(choose).collect()
}

/// Nests the choices, the fastest dimension innermost. The result has the whole array's extent.
pub(super) fn array(mut choices: Vec<Choice>, order: Order, old: &Datatype) -> Result<Composer> {
    if order == Order::C {
        choices.reverse();
    }
    let mut outer: Option<Composer> = None;
    for Choice { size, start, len, count, period, rest } in choices {
        let inner = outer.map_or_else(|| Ok(old.clone()), |inner| inner.finish(None))?;
        let bytes = |index: usize| extents(index.try_into().map_err(|_| too_large())?, &inner);
        let mut new = Composer::default();
        new.blocks(bytes(start)?, count, if count > 1 { bytes(period)? } else { 0 }, len, &inner)?;
        if rest != 0 {
            new.block(bytes(start + count * period)?, rest, &inner)?;
        }
        new.resize(0, bytes(size)?);
        outer = Some(new);
    }
    outer.ok_or_else(|| error!(Arg, "an array needs at least one dimension"))
}
