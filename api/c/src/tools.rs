//! The part of the tools interface that lets a tool start and look around. Weft's settings are its control variables,
//! as text that can only be read. It has no performance variables, events or categories.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use weft_backend::settings::{ALL, Setting, Settings};

use crate::{Address, Error, Handles, Numbers, Out, Result, Text, Type, abi, abi::Constant, rank};

/// How many more calls `MPI_T_init_thread` has had than `MPI_T_finalize`.
static USERS: AtomicUsize = AtomicUsize::new(0);

/// No error handler sees it, so a code is all that it needs.
fn failure(code: Constant) -> Error {
    Error::with_code(code.get(), String::new())
}

fn started() -> Result {
    if USERS.load(SeqCst) > 0 { Ok(()) } else { Err(failure(abi::T_ERR_NOT_INITIALIZED)) }
}

fn count(number: Out, value: usize) -> Result {
    started().map(|()| number.set(value))
}

/// A tool passes a null pointer for what it does not want to know.
fn offer(place: Numbers, value: impl TryInto<i64>) -> Result {
    place.write((!place.is_null()).then_some(value))
}

fn offer_text(place: Text, length: Numbers, text: &str) -> Result {
    let Some(length) = length.elements(usize::from(!length.is_null()))?.next() else { return Ok(()) };
    if place.is_null() {
        length.set(0);
    }
    place.write_measured(text, length)
}

fn setting(index: i32) -> Result<&'static Setting> {
    started()?;
    ALL.get(index as usize).ok_or_else(|| failure(abi::T_ERR_INVALID_INDEX))
}

/// A control variable's handle is its index plus one, and holds nothing.
fn setting_of(handle: usize) -> Result<&'static Setting> {
    started()?;
    ALL.get(handle.wrapping_sub(1)).ok_or_else(|| failure(abi::T_ERR_INVALID_HANDLE))
}

/// The room that a tool provides for a value. A longer one is cut.
const VALUE_ROOM: usize = 4096;

pub fn MPI_T_init_thread(required: i32, provided: Out) -> Result {
    USERS.fetch_add(1, SeqCst);
    provided.set(required);
    Ok(())
}

pub fn MPI_T_finalize() -> Result {
    let users = USERS.fetch_update(SeqCst, SeqCst, |users| users.checked_sub(1));
    users.map(drop).map_err(|_| failure(abi::T_ERR_NOT_INITIALIZED))
}

pub fn MPI_T_cvar_get_num(num_cvar: Out) -> Result {
    count(num_cvar, ALL.len())
}

pub fn MPI_T_cvar_get_index(name: String, cvar_index: Out) -> Result {
    started()?;
    let index = ALL.iter().position(|setting| setting.name == name);
    index.map(|index| cvar_index.set(index)).ok_or_else(|| failure(abi::T_ERR_INVALID_NAME))
}

pub fn MPI_T_cvar_get_info(
    cvar_index: i32,
    name: Text,
    name_len: Numbers,
    verbosity: Numbers,
    datatype: Handles<Type>,
    enumtype: Numbers,
    desc: Text,
    desc_len: Numbers,
    bind: Numbers,
    scope: Numbers,
) -> Result {
    let setting = setting(cvar_index)?;
    offer_text(name, name_len, setting.name)?;
    offer_text(desc, desc_len, setting.help)?;
    datatype.places(1).into_iter().flatten().for_each(|place| place.set(abi::CHAR.into()));
    offer(verbosity, abi::T_VERBOSITY_USER_BASIC)?;
    offer(enumtype, abi::T_ENUM_NULL)?;
    offer(bind, abi::T_BIND_NO_OBJECT)?;
    offer(scope, abi::T_SCOPE_READONLY)
}

pub fn MPI_T_cvar_handle_alloc(cvar_index: i32, _object: Address, handle: Out, count: Out) -> Result {
    setting(cvar_index)?;
    handle.set(cvar_index + 1);
    count.set(VALUE_ROOM);
    Ok(())
}

pub fn MPI_T_cvar_handle_free(handle: Out) -> Result {
    setting_of(handle.get() as usize).map(|_| handle.set(abi::T_CVAR_HANDLE_NULL))
}

/// Before `MPI_Init`, the value that the rank would start with.
pub fn MPI_T_cvar_read(handle: usize, buf: Address) -> Result {
    let setting = setting_of(handle)?;
    let settings = match rank::process() {
        Ok(process) => process.settings().clone(),
        Err(_) => Settings::from_environment().map_err(|_| failure(abi::T_ERR_INVALID))?,
    };
    let mut value = settings.text(setting).unwrap_or_default().as_bytes().to_vec();
    value.truncate(VALUE_ROOM - 1);
    value.push(0);
    buf.bytes(value.len())?.unpack(0, &value);
    Ok(())
}

pub fn MPI_T_cvar_write(handle: usize, _buf: Address) -> Result {
    setting_of(handle).and(Err(failure(abi::T_ERR_CVAR_SET_NEVER)))
}

pub fn MPI_T_pvar_get_num(num_pvar: Out) -> Result {
    count(num_pvar, 0)
}

pub fn MPI_T_event_get_num(num_events: Out) -> Result {
    count(num_events, 0)
}

pub fn MPI_T_source_get_num(num_sources: Out) -> Result {
    count(num_sources, 0)
}

pub fn MPI_T_category_get_num(num_cat: Out) -> Result {
    count(num_cat, 0)
}

pub fn MPI_T_category_changed(update_number: Out) -> Result {
    count(update_number, 0)
}
