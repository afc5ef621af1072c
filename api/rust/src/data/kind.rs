//! Why [`Data`] has a parameter, and why methods do not show it. Programs need not name anything in here.
//!
//! Every `Pod` type is `Data`, and so are `bool` and tuples. Rust refuses those two implementations of one trait, since
//! bytemuck might one day make a tuple `Pod`. So they implement different traits, `Data<Plain>` and `Data<Described>`, and
//! the compiler infers which of them a type has.
//!
//! A method with a parameter for that kind would be called as `receive_value::<u8, _>`. A parameter that is written
//! `impl KindOf<T>` is left out of such a list, but it must appear in an argument's type. So read
//! `self: &With<Self, T, impl KindOf<T>>` as `&self`, where `T` is `Data`.
//!
//! ```
//! use weft::kind::{KindOf, With};
//!
//! fn first<T>(world: &With<weft::Comm, T, impl KindOf<T>>) -> weft::Result<T> {
//!     world.receive_value(0, 0)
//! }
//!
//! weft::threads(1, |world| {
//!     world.send_value((true, 7u8), 0, 0)?;
//!     assert_eq!(first::<(bool, u8)>(world)?, (true, 7));
//!     Ok(())
//! })?;
//! # Ok::<(), weft::Error>(())
//! ```

use std::marker::PhantomData;

use super::Data;
#[doc(hidden)]
pub use super::layout::Layout;

/// The kind of `Pod` types.
///
/// ```
/// fn is_plain<T: weft::Data<weft::kind::Plain>>() {}
/// is_plain::<[f64; 3]>();
/// ```
pub struct Plain;

/// The kind of all other [`Data`]. `K` holds the kinds of generic fields.
///
/// ```
/// fn is_described<T: weft::Data<weft::kind::Described<K>>, K>() {}
/// is_described::<(bool, f64), _>();
/// ```
pub struct Described<K = ()>(PhantomData<K>);

/// `K: KindOf<T>` means `T: Data<K>`.
///
/// ```
/// fn is_kind_of<T, K: weft::kind::KindOf<T>>() {}
/// is_kind_of::<f64, weft::kind::Plain>();
/// ```
pub trait KindOf<T>: Sized + sealed::Names<T, Type = T> + sealed::Names<T, Type: Data<Self>> {}

impl<T: Data<K>, K> KindOf<T> for K {}

/// Just `S`, where `T: Data<K>`.
///
/// ```
/// let text: weft::kind::With<&str, f64, _> = "just text";
/// assert_eq!(text.len(), 9);
/// ```
pub type With<S, T, K> = <() as sealed::Given<S, T, K>>::Type;

mod sealed {
    /// A bound on a supertrait's type is implied wherever the trait is. A `where` clause on `T` would not be.
    pub trait Names<T> {
        type Type;
    }

    impl<T, K> Names<T> for K {
        type Type = T;
    }

    pub trait Given<S, T, K> {
        type Type;
    }

    impl<S, T: super::Data<K>, K> Given<S, T, K> for () {
        type Type = S;
    }
}
