//! Fortran's kinds, as gfortran has them: the predefined type for a precision, a range or a size.

use super::Basic;
use crate::{Result, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    Integer,
    Real,
    Complex,
    Logical,
}

impl TypeClass {
    /// The sized type of this class, as `MPI_Type_match_size` finds it.
    pub fn with_size(self, size: usize) -> Result<Basic> {
        use Basic::*;
        let kinds: &[Basic] = match self {
            Self::Integer => &[Integer1, Integer2, Integer4, Integer8, Integer16],
            Self::Real => &[Real2, Real4, Real8, Real16],
            Self::Complex => &[Complex4, Complex8, Complex16, Complex32],
            Self::Logical => &[Logical1, Logical2, Logical4, Logical8, Logical16],
        };
        let found = kinds.iter().copied().find(|kind| kind.size() == size);
        found.ok_or_else(|| error!(Arg, "Fortran has no {self:?} type of {size} bytes"))
    }
}

/// `selected_int_kind`.
pub(super) fn integer(range: i32) -> Result<Basic> {
    match range {
        ..=2 => Ok(Basic::Integer1),
        3..=4 => Ok(Basic::Integer2),
        5..=9 => Ok(Basic::Integer4),
        10..=18 => Ok(Basic::Integer8),
        19..=38 => Ok(Basic::Integer16),
        _ => Err(error!(Arg, "no Fortran integer has {range} decimal digits; the widest has 38")),
    }
}

/// `selected_real_kind`: the real type and the complex one.
pub(super) fn real(precision: Option<i32>, range: Option<i32>) -> Result<(Basic, Basic)> {
    if precision.is_none() && range.is_none() {
        return Err(error!(Arg, "the precision and the range cannot both be MPI_UNDEFINED"));
    }
    match (precision.unwrap_or(0), range.unwrap_or(0)) {
        (..=6, ..=37) => Ok((Basic::Real4, Basic::Complex8)),
        (..=15, ..=307) => Ok((Basic::Real8, Basic::Complex16)),
        (..=18, ..=4931) => Ok((Basic::LongDouble, Basic::CLongDoubleComplex)),
        (..=33, ..=4931) => Ok((Basic::Real16, Basic::Complex32)),
        (precision, range) => {
            Err(error!(Arg, "no Fortran real has precision {precision} and range {range}; the widest has 33 and 4931"))
        }
    }
}
