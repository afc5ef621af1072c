//! The check of elements that have arrived, for types with invalid bit patterns.

use weft_core::error;

use super::Data;
use super::layout::{Layout, all};

/// Elements that an operation may write any bytes to. Finishing or dropping this makes them valid again, so one of
/// the two must follow the operation's end, and come before the program gets its memory back.
#[derive(Default)]
pub(crate) struct Check(Option<Box<Region>>);

struct Region {
    first: *mut u8,
    /// The length and the stride in bytes of each axis, outermost first.
    axes: Vec<(usize, isize)>,
    layout: Layout,
    name: &'static str,
}

// SAFETY: the elements are plain data, and are reached only by the check's owner.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Check {
    /// # Safety
    /// The elements stay valid memory, and out of the program's reach, until the check is finished, dropped or waived.
    #[inline(always)]
    pub unsafe fn new<T: Data<K>, K>(first: *mut T, axes: impl FnOnce() -> Vec<(usize, isize)>) -> Self {
        let region =
            || Region { first: first.cast(), axes: axes(), layout: T::LAYOUT, name: std::any::type_name::<T>() };
        Self(T::LAYOUT.is_checked.then(|| Box::new(region())))
    }

    /// Spares the check the rest of a slice, of which only `len` elements were written.
    #[inline(always)]
    pub fn limit(&mut self, len: usize) {
        if let Some([(count, _)]) = self.0.as_deref_mut().map(|region| &mut region.axes[..]) {
            *count = len.min(*count);
        }
    }

    /// Fails if any element had to be replaced.
    #[inline(always)]
    pub fn finish(mut self) -> weft_core::Result<()> {
        match self.0.take() {
            Some(region) if !region.mend() => Err(invalid(region.name)),
            _ => Ok(()),
        }
    }

    /// For elements that nobody will read again.
    pub fn waive(mut self) {
        self.0 = None;
    }
}

#[cold]
fn invalid(name: &str) -> weft_core::Error {
    error!(Conversion, "some of the data is no valid `{name}`; was it written as another type?")
}

impl Region {
    fn mend(&self) -> bool {
        self.mend_from(self.first, &self.axes)
    }

    fn mend_from(&self, first: *mut u8, axes: &[(usize, isize)]) -> bool {
        match *axes {
            [] => self.mend_from(first, &[(1, 0)]),
            // SAFETY: the promise made to `Check::new`.
            [(len, stride)] => unsafe { self.layout.mend(first, len, stride) },
            [(len, stride), ref inner @ ..] => {
                all((0..len).map(|place| self.mend_from(first.wrapping_offset(place as isize * stride), inner)))
            }
        }
    }
}

impl Drop for Check {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(region) = &self.0 {
            region.mend();
        }
    }
}
