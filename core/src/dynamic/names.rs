//! Published names. Each is a file in a folder of the user's, and counts only while its publisher holds a lock on it, so
//! a job that is killed publishes nothing. Machines that share the folder share the names.
//!
//! The lock covers the first byte to claim the name, and the second too once the port is written. A look-up takes no lock,
//! so it can neither turn a publisher away nor read the port of an earlier one.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use weft_backend::settings::NAME_FOLDER;

use crate::sync::lock;
use crate::{Process, Result, error};

/// A file's name holds the service's in hexadecimal, and has at most 255 bytes.
const LONGEST: usize = 127;
/// The bytes that a publisher locks.
const CLAIMED: libc::off_t = 0;
const WRITTEN: libc::off_t = 1;

/// Withdrawn when it is dropped.
pub struct Publication {
    path: PathBuf,
    _locked: File,
}

impl Process {
    pub fn publish_name(&self, service: &str, port: &str) -> Result<()> {
        let path = self.file_of(service)?;
        let publication = publish(path.clone(), port).map_err(|cause| match cause.kind() {
            ErrorKind::WouldBlock => error!(Service, "the name {service:?} is published already"),
            _ => error!(Service, "cannot publish {service:?} in {}: {cause}; see {}", path.display(), NAME_FOLDER.name),
        })?;
        lock(&self.relations().names).insert(service.into(), publication);
        Ok(())
    }

    pub fn unpublish_name(&self, service: &str) -> Result<()> {
        let withdrawn = lock(&self.relations().names).remove(service);
        withdrawn.map(drop).ok_or_else(|| error!(Service, "this rank has not published the name {service:?}"))
    }

    pub fn look_up_name(&self, service: &str) -> Result<String> {
        look_up(&self.file_of(service)?)
            .ok_or_else(|| error!(Name, "no running job has published the name {service:?}"))
    }

    fn file_of(&self, service: &str) -> Result<PathBuf> {
        if service.is_empty() || service.len() > LONGEST {
            return Err(error!(Arg, "a service's name has 1 to {LONGEST} bytes, and this one has {}", service.len()));
        }
        let default = || Some(std::env::home_dir()?.join(".cache/weft/names"));
        let folder = self.settings().text(&NAME_FOLDER).map(PathBuf::from).or_else(default);
        let folder = folder.ok_or_else(|| error!(Service, "there is no home folder; set {}", NAME_FOLDER.name))?;
        Ok(folder.join(hex::encode(service)))
    }
}

fn publish(path: PathBuf, port: &str) -> io::Result<Publication> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
    loop {
        let mut file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&path)?;
        control(&file, libc::F_OFD_SETLK, CLAIMED)?;
        // The last publisher may have removed the file between its opening and the lock.
        if file.metadata()?.nlink() > 0 {
            file.set_len(0)?;
            file.write_all(port.as_bytes())?;
            file.sync_data()?;
            control(&file, libc::F_OFD_SETLK, WRITTEN)?;
            return Ok(Publication { path, _locked: file });
        }
    }
}

fn look_up(path: &Path) -> Option<String> {
    let file = File::open(path).ok()?;
    let holder = control(&file, libc::F_OFD_GETLK, WRITTEN).ok()?;
    (holder.l_type != libc::F_UNLCK as i16).then(|| io::read_to_string(file).ok())?
}

/// Takes, or asks about, a lock on one byte. It belongs to the open file, so ranks that are threads exclude each other.
fn control(file: &File, command: i32, byte: libc::off_t) -> io::Result<libc::flock> {
    let (l_type, l_whence) = (libc::F_WRLCK as i16, libc::SEEK_SET as i16);
    let mut lock = libc::flock { l_type, l_whence, l_start: byte, l_len: 1, l_pid: 0 };
    // SAFETY: the descriptor is open, and these commands take a `flock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(lock)
}

impl Drop for Publication {
    fn drop(&mut self) {
        // A file that stays behind is unlocked, and so publishes nothing.
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_polls_for_a_name_neither_blocks_its_publisher_nor_sees_a_dead_one() {
        let folder = tempfile::tempdir().unwrap();
        for round in 0..100 {
            let path = folder.path().join(round.to_string());
            fs::write(&path, "of a killed job").unwrap();
            let deadline = std::time::Instant::now() + std::time::Duration::from_secs(20);
            std::thread::scope(|scope| {
                let polls = || std::iter::repeat_with(|| look_up(&path)).take_while(|_| deadline.elapsed().is_zero());
                let client = scope.spawn(move || polls().flatten().next());
                let _publication = publish(path.clone(), "alive").unwrap();
                assert_eq!(
                    publish(path.clone(), "second").err().map(|error| error.kind()),
                    Some(ErrorKind::WouldBlock)
                );
                assert_eq!(client.join().unwrap().as_deref(), Some("alive"));
            });
        }
    }
}
