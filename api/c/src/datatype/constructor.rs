//! Making, committing and freeing datatypes.

use std::sync::atomic::Ordering::Relaxed;

use weft_core::datatype::{Datatype, Distribution, Order, Recipe, Spread};

use super::{DISTRIBUTIONS, Type, is_predefined, register};
use crate::argument::Argument;
use crate::{Handle, Handles, Numbers, Place, Result, abi, error};

/// A count, and whether it came through a large-count function. A type's envelope depends on that.
#[derive(Clone, Copy)]
pub struct Count {
    value: usize,
    large: bool,
}

impl Argument<i32> for Count {
    unsafe fn take(raw: i32, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        Ok(Self { value: unsafe { usize::take(raw, name) }?, large: false })
    }
}

impl Argument<i64> for Count {
    unsafe fn take(raw: i64, name: &'static str) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        Ok(Self { value: unsafe { usize::take(raw, name) }?, large: true })
    }
}

fn make(recipe: Recipe, large: bool, newtype: Place<Type>) -> Result {
    let mut datatype = Datatype::new(recipe)?;
    datatype.set_large_counts(large);
    // In Open MPI a resized type is committed if the old one is, and programs that were built for it count on that.
    let is_committed =
        |old: &Datatype| Handle::<Type>::new(old.handle() as usize).get().is_ok_and(|it| it.committed().is_ok());
    let committed =
        abi::is_open_mpi() && matches!(datatype.recipe(), Some(Recipe::Resized { old, .. }) if is_committed(old));
    register(datatype, committed).map(|handle| newtype.set(handle))
}

fn offsets(numbers: Numbers, count: Count) -> Result<Vec<isize>> {
    Ok(numbers.elements(count.value)?.map(|element| element.get() as isize).collect())
}

fn order_of(order: i32) -> Result<Order> {
    let found = abi::choose(order, &[(abi::ORDER_C, Order::C), (abi::ORDER_FORTRAN, Order::Fortran)]);
    found.ok_or_else(|| error!(Arg, "the order is {order}, not MPI_ORDER_C or MPI_ORDER_FORTRAN"))
}

pub fn MPI_Type_contiguous(count: Count, old: &Type, new: Place<Type>) -> Result {
    make(Recipe::Contiguous { count: count.value, old: old.datatype.clone() }, count.large, new)
}

pub fn MPI_Type_vector(count: Count, len: usize, stride: i64, old: &Type, new: Place<Type>) -> Result {
    let (stride, old) = (stride as isize, old.datatype.clone());
    make(Recipe::Vector { count: count.value, len, stride, old }, count.large, new)
}

pub fn MPI_Type_create_hvector(count: Count, len: usize, stride: i64, old: &Type, new: Place<Type>) -> Result {
    let (stride, old) = (stride as isize, old.datatype.clone());
    make(Recipe::Hvector { count: count.value, len, stride, old }, count.large, new)
}

pub fn MPI_Type_indexed(count: Count, lens: Numbers, at: Numbers, old: &Type, new: Place<Type>) -> Result {
    let (lens, displacements) = (lens.sizes(count.value)?, offsets(at, count)?);
    make(Recipe::Indexed { lens, displacements, old: old.datatype.clone() }, count.large, new)
}

pub fn MPI_Type_create_hindexed(count: Count, lens: Numbers, at: Numbers, old: &Type, new: Place<Type>) -> Result {
    let (lens, displacements) = (lens.sizes(count.value)?, offsets(at, count)?);
    make(Recipe::Hindexed { lens, displacements, old: old.datatype.clone() }, count.large, new)
}

pub fn MPI_Type_create_indexed_block(count: Count, len: usize, at: Numbers, old: &Type, new: Place<Type>) -> Result {
    make(Recipe::IndexedBlock { len, displacements: offsets(at, count)?, old: old.datatype.clone() }, count.large, new)
}

pub fn MPI_Type_create_hindexed_block(count: Count, len: usize, at: Numbers, old: &Type, new: Place<Type>) -> Result {
    make(Recipe::HindexedBlock { len, displacements: offsets(at, count)?, old: old.datatype.clone() }, count.large, new)
}

pub fn MPI_Type_create_struct(
    count: Count,
    lens: Numbers,
    at: Numbers,
    types: Handles<Type>,
    new: Place<Type>,
) -> Result {
    let types = types.objects(count.value)?.iter().map(|old| old.datatype.clone()).collect();
    make(Recipe::Struct { lens: lens.sizes(count.value)?, displacements: offsets(at, count)?, types }, count.large, new)
}

fn subarray(ndims: usize, [sizes, subsizes, starts]: [Numbers; 3], order: i32, old: &Type) -> Result<Recipe> {
    let (sizes, subsizes, starts) = (sizes.sizes(ndims)?, subsizes.sizes(ndims)?, starts.sizes(ndims)?);
    Ok(Recipe::Subarray { sizes, subsizes, starts, order: order_of(order)?, old: old.datatype.clone() })
}

pub fn MPI_Type_create_subarray(
    ndims: usize,
    sizes: Numbers,
    subsizes: Numbers,
    starts: Numbers,
    order: i32,
    old: &Type,
    new: Place<Type>,
) -> Result {
    make(subarray(ndims, [sizes, subsizes, starts], order, old)?, sizes.is_wide(), new)
}

pub fn MPI_Type_create_darray(
    ranks: usize,
    rank: usize,
    ndims: usize,
    sizes: Numbers,
    distribs: Numbers,
    dargs: Numbers,
    psizes: Numbers,
    order: i32,
    old: &Type,
    new: Place<Type>,
) -> Result {
    let large = sizes.is_wide();
    let (sizes, distribs, dargs, psizes) =
        (sizes.sizes(ndims)?, distribs.read(ndims)?, dargs.read(ndims)?, psizes.sizes(ndims)?);
    let spread = |i: usize| -> Result<Spread> {
        let distribution = abi::choose(distribs[i] as i32, &DISTRIBUTIONS)
            .ok_or_else(|| error!(Arg, "distribution {i} is {}, not an MPI_DISTRIBUTE_ constant", distribs[i]))?;
        let block = match usize::try_from(dargs[i]) {
            _ if dargs[i] as i32 == abi::DISTRIBUTE_DFLT_DARG => None,
            Err(_) if distribution != Distribution::None => {
                return Err(error!(Arg, "the block length of dimension {i} is {}", dargs[i]));
            }
            block => block.ok(),
        };
        Ok(Spread { size: sizes[i], distribution, block, ranks: psizes[i] })
    };
    let dimensions = (0..ndims).map(spread).collect::<Result<_>>()?;
    make(Recipe::Darray { ranks, rank, dimensions, order: order_of(order)?, old: old.datatype.clone() }, large, new)
}

fn resized(old: &Type, lower_bound: i64, extent: i64) -> Recipe {
    Recipe::Resized { lower_bound: lower_bound as isize, extent: extent as isize, old: old.datatype.clone() }
}

pub fn MPI_Type_create_resized(old: &Type, lb: i64, extent: i64, new: Place<Type>) -> Result {
    make(resized(old, lb, extent), false, new)
}

pub fn MPI_Type_create_resized_c(old: &Type, lb: i64, extent: i64, new: Place<Type>) -> Result {
    make(resized(old, lb, extent), true, new)
}

pub fn MPI_Type_dup(oldtype: Handle<Type>, new: Place<Type>) -> Result {
    let old = oldtype.get()?;
    let handle = register(Datatype::new(Recipe::Dup { old: old.datatype.clone() })?, old.is_committed.load(Relaxed))?;
    old.attributes.copy_to(oldtype, &handle.get()?.attributes, handle).inspect_err(|_| drop(handle.release()))?;
    new.set(handle);
    Ok(())
}

pub fn MPI_Type_commit(datatype: Place<Type>) -> Result {
    datatype.handle().get()?.is_committed.store(true, Relaxed);
    Ok(())
}

pub fn MPI_Type_free(datatype: Place<Type>) -> Result {
    let object = datatype.handle().get()?;
    if is_predefined(&object.datatype) {
        return Err(error!(Type, "a predefined datatype cannot be freed"));
    }
    object.attributes.clear(datatype.handle())?;
    datatype.free().map(drop)
}

// The names that MPI 3.0 removed.

pub fn MPI_Type_hvector(count: Count, len: usize, stride: i64, old: &Type, new: Place<Type>) -> Result {
    MPI_Type_create_hvector(count, len, stride, old, new)
}

pub fn MPI_Type_hindexed(count: Count, lens: Numbers, at: Numbers, old: &Type, new: Place<Type>) -> Result {
    MPI_Type_create_hindexed(count, lens, at, old, new)
}

pub fn MPI_Type_struct(count: Count, lens: Numbers, at: Numbers, types: Handles<Type>, new: Place<Type>) -> Result {
    MPI_Type_create_struct(count, lens, at, types, new)
}
