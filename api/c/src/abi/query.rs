//! The `MPI_Abi_` calls. Fortran's properties are gfortran's, and cannot be set.

use crate::{Address, Info, Out, Place, Result, abi, error};

/// A library without the standard ABI reports -1.
pub fn MPI_Abi_get_version(abi_major: Out, abi_minor: Out) -> Result {
    for (out, version) in [(abi_major, abi::ABI_VERSION), (abi_minor, abi::ABI_SUBVERSION)] {
        out.set(if version.exists() { version.get() } else { -1 });
    }
    Ok(())
}

pub fn MPI_Abi_get_info(info: Place<Info>) -> Result {
    info.create(["mpi_aint_size", "mpi_count_size", "mpi_offset_size"].map(|key| (key, "8")).into_iter().collect())
}

/// The Fortran that Weft's datatypes describe: gfortran's, with its default kinds.
pub fn MPI_Abi_get_fortran_info(info: Place<Info>) -> Result {
    let sizes = [("logical", "4"), ("integer", "4"), ("real", "4"), ("double_precision", "8")];
    let sizes = sizes.map(|(name, bytes)| (format!("mpi_{name}_size"), bytes));
    let sized = weft_core::datatype::Basic::ALL.iter().map(|basic| basic.name()).filter(|name| {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem != *name && name.starts_with("MPI_")) || stem == "MPI_DOUBLE_COMPLEX"
    });
    let supported = sized.map(|name| (format!("{}_supported", name.to_lowercase()), "true"));
    info.create(sizes.into_iter().chain(supported).collect())
}

pub fn MPI_Abi_set_fortran_info(_info: &Info) -> Result {
    Err(error!(Abi, "the properties of Fortran are set already: they are gfortran's"))
}

fn logical_size(size: usize) -> Result<usize> {
    if size.is_power_of_two() && size <= 16 { Ok(size) } else { Err(error!(Arg, "no LOGICAL has {size} bytes")) }
}

pub fn MPI_Abi_get_fortran_booleans(size: usize, logical_true: Address, logical_false: Address, is_set: Out) -> Result {
    for (place, value) in [(logical_true, 1u128), (logical_false, 0)] {
        place.bytes(logical_size(size)?)?.unpack(0, &value.to_le_bytes()[..size]);
    }
    is_set.set(true);
    Ok(())
}

pub fn MPI_Abi_set_fortran_booleans(size: usize, _logical_true: Address, _logical_false: Address) -> Result {
    logical_size(size)?;
    Err(error!(Abi, "Fortran's booleans are set already: they are 1 and 0, as in gfortran"))
}
