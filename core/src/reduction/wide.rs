//! The floating-point formats that stable Rust lacks: binary128 and C's `long double`.

use std::arch::asm;
use std::cmp::Ordering;

use super::number::{Number, Real};

/// IEEE binary128, computed by the compiler's run-time library.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Quad(pub u128);

unsafe extern "C" {
    fn __addtf3();
    fn __multf3();
}

impl Quad {
    const SIGN: u128 = 1 << 127;
    const INFINITY: u128 = 0x7fff << 112;

    /// Calls a routine that takes and returns binary128 in vector registers, which Rust cannot declare.
    fn through(self, routine: unsafe extern "C" fn(), other: Self) -> Self {
        // SAFETY: the call follows the platform's C convention, and the routines touch no memory of ours.
        unsafe {
            #[cfg(target_arch = "aarch64")]
            use std::arch::aarch64::uint8x16_t as Register;
            #[cfg(target_arch = "x86_64")]
            use std::arch::x86_64::__m128i as Register;
            let [mut a, b] = std::mem::transmute::<[Self; 2], [Register; 2]>([self, other]);
            #[cfg(target_arch = "x86_64")]
            asm!("call {}", in(reg) routine, inout("xmm0") a, in("xmm1") b, clobber_abi("C"));
            #[cfg(target_arch = "aarch64")]
            asm!("blr {}", in(reg) routine, inout("v0") a, in("v1") b, clobber_abi("C"));
            std::mem::transmute::<Register, Self>(a)
        }
    }

    /// An integer that sorts as the number does; `None` for NaN.
    fn rank(self) -> Option<i128> {
        let magnitude = self.0 & !Self::SIGN;
        let sign = if self.0 & Self::SIGN == 0 { 1 } else { -1 };
        (magnitude <= Self::INFINITY).then_some(sign * magnitude as i128)
    }
}

impl Number for Quad {
    fn plus(self, other: Self) -> Self {
        self.through(__addtf3, other)
    }
    fn times(self, other: Self) -> Self {
        self.through(__multf3, other)
    }
}

impl Real for Quad {
    fn negated(self) -> Self {
        Self(self.0 ^ Self::SIGN)
    }
}

macro_rules! ordered_by {
    ($type:ty, |$number:ident| $key:expr) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.partial_cmp(other) == Some(Ordering::Equal)
            }
        }
        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                let key = |$number: &Self| $key;
                key(self)?.partial_cmp(&key(other)?)
            }
        }
    };
}
ordered_by!(Quad, |number| number.rank());

#[cfg(not(target_arch = "x86_64"))]
pub(super) type LongDouble = Quad;
#[cfg(target_arch = "x86_64")]
pub(super) use x87::LongDouble;

#[cfg(target_arch = "x86_64")]
mod x87 {
    use super::{Number, Ordering, Quad, Real, asm};
    use crate::datatype::x87::to_binary128;

    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub(in crate::reduction) struct LongDouble(pub u128);

    macro_rules! compute {
        ($instruction:literal, $a:expr, $b:expr) => {{
            let mut result = 0u128;
            // SAFETY: it reads and writes ten bytes of three locals, and leaves the x87 stack as empty as it was.
            unsafe {
                asm!(
                    "fld tbyte ptr [{}]", "fld tbyte ptr [{}]", $instruction, "fstp tbyte ptr [{}]",
                    in(reg) &$a.0, in(reg) &$b.0, in(reg) &mut result,
                    out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                    out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                    options(nostack),
                );
            }
            LongDouble(result)
        }};
    }

    impl Number for LongDouble {
        fn plus(self, other: Self) -> Self {
            compute!("faddp st(1), st", self, other)
        }
        fn times(self, other: Self) -> Self {
            compute!("fmulp st(1), st", self, other)
        }
    }

    impl Real for LongDouble {
        fn negated(self) -> Self {
            Self(self.0 ^ 1 << 79)
        }
    }

    ordered_by!(LongDouble, |number| Quad(to_binary128(number.0)).rank());
}
