//! A thread's stack, as addresses within the files of its code. `mpiexec` turns those into functions and lines.
//!
//! As text it is one word: `ADDRESS@PATH` for each frame, innermost first, in hexadecimal and between commas. A frame in
//! the same file as the one before has only its address. Writing it allocates nothing, so a signal handler may.

use std::ffi::{CStr, OsString, c_char, c_int, c_void};
use std::io::{Cursor, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The first argument of an `mpiexec` that prints one stack. A heading and the stack follow.
pub const PRINT_STACK_FLAG: &str = "--print-stack";
/// The argument of an `mpiexec` that answers each stack on its input with the place where the program called MPI.
pub const CALL_SITES_FLAG: &str = "--call-sites";
/// The most frames that are taken of one stack.
pub const DEEPEST: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The program or library.
    pub file: PathBuf,
    /// As the file itself counts, and within the instruction that was running or calling.
    pub address: u64,
}

/// Reads as many frames as are well formed.
pub fn parse(text: &str) -> Vec<Frame> {
    let mut file = PathBuf::new();
    let frame = |word: &str| {
        let (address, path) = word.split_once('@').unwrap_or((word, ""));
        if !path.is_empty() {
            file = OsString::from_vec(hex::decode(path).ok()?).into();
        }
        Some(Frame { file: file.clone(), address: u64::from_str_radix(address, 16).ok()? })
    };
    text.split(',').map_while(frame).collect()
}

/// Whether this is one of the libraries that Weft installs, under any ABI's name.
pub fn is_wefts(file: &Path) -> bool {
    const NAMES: [&str; 10] = [
        "libmpi.so",
        "libmpi_abi",
        "libmpifort",
        "libmpicxx",
        "libmpich",
        "libmpi_cxx",
        "libmpi_mpifh",
        "libmpi_usempi",
        "libweft_",
        "libweft.",
    ];
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    NAMES.iter().any(|start| name.starts_with(start.as_bytes()))
}

/// Calls `visit` for each frame of this thread, until it returns false. It gets an address within the frame's current
/// instruction, and whether a signal has interrupted that.
#[inline(always)]
pub(crate) fn walk(mut visit: impl FnMut(usize, bool) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(usize, bool) -> bool;
    unsafe extern "C" {
        fn _Unwind_Backtrace(step: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
        fn _Unwind_GetIPInfo(context: *mut c_void, interrupted: *mut c_int) -> usize;
    }
    const GO_ON: c_int = 0;
    const STOP: c_int = 5;
    extern "C" fn step(context: *mut c_void, data: *mut c_void) -> c_int {
        let mut interrupted = 0;
        // SAFETY: the unwinder passes its own context, and the pointer to `visit` that it was given below.
        let (next, visit) = unsafe { (_Unwind_GetIPInfo(context, &mut interrupted), &mut *data.cast::<Visit>()) };
        // A return address is that of the instruction after the call, which may belong to the next line.
        if next != 0 && visit(next - usize::from(interrupted == 0), interrupted != 0) { GO_ON } else { STOP }
    }
    let mut visit: Visit = &mut visit;
    // SAFETY: `visit` outlives the call.
    unsafe { _Unwind_Backtrace(step, (&raw mut visit).cast()) };
}

/// The file that holds an address of this process, which is empty for the program, and the address as that file counts.
pub(crate) fn locate(address: usize) -> Option<(&'static [u8], usize)> {
    /// The public start of the dynamic loader's `link_map`.
    #[repr(C)]
    struct LinkMap {
        bias: usize,
        name: *const c_char,
    }
    const RTLD_DL_LINKMAP: c_int = 2;
    let mut map = std::ptr::null_mut();
    // SAFETY: the call accepts any address, and on success gives the loader's record of a file. That lasts while the
    // file is loaded, which it is while its code is on a stack.
    unsafe {
        let found = libc::dladdr1(address as *const c_void, &mut std::mem::zeroed(), &mut map, RTLD_DL_LINKMAP);
        let map = map.cast::<LinkMap>().as_ref().filter(|_| found != 0)?;
        Some((CStr::from_ptr(map.name).to_bytes(), address.wrapping_sub(map.bias)))
    }
}

/// Writes as many of these addresses of this process as fit.
pub(crate) fn write(addresses: impl Iterator<Item = usize>, text: &mut Cursor<&mut [u8]>) {
    let mut program = [0; 1024];
    let length = rustix::fs::readlinkat_raw(rustix::fs::CWD, c"/proc/self/exe", &mut program[..]).unwrap_or(0);
    let mut last = None;
    for (file, address) in addresses.filter_map(locate) {
        let path = if file.is_empty() { &program[..length] } else { file };
        let room = text.get_ref().len() - text.position() as usize;
        if room < 2 * path.len() + 20 {
            return;
        }
        // There is room, so these cannot fail.
        let _ = write!(text, "{}{address:x}", if last.is_some() { "," } else { "" });
        if last.replace(path) != Some(path) {
            let _ = write!(text, "@");
            path.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_reads_back_with_its_files() {
        let mut addresses = Vec::new();
        walk(|address, _| {
            addresses.push(address);
            true
        });
        let mut buffer = [0; 4096];
        let mut text = Cursor::new(&mut buffer[..]);
        write(addresses.iter().copied(), &mut text);
        let length = text.position() as usize;
        let frames = parse(std::str::from_utf8(&buffer[..length]).unwrap());
        assert_eq!((frames.len(), &frames[1].file), (addresses.len(), &std::env::current_exe().unwrap()));
        assert!(frames.last().unwrap().file.to_string_lossy().contains("libc"));
    }
}
