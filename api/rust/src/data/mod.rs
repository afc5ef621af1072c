//! The elements of messages: which types may be one, and how their memory is lent to the core.
//!
//! Padding never travels, so no receiver sees bytes that were never written. Whatever arrives in a type with invalid bit
//! patterns is checked before the program may touch it again.

mod buffer;
mod check;
pub mod kind;
mod layout;

use std::mem::offset_of;

use bytemuck::Pod;

pub(crate) use buffer::{Allocation, Room, blank, blank_vec, bytes_of, datatype, reading, sized, writing};
pub(crate) use check::Check;
use kind::{Described, Layout, Plain};

/// A type whose values can be the elements of a message.
///
/// | Type | How |
/// |---|---|
/// | numbers, complex numbers, and any other [`Pod`] type | as they are |
/// | `bool` and `char` | checked on arrival |
/// | arrays, and tuples of up to 12 | field by field |
/// | structs, and enums without fields | with `#[derive(weft::Data)]` |
///
/// A struct travels as its fields in the order of their declaration, without padding. Bytes that are no value of the type,
/// such as a `bool` of 2, are replaced by a valid value and reported as [`InvalidData`](crate::ErrorKind::InvalidData).
///
/// The compiler infers `K`, the type's [`kind`]. A generic function only passes it on:
///
/// ```
/// #[derive(Clone, Copy, Debug, PartialEq, weft::Data)]
/// struct Particle {
///     position: [f64; 3],
///     charged: bool,
/// }
///
/// fn from_the_left<T: weft::Data<K>, K>(world: &weft::Comm, value: T) -> weft::Result<T> {
///     let all = world.allgather_value(value)?;
///     Ok(all[(world.rank() + world.size() - 1) % world.size()])
/// }
///
/// weft::threads(2, |world| {
///     let particle = Particle { position: [0.5; 3], charged: true };
///     assert_eq!(from_the_left(world, particle)?, particle);
///     assert_eq!(from_the_left(world, (world.rank(), 'x'))?, (1 - world.rank(), 'x'));
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
///
/// # Safety
///
/// Do not implement it by hand. The derive lists exactly the type's fields, each with its own layout.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an element of a message",
    label = "not `weft::Data`",
    note = "a struct of plain fields needs `#[derive(Clone, Copy, weft::Data)]`",
    note = "a type that owns memory, or an enum with fields, goes with `send_object` and serde"
)]
pub unsafe trait Data<K>: Copy + 'static {
    #[doc(hidden)]
    const LAYOUT: Layout;
}

// SAFETY: it has no padding, and any bytes are a value.
#[diagnostic::do_not_recommend]
unsafe impl<T: Pod> Data<Plain> for T {
    const LAYOUT: Layout = Layout::of_bytes(size_of::<T>());
}

// SAFETY: these are all its values.
unsafe impl Data<Described> for bool {
    const LAYOUT: Layout = Layout::BOOL;
}

// SAFETY: that layout allows only Unicode's scalar values.
unsafe impl Data<Described> for char {
    const LAYOUT: Layout = Layout::CHAR;
}

// SAFETY: an array is its elements, end to end. One of `Pod` elements is itself `Pod`.
unsafe impl<T: Data<Described<K>>, K, const N: usize> Data<Described<[K; 0]>> for [T; N] {
    const LAYOUT: Layout = Layout::of_array(&T::LAYOUT, N);
}

macro_rules! tuples {
    ([$($type:ident $kind:ident $place:tt)*]) => {};
    ([$($type:ident $kind:ident $place:tt)*] $next:ident $next_kind:ident $next_place:tt $($rest:tt)*) => {
        // SAFETY: these are all its fields.
        unsafe impl<$($type: Data<$kind>, $kind,)* $next: Data<$next_kind>, $next_kind>
            Data<Described<($($kind,)* $next_kind,)>> for ($($type,)* $next,)
        {
            const LAYOUT: Layout = Layout::of_fields(
                size_of::<Self>(),
                &[$((offset_of!(Self, $place), &$type::LAYOUT),)* (offset_of!(Self, $next_place), &$next::LAYOUT)],
            );
        }
        tuples!([$($type $kind $place)* $next $next_kind $next_place] $($rest)*);
    };
}

tuples!([] A KA 0 B KB 1 C KC 2 D KD 3 E KE 4 F KF 5 G KG 6 H KH 7 I KI 8 J KJ 9 K KK 10 L KL 11);

/// The bytes that one element has in a message.
#[inline(always)]
pub(crate) const fn packed<T: Data<K>, K>() -> usize {
    T::LAYOUT.packed
}
