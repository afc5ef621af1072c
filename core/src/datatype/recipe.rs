//! The standard's constructors. A type keeps its recipe, which is what `MPI_Type_get_contents` gives back.

use super::compose::{Composer, extents, too_large};
use super::{Datatype, fortran};
use crate::{Result, error};

/// A constructor with its arguments. Those with an `H` count strides and displacements in bytes, as does `Struct`;
/// the others in extents of `old`.
#[derive(Clone, Debug)]
pub enum Recipe {
    Dup { old: Datatype },
    Contiguous { count: usize, old: Datatype },
    Vector { count: usize, len: usize, stride: isize, old: Datatype },
    Hvector { count: usize, len: usize, stride: isize, old: Datatype },
    Indexed { lens: Vec<usize>, displacements: Vec<isize>, old: Datatype },
    Hindexed { lens: Vec<usize>, displacements: Vec<isize>, old: Datatype },
    IndexedBlock { len: usize, displacements: Vec<isize>, old: Datatype },
    HindexedBlock { len: usize, displacements: Vec<isize>, old: Datatype },
    Struct { lens: Vec<usize>, displacements: Vec<isize>, types: Vec<Datatype> },
    Subarray { sizes: Vec<usize>, subsizes: Vec<usize>, starts: Vec<usize>, order: Order, old: Datatype },
    Darray { ranks: usize, rank: usize, dimensions: Vec<Spread>, order: Order, old: Datatype },
    Resized { lower_bound: isize, extent: isize, old: Datatype },
    F90Integer { range: i32 },
    F90Real { precision: Option<i32>, range: Option<i32> },
    F90Complex { precision: Option<i32>, range: Option<i32> },
}

impl Recipe {
    /// The older types that it is made of.
    pub fn types(&self) -> &[Datatype] {
        match self {
            Self::Dup { old }
            | Self::Contiguous { old, .. }
            | Self::Vector { old, .. }
            | Self::Hvector { old, .. }
            | Self::Indexed { old, .. }
            | Self::Hindexed { old, .. }
            | Self::IndexedBlock { old, .. }
            | Self::HindexedBlock { old, .. }
            | Self::Subarray { old, .. }
            | Self::Darray { old, .. }
            | Self::Resized { old, .. } => std::slice::from_ref(old),
            Self::Struct { types, .. } => types,
            Self::F90Integer { .. } | Self::F90Real { .. } | Self::F90Complex { .. } => &[],
        }
    }

    pub(super) fn types_mut(&mut self) -> &mut [Datatype] {
        match self {
            Self::Dup { old }
            | Self::Contiguous { old, .. }
            | Self::Vector { old, .. }
            | Self::Hvector { old, .. }
            | Self::Indexed { old, .. }
            | Self::Hindexed { old, .. }
            | Self::IndexedBlock { old, .. }
            | Self::HindexedBlock { old, .. }
            | Self::Subarray { old, .. }
            | Self::Darray { old, .. }
            | Self::Resized { old, .. } => std::slice::from_mut(old),
            Self::Struct { types, .. } => types,
            Self::F90Integer { .. } | Self::F90Real { .. } | Self::F90Complex { .. } => &mut [],
        }
    }
}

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

impl Datatype {
    /// Makes a derived type, and compiles its plan.
    pub fn new(recipe: Recipe) -> Result<Self> {
        let mut new = Composer::default();
        match &recipe {
            Recipe::Dup { old } => new.block(0, 1, old)?,
            Recipe::Contiguous { count, old } => new.block(0, *count, old)?,
            Recipe::Vector { count, len, stride, old } => new.blocks(0, *count, extents(*stride, old)?, *len, old)?,
            Recipe::Hvector { count, len, stride, old } => new.blocks(0, *count, *stride, *len, old)?,
            Recipe::Indexed { lens, displacements, old } | Recipe::Hindexed { lens, displacements, old } => {
                same_length(lens.len(), displacements.len())?;
                let in_bytes = matches!(recipe, Recipe::Hindexed { .. });
                new.block(0, 0, old)?;
                for (&len, &at) in lens.iter().zip(displacements) {
                    new.block(if in_bytes { at } else { extents(at, old)? }, len, old)?;
                }
            }
            Recipe::IndexedBlock { len, displacements, old } | Recipe::HindexedBlock { len, displacements, old } => {
                let in_bytes = matches!(recipe, Recipe::HindexedBlock { .. });
                new.block(0, 0, old)?;
                for &at in displacements {
                    new.block(if in_bytes { at } else { extents(at, old)? }, *len, old)?;
                }
            }
            Recipe::Struct { lens, displacements, types } => {
                same_length(lens.len(), displacements.len()).and(same_length(lens.len(), types.len()))?;
                for ((&len, &at), old) in lens.iter().zip(displacements).zip(types) {
                    new.block(at, len, old)?;
                }
            }
            Recipe::Subarray { sizes, subsizes, starts, order, old } => {
                new = array(subarray(sizes, subsizes, starts)?, *order, old)?;
            }
            Recipe::Darray { ranks, rank, dimensions, order, old } => {
                new = array(darray(*ranks, *rank, dimensions)?, *order, old)?;
            }
            Recipe::Resized { lower_bound, extent, old } => {
                new.block(0, 1, old)?;
                new.resize(*lower_bound, *extent);
            }
            Recipe::F90Integer { range } => new.block(0, 1, Self::basic(fortran::integer(*range)?))?,
            Recipe::F90Real { precision, range } => {
                new.block(0, 1, Self::basic(fortran::real(*precision, *range)?.0))?
            }
            Recipe::F90Complex { precision, range } => {
                new.block(0, 1, Self::basic(fortran::real(*precision, *range)?.1))?;
            }
        }
        new.finish(Some(recipe))
    }

    pub fn contiguous(count: usize, old: &Self) -> Result<Self> {
        Self::new(Recipe::Contiguous { count, old: old.clone() })
    }

    /// `count` blocks of `len` elements, whose starts are `stride` elements apart.
    pub fn vector(count: usize, len: usize, stride: isize, old: &Self) -> Result<Self> {
        Self::new(Recipe::Vector { count, len, stride, old: old.clone() })
    }

    pub fn resized(&self, lower_bound: isize, extent: isize) -> Result<Self> {
        Self::new(Recipe::Resized { lower_bound, extent, old: self.clone() })
    }
}

fn same_length(one: usize, other: usize) -> Result<()> {
    if one == other { Ok(()) } else { Err(error!(Arg, "the constructor's arrays have {one} and {other} entries")) }
}

/// The indices chosen along one dimension: `count` blocks of `len`, `period` apart from `start` on, then one of `rest`.
struct Choice {
    size: usize,
    start: usize,
    len: usize,
    count: usize,
    period: usize,
    rest: usize,
}

fn subarray(sizes: &[usize], subsizes: &[usize], starts: &[usize]) -> Result<Vec<Choice>> {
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

fn darray(ranks: usize, rank: usize, dimensions: &[Spread]) -> Result<Vec<Choice>> {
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
fn array(mut choices: Vec<Choice>, order: Order, old: &Datatype) -> Result<Composer> {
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
