//! Integers, by value and by pointer. `int` and the 64-bit types look alike here, so one body serves a function and
//! its large-count form.

use weft_core::Class;

use super::{Argument, null};
use crate::{Error, Result, abi, abi::Constant, error};

#[cold]
#[inline(never)]
fn negative(name: &str, value: i64) -> Error {
    let classes = [("count", Class::Count), ("disp", Class::Disp)];
    let class = classes.iter().find(|(word, _)| name.contains(word)).map_or(Class::Arg, |(_, class)| *class);
    Error::new(class, format!("`{name}` is {value}, and must not be negative"))
}

/// `usize` refuses a negative value.
impl Argument<i64> for usize {
    #[inline(always)]
    unsafe fn take(raw: i64, name: &'static str) -> Result<Self> {
        if raw < 0 { Err(negative(name, raw)) } else { Ok(raw as usize) }
    }
}

impl Argument<i32> for usize {
    #[inline(always)]
    unsafe fn take(raw: i32, name: &'static str) -> Result<Self> {
        if raw < 0 { Err(negative(name, raw.into())) } else { Ok(raw as usize) }
    }
}

impl Argument<i32> for i64 {
    #[inline(always)]
    unsafe fn take(raw: i32, _: &'static str) -> Result<Self> {
        Ok(raw.into())
    }
}

impl Argument<i32> for bool {
    #[inline(always)]
    unsafe fn take(raw: i32, _: &'static str) -> Result<Self> {
        Ok(raw != 0)
    }
}

/// One integer variable of the program's: `int *rank`, `MPI_Count *size`. Never null.
#[derive(Clone, Copy)]
pub struct Out {
    pointer: *mut u8,
    wide: bool,
}

impl Out {
    #[inline(always)]
    pub fn get(self) -> i64 {
        // SAFETY: the program passed a variable of this width.
        unsafe { if self.wide { *self.pointer.cast() } else { (*self.pointer.cast::<i32>()).into() } }
    }

    /// Stores an integer, a `bool` or a constant; or `MPI_UNDEFINED` if it does not fit, as the standard asks.
    #[inline(always)]
    pub fn set(self, value: impl TryInto<i64>) {
        self.store(value.try_into().unwrap_or(abi::UNDEFINED.wide()));
    }

    /// Stores the value, or `MPI_UNDEFINED` for `None`.
    #[inline(always)]
    pub fn set_or_undefined(self, value: Option<impl TryInto<i64>>) {
        self.store(value.and_then(|value| value.try_into().ok()).unwrap_or(abi::UNDEFINED.wide()));
    }

    /// Stores a value for which `MPI_UNDEFINED` is no answer.
    pub fn set_exactly(self, value: i64) -> Result<()> {
        if !self.wide && i32::try_from(value).is_err() {
            return Err(error!(ValueTooLarge, "{value} does not fit an int; use the function's _c form"));
        }
        self.store(value);
        Ok(())
    }

    #[inline(always)]
    fn store(self, value: i64) {
        // SAFETY: the program passed a variable of this width.
        unsafe {
            if self.wide {
                *self.pointer.cast() = value;
            } else {
                *self.pointer.cast() = i32::try_from(value).unwrap_or(abi::UNDEFINED.get());
            }
        }
    }
}

impl From<Constant> for i64 {
    #[inline(always)]
    fn from(constant: Constant) -> Self {
        constant.wide()
    }
}

/// An array of integers, whose length another argument gives. It may be null until it is used.
#[derive(Clone, Copy)]
pub struct Numbers {
    first: Out,
    name: &'static str,
}

impl Numbers {
    /// Whether the program passed a special address: `weights.is(abi::UNWEIGHTED)`.
    pub fn is(self, address: Constant) -> bool {
        self.first.pointer.addr() == address.word()
    }

    /// Whether the elements have 64 bits.
    pub fn is_wide(self) -> bool {
        self.first.wide
    }

    pub fn is_null(self) -> bool {
        self.first.pointer.is_null()
    }

    /// The first `count` elements.
    #[inline]
    pub fn elements(self, count: usize) -> Result<impl ExactSizeIterator<Item = Out> + Clone> {
        let Out { pointer, wide } = self.first;
        if pointer.is_null() && count > 0 {
            return Err(null(self.name));
        }
        Ok((0..count).map(move |index| Out { pointer: pointer.wrapping_add(index * if wide { 8 } else { 4 }), wide }))
    }

    pub fn read(self, count: usize) -> Result<Vec<i64>> {
        Ok(self.elements(count)?.map(Out::get).collect())
    }

    /// Reads an array that is of `int` in every form of its function.
    pub fn ints(self, count: usize) -> Result<Vec<i32>> {
        Ok(self.elements(count)?.map(|element| element.get() as i32).collect())
    }

    /// Reads elements that must not be negative.
    pub fn sizes(self, count: usize) -> Result<Vec<usize>> {
        let size = |(index, element): (usize, Out)| {
            usize::try_from(element.get()).map_err(|_| negative(&format!("{}[{index}]", self.name), element.get()))
        };
        self.elements(count)?.enumerate().map(size).collect()
    }

    /// Stores the values from the first element on. The caller limits them to the array's length.
    pub fn write(self, values: impl IntoIterator<Item = impl TryInto<i64>>) -> Result<()> {
        let mut values = values.into_iter().peekable();
        let room = if values.peek().is_some() { usize::MAX } else { 0 };
        self.elements(room)?.zip(values).for_each(|(element, value)| element.set(value));
        Ok(())
    }
}

macro_rules! pointers_to {
    ($($integer:ty),*) => {$(
        impl Argument<*mut $integer> for Out {
            #[inline(always)]
            unsafe fn take(raw: *mut $integer, name: &'static str) -> Result<Self> {
                let wide = size_of::<$integer>() == 8;
                if raw.is_null() { Err(null(name)) } else { Ok(Self { pointer: raw.cast(), wide }) }
            }
        }

        impl Argument<*mut $integer> for Numbers {
            #[inline(always)]
            unsafe fn take(raw: *mut $integer, name: &'static str) -> Result<Self> {
                Ok(Self { first: Out { pointer: raw.cast(), wide: size_of::<$integer>() == 8 }, name })
            }
        }
    )*};
}
pointers_to!(i32, i64, u64, usize);
