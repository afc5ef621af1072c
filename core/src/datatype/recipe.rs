//! The standard's constructors. A type keeps its recipe, which is what `MPI_Type_get_contents` gives back.

use super::array::{Order, Spread, array, darray, subarray};
use super::compose::{Composer, extents};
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

pub(super) fn same_length(one: usize, other: usize) -> Result<()> {
    if one == other { Ok(()) } else { Err(error!(Arg, "the constructor's arrays have {one} and {other} entries")) }
}
