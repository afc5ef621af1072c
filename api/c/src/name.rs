//! The names that programs give to communicators, datatypes and windows.

use std::{ffi::CStr, sync::Mutex};

use crate::{Communicator, Out, Result, Text, Type, Window, abi, lock};

#[derive(Default)]
pub struct Name(Mutex<Vec<u8>>);

impl Name {
    pub(crate) fn new(name: &str) -> Self {
        Self(Mutex::new(name.into()))
    }

    fn set(&self, name: &CStr) -> Result {
        // Trailing blanks do not count, as in Fortran.
        *lock(&self.0) = name.to_bytes().trim_ascii_end().into();
        Ok(())
    }
}

/// A null handle has the name of its constant.
fn get(name: Option<&Name>, null: &str, text: Text, resultlen: Out) -> Result {
    let name = name.map_or_else(|| null.into(), |name| lock(&name.0).clone());
    resultlen.set(text.write(&name, abi::MAX_OBJECT_NAME.word())?);
    Ok(())
}

pub fn MPI_Comm_set_name(comm: &Communicator, name: &CStr) -> Result {
    comm.name.set(name)
}

pub fn MPI_Comm_get_name(comm: Option<&Communicator>, name: Text, resultlen: Out) -> Result {
    get(comm.map(|comm| &comm.name), "MPI_COMM_NULL", name, resultlen)
}

pub fn MPI_Type_set_name(datatype: &Type, name: &CStr) -> Result {
    datatype.name.set(name)
}

pub fn MPI_Type_get_name(datatype: Option<&Type>, name: Text, resultlen: Out) -> Result {
    get(datatype.map(|datatype| &datatype.name), "MPI_DATATYPE_NULL", name, resultlen)
}

pub fn MPI_Win_set_name(win: &Window, name: &CStr) -> Result {
    win.name.set(name)
}

pub fn MPI_Win_get_name(win: Option<&Window>, name: Text, resultlen: Out) -> Result {
    get(win.map(|win| &win.name), "MPI_WIN_NULL", name, resultlen)
}
