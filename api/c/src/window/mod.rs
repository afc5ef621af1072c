//! Windows, as programs hold them.

use crate::{Attributes, Handler, Kind, Name, Object};

/// What an `MPI_Win` names.
pub struct Window {
    pub name: Name,
    pub handler: Handler,
    pub attributes: Attributes,
    pub facts: Facts,
}

/// The values of a window's predefined attributes. Programs are given the addresses of these fields.
pub struct Facts {
    pub base: usize,
    pub size: isize,
    pub disp_unit: i32,
    pub flavor: i32,
    pub model: i32,
}

impl Object for Window {
    const KIND: Kind = Kind::Win;
}
