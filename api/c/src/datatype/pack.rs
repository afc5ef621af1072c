//! Packing into and out of a program's own buffer. The native form is the data alone, with no header.

use std::borrow::Cow;

use weft_core::datatype::Buffer;

use super::Type;
use crate::{Address, Communicator, Out, Result, error};

/// Lends `use_it` the `len` bytes at `position` in a buffer of `size` bytes, then moves the position past them.
#[inline(always)]
fn next_bytes(
    packed: Address,
    size: usize,
    position: Out,
    len: usize,
    use_it: impl FnOnce(Buffer) -> Result,
) -> Result {
    let start = usize::try_from(position.get()).ok().filter(|start| *start <= size);
    let start = start.ok_or_else(|| error!(Arg, "position {} is outside the {size}-byte buffer", position.get()))?;
    if len > size - start {
        return Err(error!(Truncate, "{len} bytes at position {start} pass the end of the {size}-byte buffer"));
    }
    if len > 0 {
        // An array section may be shorter than `size`.
        if Address::is_section(packed.word()) || packed.pointer().is_null() {
            packed.bytes(size)?;
        }
        use_it(packed.offset(start as isize).bytes(len)?)?;
    }
    position.set(start + len);
    Ok(())
}

#[inline(always)]
pub fn MPI_Pack(
    input: Address,
    count: usize,
    datatype: &Type,
    packed: Address,
    size: usize,
    position: Out,
    _: &Communicator,
) -> Result {
    let data = input.buffer(count, datatype)?;
    next_bytes(
        packed,
        size,
        position,
        data.len(),
        #[inline(always)]
        |bytes| {
            bytes.copy_from(&data);
            Ok(())
        },
    )
}

#[inline(always)]
pub fn MPI_Unpack(
    packed: Address,
    size: usize,
    position: Out,
    output: Address,
    count: usize,
    datatype: &Type,
    _: &Communicator,
) -> Result {
    let data = output.buffer(count, datatype)?;
    // MPICH and Open MPI both unpack nothing from an empty buffer, and call that no error.
    if size == 0 {
        return Ok(());
    }
    next_bytes(
        packed,
        size,
        position,
        data.len(),
        #[inline(always)]
        |bytes| {
            data.copy_from(&bytes);
            Ok(())
        },
    )
}

pub fn MPI_Pack_size(count: usize, datatype: &Type, _: &Communicator, size: Out) -> Result {
    size.set(datatype.datatype.bytes(count)?);
    Ok(())
}

fn external_size(datarep: &str, count: usize, datatype: &Type) -> Result<usize> {
    if !datarep.trim().eq_ignore_ascii_case("external32") {
        return Err(error!(
            UnsupportedDatarep,
            "the data representation is {datarep:?}; only \"external32\" can be packed"
        ));
    }
    // No type is larger in external32 than in memory.
    datatype.datatype.bytes(count)?;
    Ok(datatype.datatype.external_size() * count)
}

pub fn MPI_Pack_external(
    datarep: String,
    input: Address,
    count: usize,
    datatype: &Type,
    packed: Address,
    size: usize,
    position: Out,
) -> Result {
    let (data, len) = (input.buffer(count, datatype)?, external_size(&datarep, count, datatype)?);
    next_bytes(packed, size, position, len, |room| {
        let Some(bytes) = room.as_bytes() else {
            let mut stage = vec![0; len];
            return Ok(data.pack_external(&datatype.datatype, 0, &mut stage).map(|()| room.unpack(0, &stage))?);
        };
        // SAFETY: these bytes are within the buffer that the program passed to be written.
        Ok(data.pack_external(&datatype.datatype, 0, unsafe { &mut *bytes })?)
    })
}

pub fn MPI_Unpack_external(
    datarep: String,
    packed: Address,
    size: usize,
    position: Out,
    output: Address,
    count: usize,
    datatype: &Type,
) -> Result {
    let (data, len) = (output.buffer(count, datatype)?, external_size(&datarep, count, datatype)?);
    next_bytes(packed, size, position, len, |packed| {
        // SAFETY: these bytes are within the buffer that the program passed to be read.
        let bytes = packed.as_bytes().map_or_else(|| Cow::Owned(packed.to_vec()), |it| Cow::Borrowed(unsafe { &*it }));
        data.unpack_external(&datatype.datatype, 0, &bytes)?;
        Ok(())
    })
}

pub fn MPI_Pack_external_size(datarep: String, count: usize, datatype: &Type, size: Out) -> Result {
    size.set(external_size(&datarep, count, datatype)?);
    Ok(())
}
