//! Reduction operations, as programs hold them.

use weft_core::reduction::{Builtin, Op};

use crate::{Kind, Object, abi, handle::Predefined};

/// What an `MPI_Op` names.
pub struct Operation {
    pub op: Op,
}

static PREDEFINED: Predefined<Operation> = Predefined::new();

impl Object for Operation {
    const KIND: Kind = Kind::Op;

    #[inline(always)]
    fn predefined(handle: usize) -> Option<&'static Self> {
        PREDEFINED.find(handle)
    }
}

pub(crate) fn define_predefined() {
    for (name, handle) in abi::OPS {
        if let Some(builtin) = Builtin::ALL.iter().find(|builtin| builtin.name() == *name) {
            PREDEFINED.define(*handle, Operation { op: Op::builtin(*builtin) });
        }
    }
}
