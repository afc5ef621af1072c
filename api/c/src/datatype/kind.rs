//! Finding a predefined datatype by what it holds: Fortran's kinds, sizes, and value-index pairs.

use std::collections::BTreeMap;
use std::sync::Mutex;

use weft_core::datatype::{Basic, Datatype, Recipe, TypeClass};

use super::{Type, handle_of, register};
use crate::{Handle, Place, Result, abi, error, lock};

/// The same arguments always give the same handle, which is never freed.
fn kind(key: [i32; 3], recipe: Recipe, newtype: Place<Type>) -> Result {
    static KINDS: Mutex<BTreeMap<[i32; 3], Handle<Type>>> = Mutex::new(BTreeMap::new());
    let mut kinds = lock(&KINDS);
    let handle = match kinds.get(&key) {
        Some(known) => *known,
        None => register(Datatype::new(recipe)?, true)?,
    };
    kinds.insert(key, handle);
    newtype.set(handle);
    Ok(())
}

fn given(value: i32) -> Option<i32> {
    (value != abi::UNDEFINED).then_some(value)
}

pub fn MPI_Type_create_f90_integer(r: i32, newtype: Place<Type>) -> Result {
    kind([0, 0, r], Recipe::F90Integer { range: r }, newtype)
}

pub fn MPI_Type_create_f90_real(p: i32, r: i32, newtype: Place<Type>) -> Result {
    kind([1, p, r], Recipe::F90Real { precision: given(p), range: given(r) }, newtype)
}

pub fn MPI_Type_create_f90_complex(p: i32, r: i32, newtype: Place<Type>) -> Result {
    kind([2, p, r], Recipe::F90Complex { precision: given(p), range: given(r) }, newtype)
}

pub fn MPI_Type_match_size(typeclass: i32, size: usize, datatype: Place<Type>) -> Result {
    let classes = [
        (abi::TYPECLASS_INTEGER, TypeClass::Integer),
        (abi::TYPECLASS_REAL, TypeClass::Real),
        (abi::TYPECLASS_COMPLEX, TypeClass::Complex),
        (abi::TYPECLASS_LOGICAL, TypeClass::Logical),
    ];
    let class = abi::choose(typeclass, &classes).ok_or_else(|| error!(Arg, "{typeclass} is not a type class"))?;
    datatype.set(handle_of(class.with_size(size)?));
    Ok(())
}

pub fn MPI_Type_get_value_index(value: &Type, index: &Type, pair: Place<Type>) -> Result {
    let halves = value.datatype.as_basic().zip(index.datatype.as_basic());
    pair.set(halves.and_then(|(value, index)| Basic::value_index(value, index)).map_or(Handle::null(), handle_of));
    Ok(())
}
