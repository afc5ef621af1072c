//! Error codes and classes, and their messages.
//!
//! A code of Weft's is a class in the low 7 bits and, above them, the place of its message among the most recent ones.
//! All are within `MPI_ERR_LASTCODE`; the program's own classes and codes come after that. Open MPI's codes are
//! bare classes, and its programs compare them so; there a class keeps the message of its latest error.

use std::{collections::BTreeMap, ffi::CStr, sync::Mutex};

use crate::{Out, Result, Text, abi, error, lock};

const CLASS_BITS: u32 = 7;
/// The places for messages. Lower ones would give codes that are classes of the tools interface.
const PLACES: std::ops::Range<i32> = 8..128;

struct Recent {
    /// By place: the code, and its message.
    messages: BTreeMap<i32, (i32, String)>,
    next: i32,
}

static RECENT: Mutex<Recent> = Mutex::new(Recent { messages: BTreeMap::new(), next: PLACES.start });

/// A class or a code that the program added. A class is its own class.
struct Added {
    class: i32,
    text: Option<String>,
}

static ADDED: Mutex<BTreeMap<i32, Added>> = Mutex::new(BTreeMap::new());

/// A code of the class `number` that has this message. What is not a class, or must be returned bare, stays as it is.
pub(super) fn remember(number: i32, message: String) -> i32 {
    if class_name(number).is_none() || number >> CLASS_BITS != 0 || number == abi::ERR_IN_STATUS {
        return number;
    }
    let mut recent = lock(&RECENT);
    if abi::is_open_mpi() {
        recent.messages.insert(number, (number, message));
        return number;
    }
    let place = recent.next;
    recent.next = if place + 1 < PLACES.end { place + 1 } else { PLACES.start };
    let code = place << CLASS_BITS | number;
    recent.messages.insert(place, (code, message));
    code
}

pub(super) fn class_name(class: i32) -> Option<&'static str> {
    abi::ERROR_CLASSES.iter().find(|(_, number)| class == *number).map(|(name, _)| *name)
}

pub(super) fn class_of(code: i32) -> Result<i32> {
    let low = code % (1 << CLASS_BITS);
    // Open MPI has classes of its own too, such as those for fault tolerance.
    let is_open_mpis = abi::is_open_mpi() && (0..abi::ERR_LASTCODE.get()).contains(&code);
    if code == 0 || code == abi::ERR_LASTCODE || class_name(code).is_some() || is_open_mpis {
        Ok(code)
    } else if !abi::is_open_mpi() && PLACES.contains(&(code >> CLASS_BITS)) && class_name(low).is_some() {
        Ok(low)
    } else {
        lock(&ADDED).get(&code).map(|added| added.class).ok_or_else(|| error!(Arg, "{code} is not an error code"))
    }
}

pub(super) fn message(code: i32) -> Result<String> {
    let class = class_of(code)?;
    if let Some(added) = lock(&ADDED).get(&code) {
        return Ok(added.text.clone().unwrap_or_default());
    }
    Ok(match lock(&RECENT).messages.get(&if abi::is_open_mpi() { code } else { code >> CLASS_BITS }) {
        Some((same, message)) if *same == code => message.clone(),
        _ if code == 0 => "no error (MPI_SUCCESS)".into(),
        _ => format!("an error of class {}", class_name(class).map_or(class.to_string(), String::from)),
    })
}

/// The value of `MPI_LASTUSEDCODE`: the largest error class.
pub(crate) fn last_class() -> i32 {
    let added = lock(&ADDED);
    added.iter().rfind(|(code, added)| **code == added.class).map_or(abi::ERR_LASTCODE.get(), |(class, _)| *class)
}

fn add(class: Option<i32>) -> i32 {
    let mut added = lock(&ADDED);
    let code = added.last_key_value().map_or(abi::ERR_LASTCODE.get(), |(last, _)| *last) + 1;
    added.insert(code, Added { class: class.unwrap_or(code), text: None });
    code
}

fn remove(code: i32, is_class: bool) -> Result {
    let (mut all, noun) = (lock(&ADDED), if is_class { "class" } else { "code" });
    match all.get(&code).filter(|added| (added.class == code) == is_class) {
        None => Err(error!(Arg, "{code} is not an error {noun} that the program added")),
        Some(Added { text: Some(_), .. }) => Err(error!(Arg, "error {noun} {code} still has a string")),
        Some(_) if all.iter().any(|(other, added)| added.class == code && *other != code) => {
            Err(error!(Arg, "error class {code} still has codes"))
        }
        Some(_) => {
            all.remove(&code);
            Ok(())
        }
    }
}

fn replace_text(code: i32, text: Option<String>) -> Result<Option<String>> {
    let mut all = lock(&ADDED);
    let added = all.get_mut(&code).ok_or_else(|| error!(Arg, "{code} is not an error code that the program added"))?;
    Ok(std::mem::replace(&mut added.text, text))
}

pub fn MPI_Error_class(errorcode: i32, errorclass: Out) -> Result {
    errorclass.set(class_of(errorcode)?);
    Ok(())
}

pub fn MPI_Error_string(errorcode: i32, string: Text, resultlen: Out) -> Result {
    resultlen.set(string.write(&message(errorcode)?, abi::MAX_ERROR_STRING.word())?);
    Ok(())
}

pub fn MPI_Add_error_class(errorclass: Out) -> Result {
    errorclass.set(add(None));
    Ok(())
}

pub fn MPI_Add_error_code(errorclass: i32, errorcode: Out) -> Result {
    if class_of(errorclass).ok() != Some(errorclass) {
        return Err(error!(Arg, "{errorclass} is not an error class"));
    }
    errorcode.set(add(Some(errorclass)));
    Ok(())
}

pub fn MPI_Add_error_string(errorcode: i32, string: &CStr) -> Result {
    let string = string.to_string_lossy().into_owned();
    if string.len() >= abi::MAX_ERROR_STRING.word() {
        return Err(error!(Arg, "a string of {} bytes is beyond MPI_MAX_ERROR_STRING", string.len()));
    }
    replace_text(errorcode, Some(string)).map(drop)
}

pub fn MPI_Remove_error_class(errorclass: i32) -> Result {
    remove(errorclass, true)
}

pub fn MPI_Remove_error_code(errorcode: i32) -> Result {
    remove(errorcode, false)
}

pub fn MPI_Remove_error_string(errorcode: i32) -> Result {
    replace_text(errorcode, None)?.map(drop).ok_or_else(|| error!(Arg, "error code {errorcode} has no string"))
}
