//! Changes the environment for a library that is about to read it, while the program's threads may be reading it too.
//!
//! A session opens its backends on a thread of its own. `setenv` could free the list under a `getenv` of the program, so
//! a changed copy replaces the list in one store, and neither is ever freed.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// Sets each variable that has no value: the user's own wins.
pub fn preset(defaults: &[(&str, &str)]) {
    edit(|list| {
        for (name, value) in defaults {
            if !list.iter().any(|entry| defines(*entry, name)) {
                list.extend(CString::new(format!("{name}={value}")).map(CString::into_raw));
            }
        }
    });
}

/// Takes a variable away.
pub fn unset(name: &str) {
    edit(|list| list.retain(|entry| !defines(*entry, name)));
}

fn defines(entry: *const c_char, name: &str) -> bool {
    // SAFETY: the entries of the environment are C strings, which the C library never frees.
    let entry = unsafe { CStr::from_ptr(entry) }.to_bytes();
    entry.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
}

/// `change` adds entries or removes some.
fn edit(change: impl Fn(&mut Vec<*mut c_char>)) {
    // SAFETY: the variable is an aligned pointer that lives for ever, and C reads it with single loads.
    let current = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    loop {
        let old = current.load(Acquire);
        // SAFETY: the list is null or ends with a null entry.
        let entry = |place| (!old.is_null()).then(|| unsafe { *old.add(place) }).filter(|entry| !entry.is_null());
        let mut list: Vec<_> = (0..).map_while(entry).collect();
        let count = list.len();
        change(&mut list);
        if list.len() == count {
            return;
        }
        list.push(null_mut());
        if current.compare_exchange(old, list.leak().as_mut_ptr(), AcqRel, Acquire).is_ok() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_a_reader_holds_stays_whole_and_a_value_that_is_set_wins() {
        // SAFETY: no list is freed, which is what this test shows; each ends with a null entry.
        let entries =
            |list: *mut *mut c_char| (0..).map(move |at| unsafe { *list.add(at) }).take_while(|it| !it.is_null());
        preset(&[("PRESET_TEST", "first")]);
        // SAFETY: only this test writes the variable.
        let held = unsafe { environ };
        let before: Vec<_> = entries(held).collect();
        (0..100).for_each(|number| preset(&[("PRESET_TEST", "second"), (&format!("PRESET_TEST_{number}"), "")]));
        assert_eq!(std::env::var("PRESET_TEST").as_deref(), Ok("first"));
        unset("PRESET_TEST");
        assert!(std::env::var_os("PRESET_TEST").is_none() && std::env::var_os("PRESET_TEST_99").is_some());
        assert_eq!(entries(held).collect::<Vec<_>>(), before);
    }
}
