//! Which ABI this library has, and the constants of all three.
//!
//! This crate is compiled once. Each library crate defines `WEFT_ABI`, and since the fast paths are inlined there,
//! their tests of the ABI cost nothing. `abi::ANY_SOURCE` is `MPI_ANY_SOURCE`, and so on for spec/constants.txt.

pub mod query;

use weft_core::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Abi {
    Standard,
    Mpich,
    OpenMpi,
}

#[cfg(not(test))]
// SAFETY: each library crate defines this static with this type, and nothing writes to it.
unsafe extern "C" {
    safe static WEFT_ABI: Abi;
}
#[cfg(test)]
static WEFT_ABI: Abi = Abi::Standard;

#[inline(always)]
pub fn is_mpich() -> bool {
    matches!(WEFT_ABI, Abi::Mpich)
}

#[inline(always)]
pub fn is_open_mpi() -> bool {
    matches!(WEFT_ABI, Abi::OpenMpi)
}

/// What messages call this library's ABI.
pub(crate) fn name() -> &'static str {
    NAMES[WEFT_ABI as usize]
}

const NAMES: [&str; 3] = ["the standard ABI", "MPICH's ABI", "Open MPI's ABI"];

/// The name and the ABI of a predefined handle that is a number in another ABI than this one.
pub(crate) fn recognise(handle: usize) -> Option<(&'static str, &'static str)> {
    let mut others = [Abi::Standard, Abi::Mpich].into_iter().filter(|abi| *abi != WEFT_ABI);
    others.find_map(|abi| {
        let mut known =
            [("MPI_COMM_WORLD", COMM_WORLD), ("MPI_COMM_SELF", COMM_SELF)].iter().chain(DATATYPES).chain(OPS);
        known.find(|(_, it)| it.0[abi as usize] == handle as i64).map(|(name, _)| (*name, NAMES[abi as usize]))
    })
}

/// A constant of `mpi.h`. An `i32` can be compared with it directly: `source == abi::ANY_SOURCE`.
#[derive(Clone, Copy, Debug)]
pub struct Constant([i64; 3]);

/// Stands for a constant that an ABI lacks. No `int`, handle or address equals it.
const ABSENT: i64 = i64::MIN + 0x7abc_def1;

impl Constant {
    #[inline(always)]
    pub fn wide(self) -> i64 {
        match WEFT_ABI {
            Abi::Standard => self.0[0],
            Abi::Mpich => self.0[1],
            Abi::OpenMpi => self.0[2],
        }
    }

    #[inline(always)]
    pub fn get(self) -> i32 {
        self.wide() as i32
    }

    /// The value of a handle, a special address or a limit.
    #[inline(always)]
    pub fn word(self) -> usize {
        self.wide() as usize
    }

    pub fn exists(self) -> bool {
        self.wide() != ABSENT
    }
}

impl PartialEq<Constant> for i32 {
    #[inline(always)]
    fn eq(&self, constant: &Constant) -> bool {
        i64::from(*self) == constant.wide()
    }
}

/// What a constant of the program's stands for: `choose(order, &[(abi::ORDER_C, Order::C), …])`.
pub(crate) fn choose<T: Copy>(value: i32, choices: &[(Constant, T)]) -> Option<T> {
    choices.iter().find(|(constant, _)| value == *constant).map(|(_, meaning)| *meaning)
}

include!(concat!(env!("OUT_DIR"), "/constants.rs"));
