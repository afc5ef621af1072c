//! Enumerations. Each names the elements of one type of event, and its handle is that type's index plus one.

use super::{event::EVENTS, event::Event, failure, offer, offer_text, started};
use crate::{Numbers, Result, Text, abi};

fn event(enumtype: usize) -> Result<&'static Event> {
    started()?;
    EVENTS.get(enumtype.wrapping_sub(1)).ok_or_else(|| failure(abi::T_ERR_INVALID_HANDLE))
}

pub fn MPI_T_enum_get_info(enumtype: usize, num: Numbers, name: Text, name_len: Numbers) -> Result {
    let event = event(enumtype)?;
    offer(num, event.elements.len())?;
    offer_text(name, name_len, &format!("{}_elements", event.name))
}

pub fn MPI_T_enum_get_item(enumtype: usize, index: i32, value: Numbers, name: Text, name_len: Numbers) -> Result {
    let element = event(enumtype)?.elements.get(index as usize).ok_or_else(|| failure(abi::T_ERR_INVALID_INDEX))?;
    offer(value, index)?;
    offer_text(name, name_len, element)
}
