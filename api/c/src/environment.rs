//! What a program can ask about the library, the machine, the time and its own addresses.

use std::ffi::CStr;

use weft_core::constructor::Hardware;

use crate::{Address, Info, Out, Place, Result, Text, abi};

pub(crate) fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the array has the room that is stated, and its last byte stays a terminator.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

#[inline]
fn seconds(read: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both functions that come here only fill the structure.
    unsafe { read(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// The machine's monotonic clock, so the times of ranks on one machine can be compared.
pub fn MPI_Wtime() -> f64 {
    seconds(libc::clock_gettime)
}

pub fn MPI_Wtick() -> f64 {
    seconds(libc::clock_getres)
}

pub fn MPI_Get_processor_name(name: Text, resultlen: Out) -> Result {
    resultlen.set(name.write(host_name(), abi::MAX_PROCESSOR_NAME.word())?);
    Ok(())
}

pub fn MPI_Get_version(version: Out, subversion: Out) -> Result {
    version.set(abi::VERSION);
    subversion.set(abi::SUBVERSION);
    Ok(())
}

pub fn MPI_Get_library_version(version: Text, resultlen: Out) -> Result {
    let text = format!("Weft {}, MPI 5.0 with {}", env!("CARGO_PKG_VERSION"), abi::name());
    resultlen.set(version.write(&text, abi::MAX_LIBRARY_VERSION_STRING.word())?);
    Ok(())
}

/// For each kind of hardware, whether the caller is confined to one resource of that kind.
pub fn MPI_Get_hw_resource_info(hw_info: Place<Info>) -> Result {
    hw_info.create(Hardware::ALL.into_iter().map(|kind| (kind.uri(), kind.confines_caller().to_string())).collect())
}

/// Level 0 pauses `WEFT_PROFILE` and `WEFT_TRACE`, and any other resumes them.
pub fn MPI_Pcontrol(level: i32) -> Result {
    crate::rank::running().inspect(|local| local.process.set_recording(level != 0));
    Ok(())
}

pub fn MPI_Get_address(location: Address, address: Out) -> Result {
    address.set(location.word() as i64);
    Ok(())
}

pub fn MPI_Address(location: Address, address: Out) -> Result {
    MPI_Get_address(location, address)
}

pub fn MPI_Aint_add(base: i64, disp: i64) -> i64 {
    base.wrapping_add(disp)
}

pub fn MPI_Aint_diff(addr1: i64, addr2: i64) -> i64 {
    addr1.wrapping_sub(addr2)
}
