//! Reduction operations: the predefined ones, and the program's functions, which get handles and counts as their language has them.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use weft_core::datatype::Datatype;
use weft_core::reduction::{Builtin, Op};

use crate::{Address, Handle, Kind, Language, Object, Out, Place, Result, Type, abi, error, handle::Predefined};

/// What an `MPI_Op` names.
pub struct Operation {
    pub op: Op,
    /// A fifth argument for the program's function. Open MPI's C++ bindings pass their own function in it.
    extra: Arc<AtomicUsize>,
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
            PREDEFINED.define(*handle, Operation { op: Op::builtin(*builtin), extra: Arc::default() });
        }
    }
}

/// The count is an `int` or an `MPI_Count`.
type UserFunction =
    unsafe extern "C-unwind" fn(input: *const u8, inout: *mut u8, count: *mut c_void, datatype: *mut c_void, usize);

fn create(function: Address, language: Language, commute: bool, large: bool, op: Place<Operation>) -> Result {
    // SAFETY: this is the standard's type for it.
    let function = unsafe { function.required_function::<UserFunction>() }?;
    let extra = Arc::<AtomicUsize>::default();
    let fifth = extra.clone();
    let call = move |input, inout, count: usize, datatype: &Datatype| {
        let (mut wide, mut narrow) = (count as i64, count as i32);
        let count = if large { (&raw mut wide).cast() } else { (&raw mut narrow).cast() };
        // SAFETY: the core passes `count` elements of the datatype on both sides, as the function expects.
        Handle::<Type>::new(datatype.handle() as usize)
            .with_address(language, |handle| unsafe { function(input, inout, count, handle, fifth.load(Relaxed)) });
    };
    op.create(Operation { op: Op::user(Box::new(call), commute), extra })
}

/// Sets the fifth argument of an operation's function.
pub fn set_extra(op: usize, extra: usize) {
    Handle::<Operation>::from_c(op).made().inspect(|op| op.extra.store(extra, Relaxed));
}

pub fn MPI_Op_create(function: Address, commute: bool, op: Place<Operation>) -> Result {
    create(function, Language::C, commute, false, op)
}

pub fn MPI_Op_create_c(function: Address, commute: bool, op: Place<Operation>) -> Result {
    create(function, Language::C, commute, true, op)
}

pub fn MPIX_Op_create_fortran(function: Address, commute: bool, op: Place<Operation>) -> Result {
    create(function, Language::Fortran, commute, false, op)
}

pub fn MPIX_Op_create_fortran_c(function: Address, commute: bool, op: Place<Operation>) -> Result {
    create(function, Language::Fortran, commute, true, op)
}

pub fn MPI_Op_free(op: Place<Operation>) -> Result {
    op.free().map(drop)
}

pub fn MPI_Op_commutative(op: &Operation, commute: Out) -> Result {
    commute.set(op.op.is_commutative());
    Ok(())
}

pub fn MPI_Reduce_local(input: Address, inout: Address, count: usize, datatype: &Type, op: &Operation) -> Result {
    let (earlier, later) = (input.buffer(count, datatype)?, inout.buffer(count, datatype)?);
    if input.pointer() == inout.pointer() && !later.is_empty() {
        return Err(error!(Buffer, "`inbuf` and `inoutbuf` are the same buffer"));
    }
    op.op.bind(&datatype.datatype)?.fold(&earlier, &later);
    Ok(())
}
