//! Error handlers: making them, and setting them on objects. One that is set stays alive after the program frees it.

use std::{
    ffi::c_void,
    sync::{Mutex, OnceLock},
};

use super::code;
use crate::{
    Address, Communicator, File, Handle, Kind, Language, Object, Place, Result, Retained, Scope, Session, Window, abi,
    error, lock, rank,
};

/// It may throw a C++ exception, which passes through the library to the program.
type Callback = unsafe extern "C-unwind" fn(object: *mut c_void, code: *mut i32, ...);

#[derive(Clone, Copy)]
pub enum Errhandler {
    /// `MPI_ERRORS_ARE_FATAL`, and `MPI_ERRORS_ABORT`: an abort always ends the whole job.
    Fatal,
    Return,
    Program(Kind, Language, Callback),
}

impl Object for Errhandler {
    const KIND: Kind = Kind::Errhandler;

    fn predefined(handle: usize) -> Option<&'static Self> {
        let handle = Handle::<Self>::new(handle);
        if handle == abi::ERRORS_ARE_FATAL || handle == abi::ERRORS_ABORT {
            Some(&Self::Fatal)
        } else {
            (handle == abi::ERRORS_RETURN).then_some(&Self::Return)
        }
    }
}

/// The error handler of one object. By default it has none set, and its errors are fatal.
#[derive(Default)]
pub struct Handler(OnceLock<Mutex<Retained<Errhandler>>>);

impl Clone for Handler {
    fn clone(&self) -> Self {
        Self(self.0.get().map_or_else(OnceLock::new, |set| Mutex::new(lock(set).clone()).into()))
    }
}

impl Handler {
    /// For a new object of this kind, which was given its handler.
    pub(crate) fn new(errhandler: Handle<Errhandler>, kind: Kind) -> Result<Self> {
        let handler = Self::default();
        handler.set(errhandler, kind)?;
        Ok(handler)
    }

    /// What a new file starts with: the handler of `MPI_FILE_NULL`.
    pub(crate) fn for_file() -> Result<Self> {
        Ok(rank::current()?.file_handler.clone())
    }

    pub(crate) fn set(&self, errhandler: Handle<Errhandler>, kind: Kind) -> Result {
        let errhandler = errhandler.retain()?;
        if let Errhandler::Program(made_for, ..) = *errhandler
            && made_for != kind
        {
            return Err(error!(Errhandler, "the error handler is for a {}, not a {}", made_for.noun(), kind.noun()));
        }
        *lock(self.0.get_or_init(|| Mutex::new(errhandler.clone()))) = errhandler.clone();
        Ok(())
    }

    fn share(&self, place: Place<Errhandler>) {
        place.set(self.0.get().map_or(abi::ERRORS_ARE_FATAL.into(), |set| lock(set).share()));
    }

    pub(super) fn current(&self) -> Option<Errhandler> {
        self.0.get().map(|set| **lock(set))
    }
}

pub(super) fn file_handler<'call>(file: Handle<File>) -> Result<&'call Handler> {
    Ok(if file.is_null() { &rank::current()?.file_handler } else { &file.get()?.handler })
}

fn create(kind: Kind, language: Language, function: Address, errhandler: Place<Errhandler>) -> Result {
    // SAFETY: this is the standard's type for it.
    errhandler.create(Errhandler::Program(kind, language, unsafe { function.required_function::<Callback>() }?))
}

fn call(scope: Scope, call: &str, code: i32) {
    let text = code::message(code).ok().filter(|text| !text.is_empty()).unwrap_or_else(|| format!("error {code}"));
    scope.invoke(code, &format!("{}{call}: {text}", rank::label()));
}

pub fn MPI_Errhandler_free(errhandler: Place<Errhandler>) -> Result {
    // What `MPI_Comm_get_errhandler` returns must be freed, and may be predefined.
    if !errhandler.handle().is_predefined() {
        errhandler.free()?;
    }
    errhandler.set_null();
    Ok(())
}

pub fn MPI_Comm_create_errhandler(function: Address, errhandler: Place<Errhandler>) -> Result {
    create(Kind::Comm, Language::C, function, errhandler)
}

pub fn MPIX_Comm_create_errhandler_fortran(function: Address, errhandler: Place<Errhandler>) -> Result {
    create(Kind::Comm, Language::Fortran, function, errhandler)
}

pub fn MPI_Comm_set_errhandler(comm: Handle<Communicator>, errhandler: Handle<Errhandler>) -> Result {
    crate::communicator::duplicate::set_errhandler(comm, errhandler)
}

pub fn MPI_Comm_get_errhandler(comm: &Communicator, errhandler: Place<Errhandler>) -> Result {
    comm.handler.share(errhandler);
    Ok(())
}

pub fn MPI_Comm_call_errhandler(comm: Handle<Communicator>, errorcode: i32) -> Result {
    comm.get()?;
    call(Scope::Comm(comm), "MPI_Comm_call_errhandler", errorcode);
    Ok(())
}

pub fn MPI_Win_create_errhandler(function: Address, errhandler: Place<Errhandler>) -> Result {
    create(Kind::Win, Language::C, function, errhandler)
}

pub fn MPIX_Win_create_errhandler_fortran(function: Address, errhandler: Place<Errhandler>) -> Result {
    create(Kind::Win, Language::Fortran, function, errhandler)
}

pub fn MPI_Win_set_errhandler(win: &Window, errhandler: Handle<Errhandler>) -> Result {
    win.handler.set(errhandler, Kind::Win)
}

pub fn MPI_Win_get_errhandler(win: &Window, errhandler: Place<Errhandler>) -> Result {
    win.handler.share(errhandler);
    Ok(())
}

pub fn MPI_Win_call_errhandler(win: Handle<Window>, errorcode: i32) -> Result {
    win.get()?;
    call(Scope::Win(win), "MPI_Win_call_errhandler", errorcode);
    Ok(())
}

pub fn MPI_File_create_errhandler(function: Address, errhandler: Place<Errhandler>) -> Result {
    create(Kind::File, Language::C, function, errhandler)
}

pub fn MPIX_File_create_errhandler_fortran(function: Address, errhandler: Place<Errhandler>) -> Result {
    create(Kind::File, Language::Fortran, function, errhandler)
}

pub fn MPI_File_set_errhandler(file: Handle<File>, errhandler: Handle<Errhandler>) -> Result {
    file_handler(file)?.set(errhandler, Kind::File)
}

pub fn MPI_File_get_errhandler(file: Handle<File>, errhandler: Place<Errhandler>) -> Result {
    file_handler(file)?.share(errhandler);
    Ok(())
}

pub fn MPI_File_call_errhandler(file: Handle<File>, errorcode: i32) -> Result {
    file_handler(file)?;
    call(Scope::File(file), "MPI_File_call_errhandler", errorcode);
    Ok(())
}

pub fn MPI_Session_create_errhandler(function: Address, errhandler: Place<Errhandler>) -> Result {
    create(Kind::Session, Language::C, function, errhandler)
}

pub fn MPIX_Session_create_errhandler_fortran(function: Address, errhandler: Place<Errhandler>) -> Result {
    create(Kind::Session, Language::Fortran, function, errhandler)
}

pub fn MPI_Session_set_errhandler(session: &Session, errhandler: Handle<Errhandler>) -> Result {
    session.handler.set(errhandler, Kind::Session)
}

pub fn MPI_Session_get_errhandler(session: &Session, errhandler: Place<Errhandler>) -> Result {
    session.handler.share(errhandler);
    Ok(())
}

pub fn MPI_Session_call_errhandler(session: Handle<Session>, errorcode: i32) -> Result {
    session.get()?;
    call(Scope::Session(session), "MPI_Session_call_errhandler", errorcode);
    Ok(())
}

// The names that MPI 3.0 removed.

pub fn MPI_Errhandler_create(function: Address, errhandler: Place<Errhandler>) -> Result {
    MPI_Comm_create_errhandler(function, errhandler)
}

pub fn MPI_Errhandler_set(comm: Handle<Communicator>, errhandler: Handle<Errhandler>) -> Result {
    MPI_Comm_set_errhandler(comm, errhandler)
}

pub fn MPI_Errhandler_get(comm: &Communicator, errhandler: Place<Errhandler>) -> Result {
    MPI_Comm_get_errhandler(comm, errhandler)
}
