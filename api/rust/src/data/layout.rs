//! Where a type's bytes lie, and which values they may have. Layouts are constants, so plain data pays nothing for them.

use std::ops::Range;
use std::slice;

/// The description of a [`Data`](super::Data) type.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Its bytes in memory.
    pub(crate) size: usize,
    /// Its bytes in a message.
    pub(crate) packed: usize,
    /// It is the same in both.
    pub(crate) is_dense: bool,
    /// Some bit patterns are invalid.
    pub(crate) is_checked: bool,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Bytes,
    Bool,
    Char,
    /// All valid values, end to end.
    Values(*const [u8]),
    Array(&'static Layout, usize),
    /// Each with its offset.
    Fields(&'static [(usize, &'static Layout)]),
}

// SAFETY: the pointer leads to a constant.
unsafe impl Send for Layout {}
// SAFETY: as above.
unsafe impl Sync for Layout {}

impl Layout {
    pub(crate) const BOOL: Self = Self { is_checked: true, form: Form::Bool, ..Self::of_bytes(size_of::<bool>()) };
    pub(crate) const CHAR: Self = Self { is_checked: true, form: Form::Char, ..Self::of_bytes(size_of::<char>()) };

    pub(crate) const fn of_bytes(size: usize) -> Self {
        Self { size, packed: size, is_dense: true, is_checked: false, form: Form::Bytes }
    }

    pub(crate) const fn of_array(element: &'static Self, len: usize) -> Self {
        Self { size: element.size * len, packed: element.packed * len, form: Form::Array(element, len), ..*element }
    }

    /// For a type that has no padding, and no values but these.
    pub const fn of_values<T>(values: &'static [T]) -> Self {
        let bytes = std::ptr::slice_from_raw_parts(values.as_ptr().cast(), size_of_val(values));
        Self { is_checked: size_of::<T>() != 0, form: Form::Values(bytes), ..Self::of_bytes(size_of::<T>()) }
    }

    /// For a type of `size` bytes with fields at these offsets.
    pub const fn of_fields(size: usize, fields: &'static [(usize, &'static Self)]) -> Self {
        let (mut whole, mut rest) = (Self { packed: 0, form: Form::Fields(fields), ..Self::of_bytes(size) }, fields);
        while let [(offset, field), others @ ..] = rest {
            whole.is_dense &= field.is_dense && (*offset == whole.packed || field.size == 0);
            whole.is_checked |= field.is_checked;
            whole.packed += field.packed;
            rest = others;
        }
        whole.is_dense &= whole.packed == size;
        whole
    }

    /// Appends the bytes that travel, in their order, of a value at `offset`.
    pub(crate) fn list_runs(&self, offset: usize, runs: &mut Vec<Range<usize>>) {
        match (self.form, runs.last_mut()) {
            _ if self.packed == 0 => {}
            (Form::Array(element, len), _) if !self.is_dense => {
                (0..len).for_each(|place| element.list_runs(offset + place * element.size, runs));
            }
            (Form::Fields(fields), _) if !self.is_dense => {
                fields.iter().for_each(|(at, field)| field.list_runs(offset + at, runs));
            }
            (_, Some(last)) if last.end == offset => last.end += self.size,
            _ => runs.push(offset..offset + self.size),
        }
    }

    /// Replaces whatever is invalid in `count` values, `stride` bytes apart. True if nothing was.
    ///
    /// # Safety
    /// The values are the caller's alone, and all their bytes but the padding are initialised. They need not be aligned.
    pub(crate) unsafe fn mend(&self, first: *mut u8, count: usize, stride: isize) -> bool {
        let places = (0..count).map(|place| first.wrapping_offset(place as isize * stride));
        let replace_unless = |is_valid: bool, value: *mut u8, valid: &[u8]| {
            // SAFETY: the caller's promise; each replacement is as long as a value.
            is_valid || (unsafe { value.copy_from_nonoverlapping(valid.as_ptr(), valid.len()) }, false).1
        };
        // SAFETY: the caller's promise, which holds for each element and field too.
        unsafe {
            match self.form {
                _ if !self.is_checked => true,
                Form::Bytes => true,
                Form::Bool => all(places.map(|value| replace_unless(*value <= 1, value, &[0]))),
                Form::Char => all(places.map(|value| {
                    replace_unless(char::from_u32(value.cast::<u32>().read_unaligned()).is_some(), value, &[0; 4])
                })),
                Form::Values(values) => all(places.map(|value| {
                    let is_valid = (*values).chunks(self.size).any(|it| it == slice::from_raw_parts(value, self.size));
                    replace_unless(is_valid, value, &(&*values)[..self.size])
                })),
                Form::Array(element, len) => all(places.map(|value| element.mend(value, len, element.size as isize))),
                Form::Fields(fields) => {
                    all(fields.iter().map(|(offset, field)| field.mend(first.wrapping_add(*offset), count, stride)))
                }
            }
        }
    }
}

/// Like `Iterator::all`, but it never stops early.
pub(super) fn all(outcomes: impl Iterator<Item = bool>) -> bool {
    outcomes.fold(true, |all, outcome| all & outcome)
}
