//! The bytes of an object: serde's data model, with a tag before each value.
//!
//! Every serde type must arrive equal, which no common format gives. Those without tags (postcard, bincode) cannot read
//! untagged enums, flattened fields or `serde_json::Value`. Those with tags (CBOR, MessagePack, JSON) turn `Some(None)` into
//! `None`.
//!
//! A struct is a map from its fields' names. A variant is its name or, if it has data, a map from its name to that. Numbers
//! are in this machine's byte order.

/// What every object begins with, so that other messages are seldom mistaken for one.
pub const MAGIC: &[u8] = b"\xf7W";

pub mod tag {
    pub const UNIT: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const NONE: u8 = 3;
    /// Before a value.
    pub const SOME: u8 = 4;
    /// Before a `u32`.
    pub const CHAR: u8 = 5;
    /// Before an unsigned number and then so many bytes.
    pub const TEXT: u8 = 6;
    pub const BYTES: u8 = 7;
    /// Before values, or keys and values, up to an `END`.
    pub const LIST: u8 = 8;
    pub const MAP: u8 = 9;
    pub const END: u8 = 10;
}

/// Calls a macro with each type of number: its tag, and serde's two methods for it.
macro_rules! with_numbers {
    ($then:ident) => {
        $then! {
            u8 = 16 serialize_u8 visit_u8, u16 = 17 serialize_u16 visit_u16, u32 = 18 serialize_u32 visit_u32,
            u64 = 19 serialize_u64 visit_u64, u128 = 20 serialize_u128 visit_u128,
            i8 = 21 serialize_i8 visit_i8, i16 = 22 serialize_i16 visit_i16, i32 = 23 serialize_i32 visit_i32,
            i64 = 24 serialize_i64 visit_i64, i128 = 25 serialize_i128 visit_i128,
            f32 = 26 serialize_f32 visit_f32, f64 = 27 serialize_f64 visit_f64,
        }
    };
}

pub(super) use with_numbers;
