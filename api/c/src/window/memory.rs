//! `MPI_Alloc_mem` and `MPI_Free_mem`.

use weft_core::memory::Kind;

use crate::{Address, Info, Result, rank::process};

/// What `mpi_minimum_memory_alignment` asks for; 1 unless that is a power of two.
pub(super) fn alignment(info: Option<&Info>) -> usize {
    let asked = info.and_then(|info| info.keyword("mpi_minimum_memory_alignment")?.parse::<usize>().ok());
    asked.filter(|bytes| bytes.is_power_of_two()).unwrap_or(1)
}

pub fn MPI_Alloc_mem(size: usize, info: Option<&Info>, baseptr: Address) -> Result {
    baseptr.store(0)?;
    let kind = match info.and_then(|info| info.keyword("bind_memory")).as_deref() {
        Some("ddr") => Some(Kind::Ddr),
        Some("hbm") => Some(Kind::Hbm),
        _ => None,
    };
    baseptr.store(process()?.allocate(size, alignment(info), kind)?.expose_provenance())
}

/// Like `free`, it takes a null pointer.
pub fn MPI_Free_mem(base: Address) -> Result {
    if base.pointer().is_null() {
        return Ok(());
    }
    // SAFETY: the program has finished with the memory.
    Ok(unsafe { process()?.deallocate(base.pointer()) }?)
}
