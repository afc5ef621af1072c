//! Files: opening and closing them, their sizes and their hints. A file's errors return by default, as the standard says.

pub mod access;
pub mod representation;
pub mod view;

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

use weft_core::Comm;
use weft_core::datatype::{Basic, Datatype};
use weft_core::file::{self, Mode};

use crate::abi::{self, Constant};
use crate::{Communicator, Group, Handler, Info, Kind, Object, Out, Place, Result, datatype};

/// What an `MPI_File` names.
pub struct File {
    file: file::File,
    pub handler: Handler,
    amode: i32,
    /// The view's etype and filetype, as the program gave them.
    types: Mutex<[Datatype; 2]>,
}

impl Object for File {
    const KIND: Kind = Kind::File;
}

impl File {
    /// The file's own communicator, on which its requests run.
    pub(crate) fn comm(&self) -> &Comm {
        self.file.comm()
    }
}

fn path(name: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(name.to_bytes()))
}

fn lookup(info: Option<&Info>) -> impl Fn(&str) -> Option<String> {
    move |key| info?.get(key)
}

/// A mode that is not valid comes out as neither reading nor writing, so that the core refuses it on every rank.
fn mode(amode: i32) -> Mode {
    let has = |flag: Constant| amode & flag.get() != 0;
    let accesses = [abi::MODE_RDONLY, abi::MODE_WRONLY, abi::MODE_RDWR];
    let is_valid = accesses.into_iter().filter(|access| has(*access)).count() == 1;
    Mode {
        read: is_valid && !has(abi::MODE_WRONLY),
        write: is_valid && !has(abi::MODE_RDONLY),
        create: has(abi::MODE_CREATE),
        exclusive: has(abi::MODE_EXCL),
        delete_on_close: has(abi::MODE_DELETE_ON_CLOSE),
        sequential: has(abi::MODE_SEQUENTIAL),
        append: has(abi::MODE_APPEND),
    }
}

pub fn MPI_File_open(comm: &Communicator, name: &CStr, amode: i32, info: Option<&Info>, fh: Place<File>) -> Result {
    fh.set_null();
    let file = file::File::open(&comm.comm, path(name), mode(amode), &lookup(info))?;
    let byte = &datatype::handle_of(Basic::Byte).get()?.datatype;
    fh.create(File { file, handler: Handler::for_file()?, amode, types: Mutex::new([byte.clone(), byte.clone()]) })
}

pub fn MPI_File_close(fh: Place<File>) -> Result {
    // After a failure that is no death the handle stays, for its error handler; closing it again may succeed.
    match fh.handle().get()?.file.close() {
        Err(error) if !error.class().is_fault() => Err(error.into()),
        closed => fh.free().and(closed.map_err(Into::into)),
    }
}

pub fn MPI_File_delete(name: &CStr, _: Option<&Info>) -> Result {
    Ok(file::delete(path(name))?)
}

pub fn MPI_File_set_size(fh: &File, size: usize) -> Result {
    Ok(fh.file.set_size(size as u64)?)
}

pub fn MPI_File_preallocate(fh: &File, size: usize) -> Result {
    Ok(fh.file.preallocate(size as u64)?)
}

pub fn MPI_File_get_size(fh: &File, size: Out) -> Result {
    size.set(fh.file.size()?);
    Ok(())
}

pub fn MPI_File_get_group(fh: &File, group: Place<Group>) -> Result {
    group.hold(fh.comm().group().clone())
}

pub fn MPI_File_get_amode(fh: &File, amode: Out) -> Result {
    amode.set(fh.amode);
    Ok(())
}

pub fn MPI_File_set_info(fh: &File, info: Option<&Info>) -> Result {
    Ok(fh.file.set_hints(&lookup(info))?)
}

pub fn MPI_File_get_info(fh: &File, info_used: Place<Info>) -> Result {
    let fitting = fh.file.hints().into_iter().filter(|(_, value)| value.len() <= abi::MAX_INFO_VAL.word());
    info_used.create(Info::used(fitting))
}

pub fn MPI_File_set_atomicity(fh: &File, flag: bool) -> Result {
    Ok(fh.file.set_atomic(flag)?)
}

pub fn MPI_File_get_atomicity(fh: &File, flag: Out) -> Result {
    flag.set(fh.file.is_atomic());
    Ok(())
}

pub fn MPI_File_sync(fh: &File) -> Result {
    Ok(fh.file.sync()?)
}
