//! Reduction operations, and the loops that apply them to packed bytes.
//!
//! A reducer always computes `earlier op later`, even for a commutative operation, so the same operands give the same
//! bits on every rank whichever of them is overwritten.

mod kernel;
mod number;
#[cfg(test)]
mod tests;
mod user;
mod wide;

use std::sync::Arc;

use crate::datatype::{Basic, Buffer, Datatype, Family};
use crate::{Result, error};
pub(crate) use kernel::Kernel;

/// About how much is reduced at a time when the elements have to be copied for it.
const STAGE_BYTES: usize = 64 * 1024;

/// A predefined operation. Its number, `builtin as u8`, is its place in [`Builtin::ALL`] and its reducer's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Builtin {
    Sum,
    Prod,
    Min,
    Max,
    Land,
    Lor,
    Lxor,
    Band,
    Bor,
    Bxor,
    MinLoc,
    MaxLoc,
    Replace,
    NoOp,
}

impl Builtin {
    pub const ALL: &'static [Builtin] = {
        use Builtin::*;
        &[Sum, Prod, Min, Max, Land, Lor, Lxor, Band, Bor, Bxor, MinLoc, MaxLoc, Replace, NoOp]
    };

    /// Its name in C: `MPI_SUM`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "MPI_SUM",
            Self::Prod => "MPI_PROD",
            Self::Min => "MPI_MIN",
            Self::Max => "MPI_MAX",
            Self::Land => "MPI_LAND",
            Self::Lor => "MPI_LOR",
            Self::Lxor => "MPI_LXOR",
            Self::Band => "MPI_BAND",
            Self::Bor => "MPI_BOR",
            Self::Bxor => "MPI_BXOR",
            Self::MinLoc => "MPI_MINLOC",
            Self::MaxLoc => "MPI_MAXLOC",
            Self::Replace => "MPI_REPLACE",
            Self::NoOp => "MPI_NO_OP",
        }
    }

    /// The loop alone, for where there is no time to make a [`Reducer`].
    #[inline(always)]
    pub(crate) fn kernel(self, datatype: &Datatype) -> Option<Kernel> {
        kernel::find(self, datatype.homogeneous()).map(|(kernel, _)| kernel)
    }

    #[inline(always)]
    fn bind(self, datatype: &Datatype) -> Option<Reducer> {
        let (basic, commutative) = (datatype.homogeneous(), self.is_commutative());
        let (kernel, element_size) = kernel::find(self, basic)?;
        Some(Reducer { work: Work::Builtin(kernel), element_size, code: self as u8, commutative, basic })
    }

    /// Like [`Op::bind`]. `None` for any error, and for the operations that are only for one-sided communication.
    #[inline(always)]
    pub fn bind_collective(self, datatype: &Datatype) -> Option<Reducer> {
        if self.is_commutative() { self.bind(datatype) } else { None }
    }

    #[inline(always)]
    const fn is_commutative(self) -> bool {
        !matches!(self, Self::Replace | Self::NoOp)
    }
}

/// A user's function: `(input, inout, count, datatype)` sets `inout[i] = input[i] op inout[i]`. Both arrays are aligned
/// and in the datatype's own layout, and `count` fits an `i32`.
pub type UserFunction = dyn Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync;

/// An operation, not yet tied to a datatype.
#[derive(Clone)]
pub struct Op(Kind);

#[derive(Clone)]
enum Kind {
    Builtin(Builtin),
    User { function: Arc<UserFunction>, commutative: bool },
}

impl Op {
    #[inline]
    pub const fn builtin(builtin: Builtin) -> Self {
        Self(Kind::Builtin(builtin))
    }

    pub fn user(function: Box<UserFunction>, commutative: bool) -> Self {
        Self(Kind::User { function: function.into(), commutative })
    }

    #[inline]
    pub fn as_builtin(&self) -> Option<Builtin> {
        match self.0 {
            Kind::Builtin(builtin) => Some(builtin),
            Kind::User { .. } => None,
        }
    }

    pub fn is_commutative(&self) -> bool {
        match self.0 {
            Kind::Builtin(builtin) => builtin.is_commutative(),
            Kind::User { commutative, .. } => commutative,
        }
    }

    /// Ties the operation to a datatype. A built-in one takes a derived type too, if all its data has one basic type;
    /// the reducer's elements are then of that basic type.
    #[inline(always)]
    pub fn bind(&self, datatype: &Datatype) -> Result<Reducer> {
        match &self.0 {
            &Kind::Builtin(builtin) => builtin.bind(datatype).ok_or_else(|| undefined(builtin, datatype)),
            Kind::User { function, commutative } => Ok(Reducer {
                work: Work::User(user::Bound::new(function, datatype)),
                element_size: datatype.size().max(1),
                code: Builtin::ALL.len() as u8,
                commutative: *commutative,
                basic: None,
            }),
        }
    }
}

#[inline]
fn is_floating(basic: Basic) -> bool {
    match basic.family() {
        Family::Pair => basic.pair().is_some_and(|(value, _)| value.family() == Family::Real),
        family => matches!(family, Family::Real | Family::Complex),
    }
}

#[cold]
fn undefined(builtin: Builtin, datatype: &Datatype) -> crate::Error {
    error!(Op, "{} is not defined for {datatype}", builtin.name())
}

impl From<Builtin> for Op {
    fn from(builtin: Builtin) -> Self {
        Self::builtin(builtin)
    }
}

impl std::fmt::Debug for Op {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(Reducer::name_of(self.as_builtin().map_or(u8::MAX, |builtin| builtin as u8)))
    }
}

/// An operation on one datatype, applied to packed bytes of any alignment.
pub struct Reducer {
    work: Work,
    element_size: usize,
    code: u8,
    commutative: bool,
    /// What a built-in operation works on.
    basic: Option<Basic>,
}

enum Work {
    Builtin(Kernel),
    User(Arc<user::Bound>),
}

impl Clone for Reducer {
    /// Always inlined, so that a copy made in a cold branch does not keep the original out of registers.
    #[inline(always)]
    fn clone(&self) -> Self {
        let work = match &self.work {
            Work::Builtin(kernel) => Work::Builtin(*kernel),
            Work::User(bound) => Work::User(bound.clone()),
        };
        Self { work, ..*self }
    }
}

impl Reducer {
    /// The packed bytes that cannot be split. Never zero.
    #[inline]
    pub(crate) fn element_size(&self) -> usize {
        self.element_size
    }

    #[inline]
    pub fn is_commutative(&self) -> bool {
        self.commutative
    }

    /// Whether it is a built-in operation on floating-point numbers. The bits of its result then depend on the order and
    /// grouping of the operands: a sum rounds, and a minimum may meet a NaN or zeroes of both signs.
    #[inline(always)]
    pub(crate) fn is_floating(&self) -> bool {
        matches!(self.basic, Some(basic) if is_floating(basic))
    }

    /// Whether it runs none of the user's code.
    #[inline]
    pub(crate) fn is_builtin(&self) -> bool {
        matches!(self.work, Work::Builtin(_))
    }

    /// Its kernel, if it is built in.
    #[inline]
    pub(crate) fn kernel(&self) -> Option<Kernel> {
        if let Work::Builtin(kernel) = self.work { Some(kernel) } else { None }
    }

    /// A number under 15 for ranks to compare. All of the user's operations share one.
    #[inline]
    pub fn code(&self) -> u8 {
        self.code
    }

    /// The name of the operation with this [`code`](Self::code).
    pub(crate) fn name_of(code: u8) -> &'static str {
        Builtin::ALL.get(usize::from(code)).map_or("a user-defined operation", |builtin| builtin.name())
    }

    /// Sets `later = earlier op later`, for two separate buffers of the same length and any layout.
    pub fn fold(&self, earlier: &Buffer, later: &Buffer) {
        let len = later.len();
        assert!(earlier.len() == len && len.is_multiple_of(self.element_size));
        if let (Some(input), Some(inout)) = (earlier.contiguous(), later.contiguous()) {
            // SAFETY: both have `len` bytes, by their makers' promises.
            return unsafe { self.combine(input, inout, inout, len) };
        }
        let step = STAGE_BYTES.next_multiple_of(self.element_size);
        let (mut input, mut inout) = (vec![0; step.min(len)], vec![0; step.min(len)]);
        for done in (0..len).step_by(step) {
            let take = step.min(len - done);
            earlier.pack(done, &mut input[..take]);
            later.pack(done, &mut inout[..take]);
            let result = inout.as_mut_ptr();
            // SAFETY: both stages hold `take` bytes.
            unsafe { self.combine(input.as_ptr(), result, result, take) };
            later.unpack(done, &inout[..take]);
        }
    }

    /// Sets `out = earlier op later`, element by element.
    ///
    /// # Safety
    /// `bytes`, a whole number of elements, are readable at both inputs and writable at `out`. `out` may equal either
    /// input, but must not overlap one otherwise.
    #[inline]
    pub unsafe fn combine(&self, earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
        debug_assert!(bytes.is_multiple_of(self.element_size));
        // SAFETY: the caller's promise is the one that both ask for.
        unsafe {
            match &self.work {
                Work::Builtin(kernel) => kernel(earlier, later, out, bytes),
                Work::User(bound) => bound.combine(earlier, later, out, bytes),
            }
        }
    }
}
