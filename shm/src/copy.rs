//! One-copy transfers: straight between this rank's memory and a peer's.

use std::io;

use weft_backend::machine::{Cores, copy_data, may_stall};

/// How this rank can touch a peer's own memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OneCopy {
    /// The peer is a thread of this process, or its memory is mapped here.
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

impl OneCopy {
    /// Copies `length` bytes. After an error, any part of them may have been copied.
    ///
    /// # Safety
    /// Both ranges are valid, each in its own process, and nobody else uses the one that is written.
    pub unsafe fn copy(self, direction: Direction, local: *mut u8, remote: u64, length: usize) -> io::Result<()> {
        let remote = std::ptr::with_exposed_provenance_mut::<u8>(remote as usize);
        let (from, to) = if direction == Direction::Read { (remote, local) } else { (local, remote) };
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::None => return Err(io::ErrorKind::PermissionDenied.into()),
                Self::Direct => copy_data(from, to, length),
                Self::Kernel(pid) if may_stall(from.addr(), to.addr(), length) && Cores::here().is_zen() => {
                    by_aligned_buffer(pid, direction, local, remote, length)?
                }
                Self::Kernel(pid) => by_kernel(pid, direction, local, remote, length)?,
            }
        }
        Ok(())
    }
}

/// # Safety
/// As for [`OneCopy::copy`].
unsafe fn by_kernel(pid: i32, direction: Direction, local: *mut u8, remote: *mut u8, length: usize) -> io::Result<()> {
    let call = if direction == Direction::Read { libc::process_vm_readv } else { libc::process_vm_writev };
    let mut done = 0;
    while done < length {
        let rest = |start: *mut u8| libc::iovec { iov_base: start.wrapping_add(done).cast(), iov_len: length - done };
        // SAFETY: the caller's promise.
        match unsafe { call(pid, &rest(local), 1, &rest(remote), 1, 0) } {
            ..=0 => return Err(io::Error::last_os_error()),
            moved => done += moved as usize,
        }
    }
    Ok(())
}

/// The kernel copies with `rep movsb` too. Where that would stall, it gets a buffer that is aligned like the peer's.
///
/// # Safety
/// As for [`OneCopy::copy`].
#[cold]
unsafe fn by_aligned_buffer(
    pid: i32,
    direction: Direction,
    local: *mut u8,
    remote: *mut u8,
    length: usize,
) -> io::Result<()> {
    // It stays in the second cache, and under the size for which `malloc` maps new pages.
    const PART: usize = 96 << 10;
    let mut buffer = Vec::<u8>::with_capacity(PART.min(length) + 64);
    let stage = buffer.as_mut_ptr().wrapping_add(remote.addr().wrapping_sub(buffer.as_ptr().addr()) % 64);
    for done in (0..length).step_by(PART) {
        let (local, remote, part) = (local.wrapping_add(done), remote.wrapping_add(done), PART.min(length - done));
        // SAFETY: the caller's promise, and the stage has room for a part.
        unsafe {
            if direction == Direction::Write {
                copy_data(local, stage, part);
            }
            by_kernel(pid, direction, stage, remote, part)?;
            if direction == Direction::Read {
                copy_data(stage, local, part);
            }
        }
    }
    Ok(())
}

/// Where Yama restricts tracing to ancestors, lets the launcher's other descendants copy from and to this process.
pub fn admit_descendants_of(launcher: usize) {
    // SAFETY: the call takes no pointer. Without Yama it fails, and is not needed.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, launcher as libc::c_ulong, 0, 0, 0) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_aligned_buffer_moves_just_its_bytes_either_way() {
        let mut source: Vec<u8> = (0..300_000).map(|place| (place % 251) as u8).collect();
        for (start, length) in [(0, 2049), (16, 96 << 10), (63, (96 << 10) + 1), (21, 250_000)] {
            for direction in [Direction::Read, Direction::Write] {
                let (mut target, mut expected) = (vec![0; source.len()], vec![0; source.len()]);
                expected[3..][..length].copy_from_slice(&source[start..][..length]);
                let (from, to) = (source[start..].as_mut_ptr(), target[3..].as_mut_ptr());
                let (local, remote) = if direction == Direction::Read { (to, from) } else { (from, to) };
                // SAFETY: both ranges lie in this process's vectors.
                unsafe { by_aligned_buffer(std::process::id() as i32, direction, local, remote, length) }.unwrap();
                assert!(target == expected, "{length} bytes from {start}");
            }
        }
    }
}
