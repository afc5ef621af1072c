//! Where the program made a call: as stacks while the rank runs, and as functions and lines at the end.

use std::ffi::OsStr;
use std::io::{self, Cursor};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use hashbrown::HashMap;
use weft_backend::registry::installed_program;

use crate::launch::stack::{self, CALL_SITES_FLAG};
use crate::launch::wire::send_line;

/// Addresses of this process, innermost first, and zeroes after the last. There is room to get past Weft's own frames
/// where it is linked into the program.
pub type Site = [usize; 12];

/// Remembers which addresses are in Weft's shared libraries.
#[derive(Default)]
pub struct Finder(HashMap<usize, bool>);

impl Finder {
    /// The frame that called into Weft's library, or without such a library the innermost frames.
    #[inline(always)]
    pub fn current_site(&mut self) -> Site {
        let (mut site, mut taken, mut in_library) = (Site::default(), 0, false);
        stack::walk(|address, _| {
            let is_wefts =
                || stack::locate(address).is_some_and(|(file, _)| stack::is_wefts(OsStr::from_bytes(file).as_ref()));
            if *self.0.entry(address).or_insert_with(is_wefts) {
                in_library = true;
                return true;
            }
            site[taken] = address;
            taken += 1;
            !in_library && taken < site.len()
        });
        site
    }
}

pub fn to_text(site: &Site) -> Vec<u8> {
    let mut buffer = vec![0; 8 << 10];
    let mut text = Cursor::new(&mut buffer[..]);
    stack::write(site.iter().copied().take_while(|address| *address != 0), &mut text);
    let length = text.position() as usize;
    buffer.truncate(length);
    buffer
}

/// Has `mpiexec` read the program's debugging information, which the library leaves to it. Names none if it is absent.
pub fn name_sites(stacks: &[&str]) -> Vec<String> {
    let ask = || -> io::Result<String> {
        let (socket, far) = UnixStream::pair()?;
        let mut command = Command::new(installed_program("mpiexec").ok_or(io::ErrorKind::NotFound)?);
        command.arg(CALL_SITES_FLAG).env_clear().stdin(OwnedFd::from(far)).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        drop(command);
        // It reads all its input before it answers.
        let _ = (send_line(&socket, &stacks.join("\n")), socket.shutdown(Shutdown::Write));
        let answer = child.stdout.take().map_or_else(|| Ok(String::new()), io::read_to_string);
        let _ = child.wait();
        answer
    };
    ask().unwrap_or_default().lines().map(String::from).collect()
}
