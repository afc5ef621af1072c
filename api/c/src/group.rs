//! Groups, as programs hold them.

use crate::{Kind, Object, abi};

/// What an `MPI_Group` names.
pub struct Group {
    pub group: weft_core::Group,
}

impl Object for Group {
    const KIND: Kind = Kind::Group;

    fn predefined(handle: usize) -> Option<&'static Self> {
        static EMPTY: Group = Group { group: weft_core::Group::EMPTY };
        (handle == abi::GROUP_EMPTY.word()).then_some(&EMPTY)
    }
}
