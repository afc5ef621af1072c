//! UCP's types and constants, and [`Ucp`], the table of its calls. Nothing links to the library.

#![allow(non_camel_case_types, non_upper_case_globals, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
