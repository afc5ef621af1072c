//! Published names. Each is a file in a folder of the user's, and counts only while its publisher holds a lock on it, so
//! a job that is killed publishes nothing. Machines that share the folder share the names.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use weft_backend::settings::NAME_FOLDER;

use crate::process::lock;
use crate::{Process, Result, error};

/// A file's name holds the service's in hexadecimal, and has at most 255 bytes.
const LONGEST: usize = 127;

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
        let held = |file: &File| flock(file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK);
        let text = File::open(self.file_of(service)?).ok().filter(held).and_then(|file| io::read_to_string(file).ok());
        // The line's end shows that the publisher has finished writing.
        let port = text.as_deref().and_then(|text| text.strip_suffix('\n'));
        port.map(Into::into).ok_or_else(|| error!(Name, "no running job has published the name {service:?}"))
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
        flock(&file, FlockOperation::NonBlockingLockExclusive)?;
        // The last publisher may have removed the file between its opening and the lock.
        if file.metadata()?.nlink() > 0 {
            file.set_len(0)?;
            file.write_all(format!("{port}\n").as_bytes())?;
            file.sync_data()?;
            return Ok(Publication { path, _locked: file });
        }
    }
}

impl Drop for Publication {
    fn drop(&mut self) {
        // A file that stays behind is unlocked, and so publishes nothing.
        let _ = fs::remove_file(&self.path);
    }
}
