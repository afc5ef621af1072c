//! The loops of the built-in operations, and which one serves a type.
//!
//! Types that an operation cannot tell apart share a loop: signed and unsigned sums, all bitwise operations, complex and
//! real sums. Those that vectorise are compiled for AVX-512, AVX2 and the baseline (SSE2 or NEON), and chosen at run time.

use half::{bf16, f16};
use weft_backend::machine::copy_data;

use super::Builtin;
use super::number::*;
use super::wide::{LongDouble, Quad};
use crate::datatype::{Basic, Family, Repr};

/// `(earlier, later, out, bytes)`, with the requirements of [`super::Reducer::combine`].
pub(crate) type Kernel = unsafe fn(*const u8, *const u8, *mut u8, usize);

#[inline(always)]
unsafe fn scalar<R: Rule>(earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    let (earlier, later, out) = (earlier.cast::<R::Item>(), later.cast::<R::Item>(), out.cast::<R::Item>());
    for i in 0..bytes / size_of::<R::Item>() {
        // SAFETY: the item is within `bytes`, and any bits are a value.
        unsafe { out.add(i).write_unaligned(R::apply(earlier.add(i).read_unaligned(), later.add(i).read_unaligned())) }
    }
}

/// The compiler vectorises a loop only if it can rule out overlap, which it checks at run time. Each way in which
/// `out` may alias an input therefore gets a loop in which that is plain to see.
#[inline(always)]
unsafe fn aliased<R: Rule>(earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    // SAFETY: every arm is the caller's own request. `black_box` keeps the arms from being merged again.
    unsafe {
        if out.cast_const() == earlier {
            let out = std::hint::black_box(out);
            scalar::<R>(out, later, out, bytes);
        } else if out.cast_const() == later {
            let out = std::hint::black_box(out);
            scalar::<R>(earlier, out, out, bytes);
        } else {
            scalar::<R>(earlier, later, out, bytes);
        }
    }
}

#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
unsafe fn widest<R: Rule>(earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { aliased::<R>(earlier, later, out, bytes) }
}

#[inline(never)]
unsafe fn baseline<R: Rule>(earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { aliased::<R>(earlier, later, out, bytes) }
}

/// A loop over wide vectors repays its set-up only from a certain length on.
unsafe fn vector<R: Rule>(earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            _ if bytes == size_of::<R::Item>() => scalar::<R>(earlier, later, out, size_of::<R::Item>()),
            ..128 => baseline::<R>(earlier, later, out, bytes),
            _ => widest::<R>(earlier, later, out, bytes),
        }
    }
}

unsafe fn replace(_earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    if bytes != 0 && out.cast_const() != later {
        // SAFETY: the caller's promise.
        unsafe { copy_data(later, out, bytes) }
    }
}

unsafe fn keep(earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { replace(later, earlier, out, bytes) }
}

const fn choose(op: Builtin, basic: Basic) -> Option<Kernel> {
    use Family::*;
    use Repr::*;
    let repr = basic.repr();
    macro_rules! by_width {
        ($rule:ident) => {
            match repr.size() {
                1 => vector::<$rule<u8>>,
                2 => vector::<$rule<u16>>,
                4 => vector::<$rule<u32>>,
                8 => vector::<$rule<u64>>,
                _ => scalar::<$rule<u128>>,
            }
        };
    }
    macro_rules! real {
        ($rule:ident) => {
            match repr {
                F16 => scalar::<$rule<f16>>,
                BF16 => scalar::<$rule<bf16>>,
                F32 => vector::<$rule<f32>>,
                F64 => vector::<$rule<f64>>,
                F80 => scalar::<$rule<LongDouble>>,
                _ => scalar::<$rule<Quad>>,
            }
        };
    }
    macro_rules! ordered {
        ($rule:ident) => {
            match repr {
                I8 => vector::<$rule<i8>>,
                I16 => vector::<$rule<i16>>,
                I32 => vector::<$rule<i32>>,
                I64 => vector::<$rule<i64>>,
                I128 => scalar::<$rule<i128>>,
                U8 | U16 | U32 | U64 | U128 => by_width!($rule),
                F16 | BF16 | F32 | F64 | F80 | F128 => real!($rule),
            }
        };
    }
    macro_rules! located {
        ($rule:ident) => {
            match basic {
                Basic::FloatInt => scalar::<$rule<f32, i32>>,
                Basic::DoubleInt => scalar::<$rule<f64, i32>>,
                Basic::LongInt => scalar::<$rule<i64, i32>>,
                Basic::ShortInt => scalar::<$rule<i16, i32>>,
                Basic::LongDoubleInt => scalar::<$rule<LongDouble, i32>>,
                Basic::TwoReal => scalar::<$rule<f32, f32>>,
                Basic::TwoDoublePrecision => scalar::<$rule<f64, f64>>,
                _ => scalar::<$rule<i32, i32>>,
            }
        };
    }
    Some(match (op, basic.family()) {
        (Builtin::Sum, Integer) => by_width!(Sum),
        (Builtin::Sum, Real | Complex) => real!(Sum),
        (Builtin::Prod, Integer) => by_width!(Prod),
        (Builtin::Prod, Real) => real!(Prod),
        (Builtin::Prod, Complex) => real!(ComplexProd),
        (Builtin::Min, Integer | Real) => ordered!(Min),
        (Builtin::Max, Integer | Real) => ordered!(Max),
        (Builtin::Land, Integer | Logical) => by_width!(Land),
        (Builtin::Lor, Integer | Logical) => by_width!(Lor),
        (Builtin::Lxor, Integer | Logical) => by_width!(Lxor),
        (Builtin::Band, Integer) => vector::<Band<u8>>,
        (Builtin::Bor, Integer) => vector::<Bor<u8>>,
        (Builtin::Bxor, Integer) => vector::<Bxor<u8>>,
        (Builtin::MinLoc, Pair) => located!(MinLoc),
        (Builtin::MaxLoc, Pair) => located!(MaxLoc),
        (Builtin::Replace, _) => replace,
        (Builtin::NoOp, _) => keep,
        _ => return None,
    })
}

static KERNELS: [[Option<Kernel>; Builtin::ALL.len()]; Basic::ALL.len()] = {
    let mut table = [[None; Builtin::ALL.len()]; Basic::ALL.len()];
    let mut index = 0;
    while index < Basic::ALL.len() * Builtin::ALL.len() {
        let (basic, op) = (index / Builtin::ALL.len(), index % Builtin::ALL.len());
        table[basic][op] = choose(Builtin::ALL[op], Basic::ALL[basic]);
        index += 1;
    }
    table
};

/// The loop and its element size for data of one basic type, or of several. `None` if the standard forbids the pairing.
#[inline(always)]
pub(super) fn find(op: Builtin, element: Option<Basic>) -> Option<(Kernel, usize)> {
    let basic = element.or((!op.is_commutative()).then_some(Basic::Byte))?;
    Some((KERNELS[basic as usize][op as usize]?, crate::datatype::Datatype::basic(basic).size()))
}
