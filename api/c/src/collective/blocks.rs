//! A collective's arguments, as the core takes them.

use weft_core::collective::{BlockList, Blocks, Root};
use weft_core::datatype::Buffer;
use weft_core::{Comm, Rank};

use crate::{Address, Error, Handle, Handles, Numbers, Result, Type, abi, error};

/// `None` for `MPI_PROC_NULL`.
#[inline(always)]
pub fn root(root: i32) -> Result<Option<Root>> {
    #[cold]
    fn negative(root: i32) -> Error {
        error!(Root, "root {root} does not exist: it is negative")
    }
    match root {
        0.. => Ok(Some(Root::Rank(Rank(root as u32)))),
        _ if root == abi::ROOT.get() => Ok(Some(Root::Here)),
        _ if root == abi::PROC_NULL.get() => Ok(None),
        _ => Err(negative(root)),
    }
}

/// Open MPI lets a rank name its own block of `all` where the standard wants `MPI_IN_PLACE`, and programs that were built
/// for it do so. `start` gives the displacement of a rank's block, in extents of `datatype`.
#[inline(always)]
pub fn in_place_if_own_block(
    own: Address,
    (all, datatype): (Address, Handle<Type>),
    comm: &Comm,
    start: impl FnOnce(usize) -> Option<i64>,
) -> Address {
    let is_own_block = || {
        let bytes = start(comm.rank().0 as usize)?.checked_mul(datatype.get().ok()?.datatype.extent() as i64)?;
        Some(all.offset(bytes as isize).word() == own.word() && Address::is_ordinary(all.pointer()))
    };
    if abi::is_open_mpi() && comm.remote_group().is_none() && is_own_block() == Some(true) {
        own.in_place()
    } else {
        own
    }
}

pub fn nth_even(count: i64) -> impl FnOnce(usize) -> Option<i64> {
    move |rank| count.checked_mul(rank as i64)
}

pub fn nth_listed(places: Numbers) -> impl FnOnce(usize) -> Option<i64> {
    move |rank| Some(places.elements(rank + 1).ok()?.nth(rank)?.get())
}

#[inline(always)]
fn checked(count: i64) -> Result<usize> {
    #[cold]
    fn negative(count: i64) -> Error {
        error!(Count, "a count is {count}, and must not be negative")
    }
    usize::try_from(count).map_err(|_| negative(count))
}

#[inline(always)]
pub fn one(address: Address, count: i64, datatype: Handle<Type>) -> Result<Buffer> {
    address.buffer(checked(count)?, datatype.get()?)
}

/// The same, or `None` for `MPI_IN_PLACE`, whatever the arguments that go with it.
#[inline(always)]
pub fn own_block(address: Address, count: i64, datatype: Handle<Type>) -> Result<Option<Buffer>> {
    Ok(if address.is(abi::IN_PLACE) { None } else { Some(one(address, count, datatype)?) })
}

/// `blocks` blocks of `count` elements each.
#[inline(always)]
pub fn even(address: Address, count: i64, datatype: Handle<Type>, blocks: usize) -> Result<Blocks> {
    #[cold]
    fn too_many(blocks: usize, count: i64) -> Error {
        error!(Count, "{blocks} blocks of {count} elements are more than memory can hold")
    }
    let total = if count < 0 { Some(count) } else { count.checked_mul(blocks as i64) };
    one(address, total.ok_or_else(|| too_many(blocks, count))?, datatype).map(Blocks::Even)
}

/// The v forms: displacements count extents.
#[inline(always)]
pub fn listed(
    address: Address,
    counts: Numbers,
    places: Numbers,
    datatype: Handle<Type>,
    blocks: usize,
) -> Result<Blocks> {
    let datatype = datatype.get()?;
    let (extent, base, size) = (datatype.committed()?.extent(), address.pointer(), datatype.plain_size());
    let (counts, places) = (counts.elements(blocks)?, places.elements(blocks)?);
    let mut buffers = BlockList::with_capacity(blocks);
    if Address::is_ordinary(base) && size != 0 {
        // SAFETY: the list has room for all the blocks, and its length follows those that are written. Each is memory that
        // the program described, which the standard has it lend.
        unsafe {
            let (first, mut filled) = (buffers.as_mut_ptr(), 0);
            for (count, place) in counts.clone().zip(places.clone()) {
                let Ok(count) = u32::try_from(count.get()) else { break };
                let start = base.wrapping_offset((place.get() as isize).wrapping_mul(extent));
                first.add(filled).write(Buffer::from_raw(start, count as usize * size));
                filled += 1;
            }
            buffers.set_len(filled);
        }
    }
    if buffers.len() < blocks {
        for (count, place) in counts.zip(places).skip(buffers.len()) {
            buffers.push(block(address, checked(count.get())?, datatype, (place.get() as isize).wrapping_mul(extent))?);
        }
    }
    Ok(Blocks::Listed(buffers))
}

/// The w forms: displacements count bytes. An empty block needs no type.
pub fn typed(
    address: Address,
    counts: Numbers,
    places: Numbers,
    types: Handles<Type>,
    blocks: usize,
) -> Result<Blocks> {
    let mut buffers = BlockList::with_capacity(blocks);
    for ((count, place), datatype) in counts.elements(blocks)?.zip(places.elements(blocks)?).zip(types.places(blocks)?)
    {
        buffers.push(match checked(count.get())? {
            0 => Buffer::empty(),
            count => block(address, count, datatype.handle().get()?, place.get() as isize)?,
        });
    }
    Ok(Blocks::Listed(buffers))
}

#[inline(never)]
fn block(address: Address, count: usize, datatype: &Type, displacement: isize) -> Result<Buffer> {
    // `MPI_IN_PLACE` is left as it is, to be refused. Displacements from `MPI_BOTTOM` are addresses.
    if address.is(abi::IN_PLACE) { address } else { address.offset(displacement) }.buffer(count, datatype)
}
