//! Reductions by a Rust function.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use weft_core::datatype::Datatype;
use weft_core::reduction::{Op, Reducer};

use super::sealed::Bind;
use crate::Comm;
use crate::data::{Data, datatype};

/// A reduction by a function of the program's. It must be associative, and is applied in the order of the ranks.
///
/// ```
/// weft::threads(3, |world| {
///     let digits = weft::Combine::new(|(a, a_scale): (u32, u32), (b, b_scale)| (a * b_scale + b, a_scale * b_scale));
///     assert_eq!(world.allreduce_value((world.rank() as u32 + 1, 10), digits)?.0, 123);
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Combine<T, F>(F, PhantomData<fn(T) -> T>);

impl<T: Copy, F: Fn(T, T) -> T + Send + Sync + 'static> Combine<T, F> {
    /// `function` gets the value of the lower ranks first.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     assert_eq!(world.allreduce_value(world.rank(), weft::Combine::new(|_, later| later))?, 2);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn new(function: F) -> Self {
        Self(function, PhantomData)
    }
}

impl<T, F: Fn(T, T) -> T + Send + Sync + 'static> Bind<T> for Combine<T, F> {
    fn bind<K>(self, comm: &Comm) -> weft_core::Result<Reducer>
    where
        T: Data<K>,
    {
        let (Self(function, _), job) = (self, comm.job.clone());
        let each = move |earlier: *const u8, later: *mut u8, count: usize, _: &Datatype| {
            let (earlier, later) = (earlier.cast::<T>(), later.cast::<T>());
            job.guard(|| {
                for place in 0..count {
                    // SAFETY: the core passes `count` elements on both sides, in the layout of `T`.
                    unsafe {
                        let both = function(operand::<T, K>(earlier.add(place)), operand::<T, K>(later.add(place)));
                        later.add(place).write_unaligned(both);
                    }
                }
            });
        };
        Op::user(Box::new(each), false).bind(datatype::<T, K>())
    }
}

/// Reads an element that another rank may have sent as another type.
///
/// # Safety
/// It is readable, and its fields are initialised.
#[inline(always)]
unsafe fn operand<T: Data<K>, K>(element: *const T) -> T {
    // SAFETY: the caller's promise; the copy is valid once it has passed.
    unsafe {
        let mut copy = element.cast::<MaybeUninit<T>>().read_unaligned();
        let is_valid = !T::LAYOUT.is_checked || T::LAYOUT.mend(copy.as_mut_ptr().cast(), 1, 0);
        assert!(
            is_valid,
            "an operand of a reduction is no valid `{}`; do the ranks pass one type?",
            std::any::type_name::<T>()
        );
        copy.assume_init()
    }
}

/// Of pairs of a value and its place, takes the one with the least value, and among those the least place. A NaN is taken
/// only if all values are.
///
/// ```
/// weft::threads(3, |world| {
///     let distance = [2.0, 0.5, 0.5][world.rank()];
///     assert_eq!(world.allreduce_value((distance, world.rank()), weft::MinLoc)?, (0.5, 1));
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct MinLoc;

/// Like [`MinLoc`], for the greatest value.
///
/// ```
/// weft::threads(3, |world| {
///     let error = [f64::NAN, 0.5, 2.0][world.rank()];
///     assert_eq!(world.allreduce_value((error, world.rank()), weft::MaxLoc)?, (2.0, 2));
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct MaxLoc;

/// The pair whose value is on the `wanted` side of the other's.
fn better<V: PartialOrd, P: Ord>(wanted: Ordering, first: (V, P), second: (V, P)) -> (V, P) {
    let is_nan = |value: &V| value.partial_cmp(value).is_none();
    let first_wins = match first.0.partial_cmp(&second.0) {
        Some(order) if order != Ordering::Equal => order == wanted,
        None if is_nan(&first.0) != is_nan(&second.0) => is_nan(&second.0),
        _ => first.1 <= second.1,
    };
    if first_wins { first } else { second }
}

impl<V: PartialOrd, P: Ord> Bind<(V, P)> for MinLoc {
    fn bind<K>(self, comm: &Comm) -> weft_core::Result<Reducer>
    where
        (V, P): Data<K>,
    {
        Combine::new(|first: (V, P), second| better(Ordering::Less, first, second)).bind(comm)
    }
}

impl<V: PartialOrd, P: Ord> Bind<(V, P)> for MaxLoc {
    fn bind<K>(self, comm: &Comm) -> weft_core::Result<Reducer>
    where
        (V, P): Data<K>,
    {
        Combine::new(|first: (V, P), second| better(Ordering::Greater, first, second)).bind(comm)
    }
}
