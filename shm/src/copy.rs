//! One-copy transfers: straight between this rank's memory and a peer's.

use std::io;

use weft_backend::machine::copy_data;

/// How this rank can touch a peer's own memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The peer is a thread of this process.
    Direct,
    /// Through the kernel, in the process of this id.
    Kernel(i32),
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

impl Reach {
    /// Copies `length` bytes. After an error, any part of them may have been copied.
    ///
    /// # Safety
    /// Both ranges are valid, each in its own process, and nobody else uses the one that is written.
    pub unsafe fn copy(self, direction: Direction, local: *mut u8, remote: u64, length: usize) -> io::Result<()> {
        let pid = match self {
            Self::Kernel(pid) => pid,
            Self::None => return Err(io::ErrorKind::PermissionDenied.into()),
            Self::Direct => {
                let remote = std::ptr::with_exposed_provenance_mut::<u8>(remote as usize);
                let (from, to) = if direction == Direction::Read { (remote, local) } else { (local, remote) };
                // SAFETY: the caller's promise.
                unsafe { copy_data(from, to, length) };
                return Ok(());
            }
        };
        let call = if direction == Direction::Read { libc::process_vm_readv } else { libc::process_vm_writev };
        let mut done = 0;
        while done < length {
            let here = libc::iovec { iov_base: local.wrapping_add(done).cast(), iov_len: length - done };
            let there = libc::iovec { iov_base: (remote as usize + done) as *mut _, iov_len: length - done };
            // SAFETY: the caller's promise.
            match unsafe { call(pid, &here, 1, &there, 1, 0) } {
                ..=0 => return Err(io::Error::last_os_error()),
                moved => done += moved as usize,
            }
        }
        Ok(())
    }
}

/// Where Yama restricts tracing to ancestors, lets the launcher's other descendants copy from and to this process.
pub fn admit_descendants_of(launcher: usize) {
    // SAFETY: the call takes no pointer. Without Yama it fails, and is not needed.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, launcher as libc::c_ulong, 0, 0, 0) };
}
