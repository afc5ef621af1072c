//! libfabric's types, constants and inline calls. Nothing links to the library: its few real symbols are looked up by
//! whoever loads it.

#![allow(non_camel_case_types, non_upper_case_globals, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

/// A cast in the header, which bindgen leaves out.
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
