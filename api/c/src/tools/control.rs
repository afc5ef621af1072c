//! Control variables: Weft's settings, as text that can only be read.

use weft_backend::settings::{ALL, Setting, Settings};

use super::{count, failure, found, item, offer, offer_text, offer_type, started};
use crate::{Address, Handles, Numbers, Out, Result, Text, Type, abi, rank};

/// A control variable's handle is its index plus one, and holds nothing.
fn setting_of(handle: usize) -> Result<&'static Setting> {
    started()?;
    ALL.get(handle.wrapping_sub(1)).ok_or_else(|| failure(abi::T_ERR_INVALID_HANDLE))
}

/// The room that a tool provides for a value. A longer one is cut.
const VALUE_ROOM: usize = 4096;

pub fn MPI_T_cvar_get_num(num_cvar: Out) -> Result {
    count(num_cvar, ALL.len())
}

pub fn MPI_T_cvar_get_index(name: String, cvar_index: Out) -> Result {
    found(ALL.iter().position(|setting| setting.name == name), cvar_index)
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
    let setting = item(ALL, cvar_index)?;
    offer_text(name, name_len, setting.name)?;
    offer_text(desc, desc_len, setting.help)?;
    offer_type(datatype, abi::CHAR);
    offer(verbosity, abi::T_VERBOSITY_USER_BASIC)?;
    offer(enumtype, abi::T_ENUM_NULL)?;
    offer(bind, abi::T_BIND_NO_OBJECT)?;
    offer(scope, abi::T_SCOPE_READONLY)
}

pub fn MPI_T_cvar_handle_alloc(cvar_index: i32, _object: Address, handle: Out, count: Out) -> Result {
    item(ALL, cvar_index)?;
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
