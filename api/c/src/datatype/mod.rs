//! Datatypes: the core's, with a name, attributes, and whether the program has committed it. Each knows its handle, for
//! the program's callbacks.

pub mod constructor;
pub mod contents;
pub mod extent;
pub mod kind;
pub mod pack;

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use weft_core::datatype::{Basic, Datatype, Distribution, Recipe};

use crate::{
    Attributes, Error, Handle, Kind, Name, Object, Result, abi, error,
    handle::{Bytes, Predefined},
};

/// What an `MPI_Datatype` names.
pub struct Type {
    pub datatype: Datatype,
    pub name: Name,
    pub attributes: Attributes,
    pub is_committed: AtomicBool,
    plain_size: AtomicU8,
}

const DISTRIBUTIONS: [(abi::Constant, Distribution); 3] = [
    (abi::DISTRIBUTE_NONE, Distribution::None),
    (abi::DISTRIBUTE_BLOCK, Distribution::Block),
    (abi::DISTRIBUTE_CYCLIC, Distribution::Cyclic),
];

static PREDEFINED: Predefined<Type> = Predefined::new();
/// The `plain_size` of each predefined type that has one.
pub(crate) static PLAIN_SIZES: Bytes = Bytes::new();

impl Object for Type {
    const KIND: Kind = Kind::Type;

    #[inline(always)]
    fn predefined(handle: usize) -> Option<&'static Self> {
        PREDEFINED.find(handle)
    }
}

impl Type {
    fn new(datatype: Datatype, committed: bool) -> Self {
        Self {
            datatype,
            plain_size: 0.into(),
            name: Name::default(),
            attributes: Attributes::default(),
            is_committed: committed.into(),
        }
    }

    /// The size of a predefined type that is only a block of bytes, while all buffers are the host's; otherwise 0.
    #[inline(always)]
    pub fn plain_size(&self) -> usize {
        self.plain_size.load(Relaxed).into()
    }

    /// The datatype, for use in communication.
    #[inline(always)]
    pub fn committed(&self) -> Result<&Datatype> {
        if self.is_committed.load(Relaxed) { Ok(&self.datatype) } else { Err(self.not_committed()) }
    }

    #[cold]
    #[inline(never)]
    fn not_committed(&self) -> Error {
        error!(Type, "{} is used before MPI_Type_commit", self.datatype)
    }
}

impl Handle<Type> {
    /// `MPI_BYTE` in place of the null handle, for a buffer that is `empty`.
    #[inline(always)]
    pub fn or_byte_if(self, empty: bool) -> Self {
        if self.is_null() && empty { abi::BYTE.into() } else { self }
    }
}

/// The handle of a predefined type.
pub(crate) fn handle_of(basic: Basic) -> Handle<Type> {
    abi::DATATYPES.iter().find(|(name, _)| *name == basic.name()).map_or(Handle::null(), |(_, handle)| (*handle).into())
}

pub(crate) fn define_predefined() {
    let basics = Basic::ALL.iter().map(|basic| (basic.name(), Datatype::basic(*basic).clone()));
    let two = |basic| Datatype::contiguous(2, Datatype::basic(basic)).expect("two elements fit");
    let others = [
        ("MPI_LB", Datatype::LOWER_MARKER),
        ("MPI_UB", Datatype::UPPER_MARKER),
        ("MPIX_C_FLOAT16", Datatype::basic(Basic::Real2).clone()),
        ("MPIX_C_SHORT_FLOAT_COMPLEX", Datatype::basic(Basic::Complex4).clone()),
        ("MPIX_CXX_SHORT_FLOAT_COMPLEX", Datatype::basic(Basic::Complex4).clone()),
        ("MPI_2COMPLEX", two(Basic::Complex)),
        ("MPI_2DOUBLE_COMPLEX", two(Basic::DoubleComplex)),
    ];
    for (name, mut datatype) in basics.chain(others) {
        if let Some((_, handle)) = abi::DATATYPES.iter().find(|(known, handle)| *known == name && handle.exists()) {
            datatype.set_handle(handle.word() as u64);
            let plain = datatype.is_contiguous() && datatype.true_lower_bound() == 0;
            let plain_size = u8::try_from(datatype.size()).ok().filter(|_| plain).unwrap_or(0);
            if plain_size != 0 {
                PLAIN_SIZES.define(*handle, plain_size);
            }
            let defined = Type { name: Name::new(name), plain_size: plain_size.into(), ..Type::new(datatype, true) };
            PREDEFINED.define(*handle, defined);
        }
    }
}

/// Sends every buffer the way that asks whether it is a device's.
pub(crate) fn withdraw_plain_sizes() {
    for (_, handle) in abi::DATATYPES.iter().filter(|(_, handle)| handle.exists()) {
        PLAIN_SIZES.remove(*handle);
        PREDEFINED.find(handle.word()).inspect(|defined| defined.plain_size.store(0, Relaxed));
    }
}

/// Gives a derived type a handle, which the type itself remembers for the program's callbacks.
fn register(datatype: Datatype, committed: bool) -> Result<Handle<Type>> {
    Handle::create_with(|handle| {
        let mut datatype = datatype;
        datatype.set_handle(handle.value() as u64);
        Type::new(datatype, committed)
    })
}

/// Fortran's kinds are predefined too, though they have no names.
fn is_predefined(datatype: &Datatype) -> bool {
    matches!(
        datatype.recipe(),
        None | Some(Recipe::F90Integer { .. } | Recipe::F90Real { .. } | Recipe::F90Complex { .. })
    )
}

/// A handle to return to the program: the type's own if it is predefined, else a new one that the program must free.
pub(crate) fn share(datatype: &Datatype) -> Result<Handle<Type>> {
    if is_predefined(datatype) { Ok(Handle::new(datatype.handle() as usize)) } else { register(datatype.clone(), true) }
}
