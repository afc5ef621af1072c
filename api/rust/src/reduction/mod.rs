//! What a reduction does with two elements.

mod builtin;
mod function;

use bytemuck::Pod;

pub use builtin::{And, BitAnd, BitOr, BitXor, Max, Min, Or, Product, Sum, Xor};
pub use function::{Combine, MaxLoc, MinLoc};
use sealed::Operand;

pub(crate) mod sealed {
    use weft_core::datatype::Basic;
    use weft_core::reduction::{Builtin, Reducer};

    /// A type for which the core has the loop of the reduction `R`.
    #[diagnostic::on_unimplemented(
        message = "`{R}` is not defined for `{Self}`",
        note = "`weft::Combine::new` makes a reduction from any function"
    )]
    pub trait Operand<R> {
        /// What the core takes it, or each of its parts, for.
        const BASIC: Basic;
    }

    pub trait Named<T> {
        const BUILTIN: Builtin;
        const BASIC: Basic;
    }

    pub trait Bind<T> {
        fn bind<K>(self, comm: &crate::Comm) -> weft_core::Result<Reducer>
        where
            T: crate::Data<K>;
    }
}

/// A primitive number, for which the built-in reductions have vector code.
///
/// ```
/// fn largest<T: weft::Number>(world: &weft::Comm, value: T) -> weft::Result<T> {
///     world.allreduce_value(value, weft::Max)
/// }
///
/// assert_eq!(weft::threads(2, |world| largest(world, world.rank() as f32)).unwrap(), [1.0; 2]);
/// ```
pub trait Number: Pod + Operand<Sum> + Operand<Product> + Operand<Min> + Operand<Max> {}

/// A primitive integer.
///
/// ```
/// fn flags<T: weft::Integer>(world: &weft::Comm, value: T) -> weft::Result<T> {
///     world.allreduce_value(value, weft::BitOr)
/// }
///
/// assert_eq!(weft::threads(2, |world| flags(world, 1u8 << world.rank())).unwrap(), [3; 2]);
/// ```
pub trait Integer:
    Number + Operand<BitAnd> + Operand<BitOr> + Operand<BitXor> + Operand<And> + Operand<Or> + Operand<Xor>
{
}

/// A way to combine elements of type `T`.
///
/// | Reduction | Elements |
/// |---|---|
/// | [`Sum`], [`Product`] | numbers and complex numbers |
/// | [`Min`], [`Max`] | numbers |
/// | [`And`], [`Or`], [`Xor`], [`BitAnd`], [`BitOr`], [`BitXor`] | `bool` and integers |
/// | [`MinLoc`], [`MaxLoc`] | pairs of a value and its place |
/// | [`Combine`] | any |
///
/// Those in the first three rows also take arrays of their elements, and combine them place by place.
///
/// ```
/// fn agree(world: &weft::Comm, vote: bool, how: impl weft::Reduction<bool>) -> weft::Result<bool> {
///     world.allreduce_value(vote, how)
/// }
///
/// assert_eq!(weft::threads(2, |world| agree(world, world.rank() == 0, weft::Or)).unwrap(), [true; 2]);
/// ```
pub trait Reduction<T>: sealed::Bind<T> {}

impl<T, R: sealed::Bind<T>> Reduction<T> for R {}

/// A built-in [`Reduction`], which a window's target can apply.
///
/// ```
/// fn apply(window: &mut weft::Window<u64>, how: impl weft::Update<u64>) -> weft::Result<u64> {
///     window.shared(|all| all.fetch_and_update(5, 0, 0, how))
/// }
///
/// weft::threads(1, |world| {
///     let mut window = world.window(1)?;
///     assert_eq!((apply(&mut window, weft::Sum)?, apply(&mut window, weft::Max)?), (0, 5));
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub trait Update<T>: sealed::Named<T> {}

impl<T, U: sealed::Named<T>> Update<T> for U {}
