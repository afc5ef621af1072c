//! Attributes: values that programs cache on communicators, datatypes and windows, under keys with callbacks.
//!
//! Callbacks run with nothing locked, so they may call MPI, on the same object too.

use std::sync::{
    Mutex, MutexGuard, OnceLock,
    atomic::{AtomicI32, Ordering::Relaxed},
};

use crate::{
    Address, Communicator, Error, Handle, Kind, Object, Out, Result, Retained, Type, Window, abi, error, lock, rank,
};

// A handle goes to a callback as a whole register, of which a callback that takes an `int` reads the low half.
type CopyFunction = unsafe extern "C" fn(usize, i32, usize, usize, *mut usize, *mut i32) -> i32;
type DeleteFunction = unsafe extern "C" fn(usize, i32, usize, usize) -> i32;

pub struct Keyval {
    /// The kind of object that it is for.
    kind: Kind,
    copy: Copying,
    delete: Option<DeleteFunction>,
    extra_state: usize,
}

enum Copying {
    Never,
    Same,
    By(CopyFunction),
}

impl Object for Keyval {
    const KIND: Kind = Kind::Keyval;
}

#[derive(Clone)]
struct Attribute {
    key: Retained<Keyval>,
    value: usize,
}

impl Attribute {
    fn number(&self) -> i32 {
        self.key.handle().value() as i32
    }

    fn run_delete(&self, owner: usize) -> Result {
        let Some(delete) = self.key.delete else { return Ok(()) };
        // SAFETY: the program gave this function for this key, whose kind is the owner's.
        let code = unsafe { delete(owner, self.number(), self.value, self.key.extra_state) };
        Error::from_callback(code, "attribute's delete function")
    }

    fn run_copy(self, owner: usize) -> Result<Option<Self>> {
        let (mut value, mut keep) = (0, 0);
        match self.key.copy {
            Copying::Never => return Ok(None),
            Copying::Same => return Ok(Some(self)),
            Copying::By(copy) => {
                // SAFETY: as in `run_delete`.
                let code =
                    unsafe { copy(owner, self.number(), self.key.extra_state, self.value, &mut value, &mut keep) };
                Error::from_callback(code, "attribute's copy function")?;
            }
        }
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
            .try_for_each(|original| original.run_copy(owner.value()).map(|copy| duplicate.list().extend(copy)));
        // The copy function's error is the one to report.
        copied.inspect_err(|_| drop(duplicate.clear(holder)))
    }

    /// Deletes them all, newest first, before `owner` is freed. It stops at a callback that fails.
    pub(crate) fn clear<T: Object>(&self, owner: Handle<T>) -> Result {
        while let Some(number) = self.newest() {
            self.delete(owner.value(), number)?;
        }
        Ok(())
    }

    fn newest(&self) -> Option<i32> {
        lock(self.0.get()?).last().map(Attribute::number)
    }

    fn find(&self, number: i32) -> Option<Attribute> {
        self.list().iter().find(|attribute| attribute.number() == number).cloned()
    }

    fn delete(&self, owner: usize, number: i32) -> Result {
        if let Some(attribute) = self.find(number) {
            attribute.run_delete(owner)?;
            self.list().retain(|attribute| attribute.number() != number);
        }
        Ok(())
    }
}

/// A kind of object that has attributes.
trait Owner: Object {
    fn attributes(&self) -> &Attributes;

    /// For a key that the standard defines on this kind: the attribute, if it is set.
    fn builtin(&self, _key: i32) -> Result<Option<Option<usize>>> {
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

    fn builtin(&self, key: i32) -> Result<Option<Option<usize>>> {
        let values = [
            (abi::WIN_BASE, self.facts.base),
            (abi::WIN_SIZE, address(&self.facts.size)),
            (abi::WIN_DISP_UNIT, address(&self.facts.disp_unit)),
            (abi::WIN_CREATE_FLAVOR, address(&self.facts.flavor)),
            (abi::WIN_MODEL, address(&self.facts.model)),
        ];
        Ok(abi::choose(key, &values).map(Some))
    }
}

impl Owner for Communicator {
    fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// The standard asks for these on `MPI_COMM_WORLD`; programs look for them on any communicator.
    fn builtin(&self, key: i32) -> Result<Option<Option<usize>>> {
        static LAST_USED_CODE: AtomicI32 = AtomicI32::new(0);
        if key == abi::LASTUSEDCODE {
            LAST_USED_CODE.store(error::code::last_class(), Relaxed);
            return Ok(Some(Some(address(&LAST_USED_CODE))));
        }
        let facts = &rank::current()?.facts;
        let values = [
            (abi::TAG_UB, Some(&facts.tag_ub)),
            (abi::HOST, Some(&facts.host)),
            (abi::IO, Some(&facts.io)),
            (abi::WTIME_IS_GLOBAL, Some(&facts.wtime_is_global)),
            (abi::APPNUM, facts.appnum.as_ref()),
            (abi::UNIVERSE_SIZE, facts.universe_size.as_ref()),
        ];
        Ok(abi::choose(key, &values).map(|value| value.map(address)))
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
    let (function, delete) = unsafe { (copy.function::<CopyFunction>(), delete.function::<DeleteFunction>()) };
    let copy = if copy.is(abi::COMM_DUP_FN) { Copying::Same } else { function.map_or(Copying::Never, Copying::By) };
    keyval.set(Handle::create(Keyval { kind, copy, delete, extra_state: extra_state.word() })?.value());
    Ok(())
}

fn free_key(kind: Kind, keyval: Out) -> Result {
    key(keyval.get() as i32, kind)?.release()?;
    keyval.set(abi::KEYVAL_INVALID);
    Ok(())
}

fn get<T: Owner>(owner: &T, number: i32, attribute_val: Address, flag: Out) -> Result {
    let found = match owner.builtin(number)? {
        Some(builtin) => builtin,
        None => key(number, T::KIND).map(|_| owner.attributes().find(number))?.map(|attribute| attribute.value),
    };
    flag.set(found.is_some());
    found.map_or(Ok(()), |value| attribute_val.store(value))
}

/// Deletes the attribute if it is set, then sets it if there is a new value.
fn change<T: Owner>(owner: Handle<T>, number: i32, value: Option<Address>) -> Result {
    let object = owner.get()?;
    if object.builtin(number)?.is_some() {
        return Err(error!(Keyval, "a predefined attribute cannot be changed"));
    }
    let key = key(number, T::KIND)?.retain()?;
    object.attributes().delete(owner.value(), number)?;
    object.attributes().list().extend(value.map(|value| Attribute { key, value: value.word() }));
    Ok(())
}

pub fn MPI_Comm_create_keyval(copy: Address, delete: Address, keyval: Out, extra_state: Address) -> Result {
    create_key(Kind::Comm, copy, delete, keyval, extra_state)
}

pub fn MPI_Comm_free_keyval(keyval: Out) -> Result {
    free_key(Kind::Comm, keyval)
}

pub fn MPI_Comm_get_attr(comm: &Communicator, keyval: i32, attribute_val: Address, flag: Out) -> Result {
    get(comm, keyval, attribute_val, flag)
}

pub fn MPI_Comm_set_attr(comm: Handle<Communicator>, keyval: i32, attribute_val: Address) -> Result {
    change(comm, keyval, Some(attribute_val))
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
    get(datatype, keyval, attribute_val, flag)
}

pub fn MPI_Type_set_attr(datatype: Handle<Type>, keyval: i32, attribute_val: Address) -> Result {
    change(datatype, keyval, Some(attribute_val))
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
    get(win, keyval, attribute_val, flag)
}

pub fn MPI_Win_set_attr(win: Handle<Window>, keyval: i32, attribute_val: Address) -> Result {
    change(win, keyval, Some(attribute_val))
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
    get(comm, keyval, attribute_val, flag)
}

pub fn MPI_Attr_put(comm: Handle<Communicator>, keyval: i32, attribute_val: Address) -> Result {
    change(comm, keyval, Some(attribute_val))
}

pub fn MPI_Attr_delete(comm: Handle<Communicator>, keyval: i32) -> Result {
    change(comm, keyval, None)
}
