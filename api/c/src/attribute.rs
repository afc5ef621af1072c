//! Attributes: values that programs cache on communicators, datatypes and windows, under keys with callbacks.
//!
//! Callbacks run with nothing locked, so they may call MPI, on the same object too. What Fortran stores is an integer,
//! of which C is given the address; what C stores is an address, which Fortran is given as an integer.

use std::sync::{
    Arc, Mutex, MutexGuard, OnceLock,
    atomic::{AtomicI32, AtomicIsize, Ordering::Relaxed},
};

use crate::{
    Address, Communicator, Error, Handle, Kind, Language, Object, Out, Result, Retained, Type, Window, abi, error,
    lock, rank,
};

// A handle goes to a callback as a whole register, of which a callback that takes an `int` reads the low half.
type CopyInC = unsafe extern "C-unwind" fn(usize, i32, usize, usize, *mut usize, *mut i32) -> i32;
type DeleteInC = unsafe extern "C-unwind" fn(usize, i32, usize, usize) -> i32;
// The deprecated forms take INTEGERs, which are the low halves of these on a little-endian machine.
type CopyInFortran =
    unsafe extern "C-unwind" fn(&mut i32, &mut i32, *mut isize, &mut isize, &mut isize, &mut i32, &mut i32);
type DeleteInFortran = unsafe extern "C-unwind" fn(&mut i32, &mut i32, &mut isize, *mut isize, &mut i32);

pub struct Keyval {
    /// The kind of object that it is for.
    kind: Kind,
    copy: Copying,
    delete: Deleting,
    extra_state: AtomicIsize,
}

enum Copying {
    Never,
    Same,
    InC(CopyInC),
    /// With whether its values are INTEGERs.
    InFortran(CopyInFortran, bool),
}

enum Deleting {
    Nothing,
    InC(DeleteInC),
    InFortran(DeleteInFortran),
}

impl Object for Keyval {
    const KIND: Kind = Kind::Keyval;
}

#[derive(Clone)]
enum Value {
    Address(usize),
    Integer(Arc<isize>),
}

impl Value {
    fn in_c(&self) -> usize {
        match self {
            Self::Address(address) => *address,
            Self::Integer(integer) => address(&**integer),
        }
    }

    fn in_fortran(&self) -> isize {
        match self {
            Self::Address(address) => *address as isize,
            Self::Integer(integer) => **integer,
        }
    }
}

#[derive(Clone)]
struct Attribute {
    key: Retained<Keyval>,
    value: Value,
}

impl Attribute {
    fn number(&self) -> i32 {
        self.key.handle().value() as i32
    }

    fn run_delete<T: Object>(&self, owner: Handle<T>) -> Result {
        let (mut number, extra, mut code) = (self.number(), &self.key.extra_state, 0);
        // SAFETY: the program gave this function for this key, whose kind is the owner's.
        unsafe {
            match self.key.delete {
                Deleting::Nothing => {}
                Deleting::InC(delete) => {
                    code = delete(owner.to_c(), number, self.value.in_c(), extra.load(Relaxed) as usize)
                }
                Deleting::InFortran(delete) => delete(
                    &mut owner.to_fortran(),
                    &mut number,
                    &mut self.value.in_fortran(),
                    extra.as_ptr(),
                    &mut code,
                ),
            }
        }
        Error::from_callback(code, "attribute's delete function")
    }

    fn run_copy<T: Object>(self, owner: Handle<T>) -> Result<Option<Self>> {
        let (mut number, extra, mut keep, mut code) = (self.number(), &self.key.extra_state, 0, 0);
        let value = match self.key.copy {
            Copying::Never => return Ok(None),
            Copying::Same => return Ok(Some(self)),
            Copying::InC(copy) => {
                let (old, mut new) = (self.value.in_c(), 0);
                // SAFETY: as in `run_delete`.
                code = unsafe { copy(owner.to_c(), number, extra.load(Relaxed) as usize, old, &mut new, &mut keep) };
                // The address of Fortran's integer would not outlive the original.
                if new == old { self.value.clone() } else { Value::Address(new) }
            }
            Copying::InFortran(copy, narrow) => {
                let (mut owner, mut old, mut new) = (owner.to_fortran(), self.value.in_fortran(), 0);
                // SAFETY: as in `run_delete`.
                unsafe { copy(&mut owner, &mut number, extra.as_ptr(), &mut old, &mut new, &mut keep, &mut code) };
                Value::Integer(Arc::new(if narrow { new as i32 as isize } else { new }))
            }
        };
        Error::from_callback(code, "attribute's copy function")?;
        Ok((keep != 0).then_some(Self { value, ..self }))
    }
}

/// One object's attributes, oldest first. An object that never had any is copied and freed without a lock.
#[derive(Default)]
pub struct Attributes(OnceLock<Mutex<Vec<Attribute>>>);

impl Attributes {
    fn list(&self) -> MutexGuard<'_, Vec<Attribute>> {
        lock(self.0.get_or_init(Mutex::default))
    }

    /// Gives a duplicate of `owner` the attributes that their keys say it gets. If a callback fails, the duplicate is
    /// left with none: the delete callbacks of those that it got run, on `holder`.
    pub(crate) fn copy_to<T: Object>(&self, owner: Handle<T>, duplicate: &Attributes, holder: Handle<T>) -> Result {
        let Some(originals) = self.0.get().map(|list| lock(list).clone()) else { return Ok(()) };
        let copied = originals
            .into_iter()
            .try_for_each(|original| original.run_copy(owner).map(|copy| duplicate.list().extend(copy)));
        // The copy function's error is the one to report.
        copied.inspect_err(|_| drop(duplicate.clear(holder)))
    }

    /// Deletes them all, newest first, before `owner` is freed. It stops at a callback that fails.
    pub(crate) fn clear<T: Object>(&self, owner: Handle<T>) -> Result {
        while let Some(number) = self.newest() {
            self.delete(owner, number)?;
        }
        Ok(())
    }

    fn newest(&self) -> Option<i32> {
        lock(self.0.get()?).last().map(Attribute::number)
    }

    fn find(&self, number: i32) -> Option<Attribute> {
        self.list().iter().find(|attribute| attribute.number() == number).cloned()
    }

    fn delete<T: Object>(&self, owner: Handle<T>, number: i32) -> Result {
        if let Some(attribute) = self.find(number) {
            attribute.run_delete(owner)?;
            self.list().retain(|attribute| attribute.number() != number);
        }
        Ok(())
    }
}

/// An attribute as C is given it, and as Fortran is.
type Views = (usize, isize);

fn views(field: &i32) -> Views {
    (address(field), *field as isize)
}

/// A kind of object that has attributes.
trait Owner: Object {
    fn attributes(&self) -> &Attributes;

    /// For a key that the standard defines on this kind: the attribute, if it is set.
    fn builtin(&self, _key: i32) -> Result<Option<Option<Views>>> {
        Ok(None)
    }
}

fn address<T>(field: &T) -> usize {
    std::ptr::from_ref(field).expose_provenance()
}

impl Owner for Type {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }
}

impl Owner for Window {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    fn builtin(&self, key: i32) -> Result<Option<Option<Views>>> {
        let values = [
            (abi::WIN_BASE, (self.facts.base, self.facts.base as isize)),
            (abi::WIN_SIZE, (address(&self.facts.size), self.facts.size)),
            (abi::WIN_DISP_UNIT, views(&self.facts.disp_unit)),
            (abi::WIN_CREATE_FLAVOR, views(&self.facts.flavor)),
            (abi::WIN_MODEL, views(&self.facts.model)),
        ];
        Ok(abi::choose(key, &values).map(Some))
    }
}

impl Owner for Communicator {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// The standard asks for these on `MPI_COMM_WORLD`; programs look for them on any communicator.
    fn builtin(&self, key: i32) -> Result<Option<Option<Views>>> {
        static LAST_USED_CODE: AtomicI32 = AtomicI32::new(0);
        if key == abi::LASTUSEDCODE {
            LAST_USED_CODE.store(error::code::last_class(), Relaxed);
            return Ok(Some(Some((address(&LAST_USED_CODE), LAST_USED_CODE.load(Relaxed) as isize))));
        }
        let facts = &rank::current()?.facts;
        let values = [
            (abi::TAG_UB, Some(&facts.tag_ub)),
            (abi::HOST, Some(&facts.host)),
            (abi::IO, Some(&facts.io)),
            (abi::WTIME_IS_GLOBAL, Some(&facts.wtime_is_global)),
            (abi::FT, Some(&facts.survives)),
            (abi::APPNUM, facts.appnum.as_ref()),
            (abi::UNIVERSE_SIZE, facts.universe_size.as_ref()),
        ];
        Ok(abi::choose(key, &values).map(|value| value.map(views)))
    }
}

/// A key that the program made for this kind of object.
fn key(number: i32, kind: Kind) -> Result<Handle<Keyval>> {
    let handle = Handle::<Keyval>::new(number as u32 as usize);
    match handle.get()?.kind {
        made_for if made_for == kind => Ok(handle),
        made_for => Err(error!(Keyval, "the attribute key is for a {}, not a {}", made_for.noun(), kind.noun())),
    }
}

fn create_key(kind: Kind, copy: Address, delete: Address, keyval: Out, extra_state: Address) -> Result {
    // SAFETY: these are the standard's types for both. `MPI_COMM_DUP_FN` may be a mere number, and is never called.
    let (function, delete) = unsafe { (copy.function(), delete.function()) };
    let copy = if copy.is(abi::COMM_DUP_FN) { Copying::Same } else { function.map_or(Copying::Never, Copying::InC) };
    hold_key(kind, copy, delete.map_or(Deleting::Nothing, Deleting::InC), keyval, extra_state)
}

fn create_fortran_key(kind: Kind, narrow: bool, [copy, delete, extra_state]: [Address; 3], keyval: Out) -> Result {
    // SAFETY: these are the standard's types for both.
    let (copy, delete) = unsafe { (copy.required_function()?, delete.required_function()?) };
    hold_key(kind, Copying::InFortran(copy, narrow), Deleting::InFortran(delete), keyval, extra_state)
}

fn hold_key(kind: Kind, copy: Copying, delete: Deleting, keyval: Out, extra_state: Address) -> Result {
    let extra_state = AtomicIsize::new(extra_state.word() as isize);
    Handle::create(Keyval { kind, copy, delete, extra_state }).map(|handle| keyval.set(handle.value()))
}

fn free_key(kind: Kind, keyval: Out) -> Result {
    key(keyval.get() as i32, kind)?.release()?;
    keyval.set(abi::KEYVAL_INVALID);
    Ok(())
}

fn find<T: Owner>(owner: &T, number: i32, flag: Out) -> Result<Option<Views>> {
    // MPICH's Fortran has its own keys for the predefined attributes, each one above C's.
    let in_fortran = if abi::is_mpich() { owner.builtin(number.wrapping_sub(1))? } else { None };
    let in_fortran = in_fortran.map(|views| views.map(|(_, integer)| (integer as usize, integer)));
    let found = match owner.builtin(number)?.or(in_fortran) {
        Some(builtin) => builtin,
        None => {
            key(number, T::KIND)?;
            owner.attributes().find(number).map(|Attribute { value, .. }| (value.in_c(), value.in_fortran()))
        }
    };
    flag.set(found.is_some());
    Ok(found)
}

fn get<T: Owner>(owner: &T, number: i32, language: Language, attribute_val: Address, flag: Out) -> Result {
    let view = |(in_c, in_fortran)| if language == Language::C { in_c } else { in_fortran as usize };
    find(owner, number, flag)?.map_or(Ok(()), |views| attribute_val.store(view(views)))
}

fn from_c(value: Address) -> Option<Value> {
    Some(Value::Address(value.word()))
}

fn from_fortran(value: Address) -> Option<Value> {
    Some(Value::Integer(Arc::new(value.word() as isize)))
}

/// Deletes the attribute if it is set, then sets it if there is a new value.
fn change<T: Owner>(owner: Handle<T>, number: i32, value: Option<Value>) -> Result {
    let object = owner.get()?;
    if object.builtin(number)?.is_some() {
        return Err(error!(Keyval, "a predefined attribute cannot be changed"));
    }
    let key = key(number, T::KIND)?.retain()?;
    object.attributes().delete(owner, number)?;
    object.attributes().list().extend(value.map(|value| Attribute { key, value }));
    Ok(())
}

pub fn MPI_Comm_create_keyval(copy: Address, delete: Address, keyval: Out, extra_state: Address) -> Result {
    create_key(Kind::Comm, copy, delete, keyval, extra_state)
}

pub fn MPI_Comm_free_keyval(keyval: Out) -> Result {
    free_key(Kind::Comm, keyval)
}

pub fn MPI_Comm_get_attr(comm: &Communicator, keyval: i32, attribute_val: Address, flag: Out) -> Result {
    get(comm, keyval, Language::C, attribute_val, flag)
}

pub fn MPI_Comm_set_attr(comm: Handle<Communicator>, keyval: i32, attribute_val: Address) -> Result {
    change(comm, keyval, from_c(attribute_val))
}

pub fn MPI_Comm_delete_attr(comm: Handle<Communicator>, keyval: i32) -> Result {
    change(comm, keyval, None)
}

pub fn MPI_Type_create_keyval(copy: Address, delete: Address, keyval: Out, extra_state: Address) -> Result {
    create_key(Kind::Type, copy, delete, keyval, extra_state)
}

pub fn MPI_Type_free_keyval(keyval: Out) -> Result {
    free_key(Kind::Type, keyval)
}

pub fn MPI_Type_get_attr(datatype: &Type, keyval: i32, attribute_val: Address, flag: Out) -> Result {
    get(datatype, keyval, Language::C, attribute_val, flag)
}

pub fn MPI_Type_set_attr(datatype: Handle<Type>, keyval: i32, attribute_val: Address) -> Result {
    change(datatype, keyval, from_c(attribute_val))
}

pub fn MPI_Type_delete_attr(datatype: Handle<Type>, keyval: i32) -> Result {
    change(datatype, keyval, None)
}

pub fn MPI_Win_create_keyval(copy: Address, delete: Address, keyval: Out, extra_state: Address) -> Result {
    create_key(Kind::Win, copy, delete, keyval, extra_state)
}

pub fn MPI_Win_free_keyval(keyval: Out) -> Result {
    free_key(Kind::Win, keyval)
}

pub fn MPI_Win_get_attr(win: &Window, keyval: i32, attribute_val: Address, flag: Out) -> Result {
    get(win, keyval, Language::C, attribute_val, flag)
}

pub fn MPI_Win_set_attr(win: Handle<Window>, keyval: i32, attribute_val: Address) -> Result {
    change(win, keyval, from_c(attribute_val))
}

pub fn MPI_Win_delete_attr(win: Handle<Window>, keyval: i32) -> Result {
    change(win, keyval, None)
}

// The names that MPI 2.0 deprecated.

pub fn MPI_Keyval_create(copy: Address, delete: Address, keyval: Out, extra_state: Address) -> Result {
    create_key(Kind::Comm, copy, delete, keyval, extra_state)
}

pub fn MPI_Keyval_free(keyval: Out) -> Result {
    free_key(Kind::Comm, keyval)
}

pub fn MPI_Attr_get(comm: &Communicator, keyval: i32, attribute_val: Address, flag: Out) -> Result {
    get(comm, keyval, Language::C, attribute_val, flag)
}

pub fn MPI_Attr_put(comm: Handle<Communicator>, keyval: i32, attribute_val: Address) -> Result {
    change(comm, keyval, from_c(attribute_val))
}

pub fn MPI_Attr_delete(comm: Handle<Communicator>, keyval: i32) -> Result {
    change(comm, keyval, None)
}

// What Fortran calls.

pub fn MPIX_Comm_create_keyval_fortran(copy: Address, delete: Address, keyval: Out, extra_state: Address) -> Result {
    create_fortran_key(Kind::Comm, false, [copy, delete, extra_state], keyval)
}

pub fn MPIX_Comm_get_attr_fortran(comm: &Communicator, keyval: i32, attribute_val: Address, flag: Out) -> Result {
    get(comm, keyval, Language::Fortran, attribute_val, flag)
}

pub fn MPIX_Comm_set_attr_fortran(comm: Handle<Communicator>, keyval: i32, attribute_val: Address) -> Result {
    change(comm, keyval, from_fortran(attribute_val))
}

pub fn MPIX_Type_create_keyval_fortran(copy: Address, delete: Address, keyval: Out, extra_state: Address) -> Result {
    create_fortran_key(Kind::Type, false, [copy, delete, extra_state], keyval)
}

pub fn MPIX_Type_get_attr_fortran(datatype: &Type, keyval: i32, attribute_val: Address, flag: Out) -> Result {
    get(datatype, keyval, Language::Fortran, attribute_val, flag)
}

pub fn MPIX_Type_set_attr_fortran(datatype: Handle<Type>, keyval: i32, attribute_val: Address) -> Result {
    change(datatype, keyval, from_fortran(attribute_val))
}

pub fn MPIX_Win_create_keyval_fortran(copy: Address, delete: Address, keyval: Out, extra_state: Address) -> Result {
    create_fortran_key(Kind::Win, false, [copy, delete, extra_state], keyval)
}

pub fn MPIX_Win_get_attr_fortran(win: &Window, keyval: i32, attribute_val: Address, flag: Out) -> Result {
    get(win, keyval, Language::Fortran, attribute_val, flag)
}

pub fn MPIX_Win_set_attr_fortran(win: Handle<Window>, keyval: i32, attribute_val: Address) -> Result {
    change(win, keyval, from_fortran(attribute_val))
}

pub fn MPIX_Keyval_create_fortran(copy: Address, delete: Address, keyval: Out, extra_state: Address) -> Result {
    create_fortran_key(Kind::Comm, true, [copy, delete, extra_state], keyval)
}

pub fn MPIX_Attr_get_fortran(comm: &Communicator, keyval: i32, attribute_val: Address, flag: Out) -> Result {
    find(comm, keyval, flag)?.map_or(Ok(()), |(_, integer)| attribute_val.store_as(integer as i32))
}

pub fn MPIX_Attr_put_fortran(comm: Handle<Communicator>, keyval: i32, attribute_val: Address) -> Result {
    change(comm, keyval, from_fortran(attribute_val))
}
