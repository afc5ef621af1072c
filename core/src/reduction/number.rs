//! What each built-in operation does to two numbers.

use std::marker::PhantomData;

/// Arithmetic as reductions do it: integers wrap.
pub(super) trait Number: Copy {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

pub(super) trait Real: Number {
    fn negated(self) -> Self;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }
    )*};
}
integers!(u8 u16 u32 u64 u128);

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }
        }
        impl Real for $type {
            #[inline(always)]
            fn negated(self) -> Self {
                -self
            }
        }
    )*};
}
floats!(f32 f64 half::f16 half::bf16);

/// A value and its index, packed.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Located<V, I>(V, I);

/// An operation on one type, for which every bit pattern is a value.
pub(super) trait Rule {
    type Item: Copy;
    fn apply(earlier: Self::Item, later: Self::Item) -> Self::Item;
}

macro_rules! rules {
    ($($name:ident<$($generic:ident),+>($item:ty) where [$($bounds:tt)+] |$a:pat_param, $b:pat_param| $body:expr;)*) => {$(
        pub(super) struct $name<$($generic),+>(PhantomData<($($generic,)+)>);

        impl<$($generic: Copy),+> Rule for $name<$($generic),+> where $($bounds)+ {
            type Item = $item;
            #[inline(always)]
            fn apply($a: $item, $b: $item) -> $item {
                $body
            }
        }
    )*};
}

rules! {
    Sum<T>(T) where [T: Number] |a, b| a.plus(b);
    Prod<T>(T) where [T: Number] |a, b| a.times(b);
    ComplexProd<T>([T; 2]) where [T: Real] |[a, b], [c, d]| {
        [a.times(c).plus(b.times(d).negated()), a.times(d).plus(b.times(c))]
    };
    Min<T>(T) where [T: PartialOrd] |a, b| if b < a { b } else { a };
    Max<T>(T) where [T: PartialOrd] |a, b| if b > a { b } else { a };
    Land<T>(T) where [T: PartialEq + From<bool>] |a, b| T::from((a != false.into()) & (b != false.into()));
    Lor<T>(T) where [T: PartialEq + From<bool>] |a, b| T::from((a != false.into()) | (b != false.into()));
    Lxor<T>(T) where [T: PartialEq + From<bool>] |a, b| T::from((a != false.into()) ^ (b != false.into()));
    Band<T>(T) where [T: std::ops::BitAnd<Output = T>] |a, b| a & b;
    Bor<T>(T) where [T: std::ops::BitOr<Output = T>] |a, b| a | b;
    Bxor<T>(T) where [T: std::ops::BitXor<Output = T>] |a, b| a ^ b;
    MinLoc<V, I>(Located<V, I>) where [V: PartialOrd, I: PartialOrd] |Located(a, i), Located(b, j)| {
        if b < a || (b == a && j < i) { Located(b, j) } else { Located(a, i) }
    };
    MaxLoc<V, I>(Located<V, I>) where [V: PartialOrd, I: PartialOrd] |Located(a, i), Located(b, j)| {
        if b > a || (b == a && j < i) { Located(b, j) } else { Located(a, i) }
    };
}
