//! What a reduction does with two elements.

use std::marker::PhantomData;

use bytemuck::Pod;
use weft_core::datatype::{Basic, Datatype, Recipe};
use weft_core::reduction::{Builtin, Op, Reducer};

use crate::Comm;

pub(crate) mod sealed {
    pub trait Element {
        const BASIC: super::Basic;
    }

    pub trait Named<T> {
        const BUILTIN: super::Builtin;
    }

    pub trait Bind<T> {
        fn bind(self, comm: &crate::Comm) -> weft_core::Result<super::Reducer>;
    }
}

/// A primitive number, for which the built-in reductions have vector code.
pub trait Number: Pod + sealed::Element {}

/// A primitive integer.
pub trait Integer: Number {}

/// A way to combine elements of type `T`: [`Sum`] and its kin, or a function in a [`Combine`].
pub trait Reduction<T>: sealed::Bind<T> {}

impl<T, R: sealed::Bind<T>> Reduction<T> for R {}

/// A built-in [`Reduction`], which a window's target can apply.
pub trait Update<T>: sealed::Named<T> {}

impl<T, U: sealed::Named<T>> Update<T> for U {}

macro_rules! numbers {
    ($($type:ty: $basic:ident $($integer:ident)?,)*) => {$(
        impl sealed::Element for $type {
            const BASIC: Basic = Basic::$basic;
        }
        impl Number for $type {}
        $(impl $integer for $type {})?
    )*};
}

numbers! {
    i8: Int8 Integer, i16: Int16 Integer, i32: Int32 Integer, i64: Int64 Integer, isize: Long Integer,
    u8: Uint8 Integer, u16: Uint16 Integer, u32: Uint32 Integer, u64: Uint64 Integer, usize: UnsignedLong Integer,
    f32: Float, f64: Double,
}

macro_rules! builtins {
    ($($name:ident: $builtin:ident on $bound:ident, $doc:literal;)*) => {$(
        #[doc = $doc]
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: $bound> sealed::Named<T> for $name {
            const BUILTIN: Builtin = Builtin::$builtin;
        }

        impl<T: $bound> sealed::Bind<T> for $name {
            #[inline]
            fn bind(self, _: &Comm) -> weft_core::Result<Reducer> {
                Op::builtin(Builtin::$builtin).bind(Datatype::basic(T::BASIC))
            }
        }
    )*};
}

builtins! {
    Sum: Sum on Number, "Adds. Integers wrap around.";
    Product: Prod on Number, "Multiplies. Integers wrap around.";
    Min: Min on Number, "Takes the lesser.";
    Max: Max on Number, "Takes the greater.";
    BitAnd: Band on Integer, "Bitwise and.";
    BitOr: Bor on Integer, "Bitwise or.";
    BitXor: Bxor on Integer, "Bitwise exclusive or.";
}

/// A reduction by a function of the program's. It must be associative, and is applied in the order of the ranks.
///
/// ```
/// let best = weft::threads(3, |world| {
///     let own = [[2.0, 0.5, 1.0][world.rank()], world.rank() as f64];
///     world.allreduce_value(own, weft::Combine::new(|a: [f64; 2], b| if b[0] < a[0] { b } else { a }))
/// })?;
/// assert_eq!(best[0], [0.5, 1.0]);
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Combine<T, F>(F, PhantomData<fn(T) -> T>);

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync + 'static> Combine<T, F> {
    /// `function` gets the value of the lower ranks first.
    pub fn new(function: F) -> Self {
        Self(function, PhantomData)
    }
}

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync + 'static> sealed::Bind<T> for Combine<T, F> {
    fn bind(self, comm: &Comm) -> weft_core::Result<Reducer> {
        let (Self(function, _), job) = (self, comm.job.clone());
        let each = move |earlier: *const u8, later: *mut u8, count: usize, _: &Datatype| {
            let (earlier, later) = (earlier.cast::<T>(), later.cast::<T>());
            job.guard(|| {
                for place in 0..count {
                    // SAFETY: the core passes `count` elements on both sides, and any bytes are a valid `T`.
                    unsafe {
                        let both = function(earlier.add(place).read_unaligned(), later.add(place).read_unaligned());
                        later.add(place).write_unaligned(both);
                    }
                }
            });
        };
        let element = Recipe::Contiguous { count: size_of::<T>(), old: Datatype::basic(Basic::Byte).clone() };
        Op::user(Box::new(each), false).bind(&Datatype::new(element)?)
    }
}
