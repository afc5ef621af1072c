//! The reductions that the core has loops for, and the types that each takes.

use weft_core::datatype::{Basic, Datatype};
use weft_core::reduction::{Builtin, Op, Reducer};

use super::sealed::{Bind, Named, Operand};
use super::{Integer, Number};
use crate::Comm;

/// Each has an example: the values of two ranks, and their combination.
macro_rules! builtins {
    ($($name:ident: $builtin:ident, $doc:literal, $values:literal => $result:literal;)*) => {$(
        #[doc = $doc]
        #[doc = concat!(
            "\n```\nlet results = weft::threads(2, |world| world.allreduce_value(", $values, "[world.rank()], weft::",
            stringify!($name), "));\nassert_eq!(results.unwrap(), [", $result, "; 2]);\n```"
        )]
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: Operand<$name>> Named<T> for $name {
            const BUILTIN: Builtin = Builtin::$builtin;
            const BASIC: Basic = T::BASIC;
        }

        impl<T: Operand<$name>> Bind<T> for $name {
            #[inline]
            fn bind<K>(self, _: &Comm) -> weft_core::Result<Reducer> {
                Op::builtin(Builtin::$builtin).bind(Datatype::basic(T::BASIC))
            }
        }
    )*};
}

builtins! {
    Sum: Sum, "Adds. Integers wrap around.", "[[1, 2], [10, 20]]" => "[11, 22]";
    Product: Prod, "Multiplies. Integers wrap around.", "[1.5, 4.0]" => "6.0";
    Min: Min, "Takes the lesser.", "[3, -2]" => "-2";
    Max: Max, "Takes the greater.", "[3, -2]" => "3";
    And: Land, "True if all are. An integer is true unless it is 0.", "[true, false]" => "false";
    Or: Lor, "True if any is.", "[true, false]" => "true";
    Xor: Lxor, "True if an odd number are.", "[true, true]" => "false";
    BitAnd: Band, "Bitwise and.", "[0b110, 0b011]" => "0b010";
    BitOr: Bor, "Bitwise or.", "[0b110, 0b011]" => "0b111";
    BitXor: Bxor, "Bitwise exclusive or.", "[0b110, 0b011]" => "0b101";
}

macro_rules! operands {
    ($type:ty as $basic:ident: $($reduction:ident)*) => {$(
        impl Operand<$reduction> for $type {
            const BASIC: Basic = Basic::$basic;
        }
    )*};
}

macro_rules! numbers {
    ($($type:ty: $basic:ident $($integer:ident)?,)*) => {$(
        operands!($type as $basic: Sum Product Min Max);
        impl Number for $type {}
        $(
            operands!($type as $basic: And Or Xor BitAnd BitOr BitXor);
            impl $integer for $type {}
        )?
    )*};
}

numbers! {
    i8: Int8 Integer, i16: Int16 Integer, i32: Int32 Integer, i64: Int64 Integer, isize: Long Integer,
    u8: Uint8 Integer, u16: Uint16 Integer, u32: Uint32 Integer, u64: Uint64 Integer, usize: UnsignedLong Integer,
    f32: Float, f64: Double,
}

operands!(bool as CBool: And Or Xor);
operands!(bool as Uint8: BitAnd BitOr BitXor);
#[cfg(feature = "complex")]
operands!(num_complex::Complex<f32> as CFloatComplex: Sum Product);
#[cfg(feature = "complex")]
operands!(num_complex::Complex<f64> as CDoubleComplex: Sum Product);

impl<T: Operand<R>, R, const N: usize> Operand<R> for [T; N] {
    const BASIC: Basic = T::BASIC;
}
