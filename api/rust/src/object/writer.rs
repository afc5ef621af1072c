//! Objects into [bytes](super::format).

use serde::Serialize;
use serde::de::value::Error;
use serde::ser::{self, Serializer};

use super::format::{MAGIC, tag, with_numbers};

type Result<T = ()> = std::result::Result<T, Error>;

pub fn to_bytes<T: Serialize + ?Sized>(object: &T) -> Result<Vec<u8>> {
    let mut writer = Writer(MAGIC.into());
    object.serialize(&mut writer).map(|()| writer.0)
}

struct Writer(Vec<u8>);

/// A list or a map that is being written.
struct Open<'a> {
    writer: &'a mut Writer,
    /// How many `END`s close it: one more within a variant's map.
    ends: usize,
}

impl Writer {
    #[inline]
    fn put(&mut self, tag: u8, bytes: &[u8]) -> Result {
        self.0.push(tag);
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn put_counted(&mut self, tag: u8, bytes: &[u8]) -> Result {
        self.0.push(tag);
        match u8::try_from(bytes.len()) {
            Ok(short) => self.serialize_u8(short)?,
            Err(_) => self.serialize_u64(bytes.len() as u64)?,
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn open(&mut self, tag: u8) -> Result<Open<'_>> {
        self.0.push(tag);
        Ok(Open { writer: self, ends: 1 })
    }

    fn open_variant(&mut self, name: &str, tag: u8) -> Result<Open<'_>> {
        self.0.push(tag::MAP);
        self.serialize_str(name)?;
        Ok(Open { ends: 2, ..self.open(tag)? })
    }
}

macro_rules! numbers {
    ($($type:ident = $tag:literal $serialize:ident $visit:ident,)*) => {$(
        #[inline]
        fn $serialize(self, number: $type) -> Result {
            self.put($tag, &number.to_ne_bytes())
        }
    )*};
}

impl<'a> Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Open<'a>;
    type SerializeTuple = Open<'a>;
    type SerializeTupleStruct = Open<'a>;
    type SerializeTupleVariant = Open<'a>;
    type SerializeMap = Open<'a>;
    type SerializeStruct = Open<'a>;
    type SerializeStructVariant = Open<'a>;

    with_numbers!(numbers);

    fn serialize_bool(self, value: bool) -> Result {
        self.put(if value { tag::TRUE } else { tag::FALSE }, &[])
    }

    fn serialize_char(self, value: char) -> Result {
        self.put(tag::CHAR, &u32::from(value).to_ne_bytes())
    }

    fn serialize_str(self, text: &str) -> Result {
        self.put_counted(tag::TEXT, text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result {
        self.put_counted(tag::BYTES, bytes)
    }

    fn serialize_none(self) -> Result {
        self.put(tag::NONE, &[])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        self.0.push(tag::SOME);
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result {
        self.put(tag::UNIT, &[])
    }

    fn serialize_unit_struct(self, _: &str) -> Result {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Result {
        self.collect_map([(variant, value)])
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Open<'a>> {
        self.open(tag::LIST)
    }

    fn serialize_tuple(self, _: usize) -> Result<Open<'a>> {
        self.open(tag::LIST)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Open<'a>> {
        self.open(tag::LIST)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Open<'a>> {
        self.open_variant(variant, tag::LIST)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Open<'a>> {
        self.open(tag::MAP)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Open<'a>> {
        self.open(tag::MAP)
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Open<'a>> {
        self.open_variant(variant, tag::MAP)
    }
}

macro_rules! compounds {
    ($($trait:ident: $($method:ident($($name:ident)?))*;)*) => {$(
        impl ser::$trait for Open<'_> {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Result {
                $(self.writer.serialize_str($name)?;)?
                value.serialize(&mut *self.writer)
            })*

            fn end(self) -> Result {
                self.writer.0.extend(std::iter::repeat_n(tag::END, self.ends));
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(name);
    SerializeStructVariant: serialize_field(name);
}
