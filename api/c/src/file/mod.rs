//! Files, as programs hold them.

use crate::{Handler, Kind, Object};

/// What an `MPI_File` names.
pub struct File {
    pub handler: Handler,
}

impl Object for File {
    const KIND: Kind = Kind::File;
}
