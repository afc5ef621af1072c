//! Objects out of [bytes](super::format).

use serde::de::value::{Error, MapAccessDeserializer, StrDeserializer};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};

use super::format::{MAGIC, tag, with_numbers};

type Result<T> = std::result::Result<T, Error>;

pub fn from_bytes<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T> {
    let mut reader = Reader(bytes.strip_prefix(MAGIC).ok_or_else(malformed)?);
    T::deserialize(&mut reader).and_then(|object| if reader.0.is_empty() { Ok(object) } else { Err(malformed()) })
}

#[cold]
fn malformed() -> Error {
    Error::custom("it was not sent as an object")
}

/// What is yet to be read.
struct Reader<'de>(&'de [u8]);

impl<'de> Reader<'de> {
    #[inline]
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*taken)
    }

    /// Takes the next tag if it is this one.
    #[inline]
    fn skip(&mut self, tag: u8) -> bool {
        self.0.strip_prefix(&[tag]).map(|rest| self.0 = rest).is_some()
    }

    fn take_counted(&mut self) -> Result<&'de [u8]> {
        let len = usize::deserialize(&mut *self)?;
        self.0.split_off(..len).ok_or_else(malformed)
    }

    fn take_text(&mut self) -> Result<&'de str> {
        str::from_utf8(self.take_counted()?).map_err(|_| malformed())
    }

    /// Reads the contents of a list or a map, and then its end.
    fn within<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let value = read(self)?;
        if self.skip(tag::END) { Ok(value) } else { Err(Error::custom("it has too many elements")) }
    }
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        macro_rules! any {
            ($($type:ident = $tag:literal $serialize:ident $visit:ident,)*) => {
                match self.take::<1>()?[0] {
                    $($tag => visitor.$visit($type::from_ne_bytes(self.take()?)),)*
                    tag::UNIT => visitor.visit_unit(),
                    tag::FALSE => visitor.visit_bool(false),
                    tag::TRUE => visitor.visit_bool(true),
                    tag::NONE => visitor.visit_none(),
                    tag::SOME => visitor.visit_some(self),
                    tag::CHAR => visitor.visit_char(char::from_u32(u32::from_ne_bytes(self.take()?)).ok_or_else(malformed)?),
                    tag::TEXT => visitor.visit_borrowed_str(self.take_text()?),
                    tag::BYTES => visitor.visit_borrowed_bytes(self.take_counted()?),
                    tag::LIST => self.within(|list| visitor.visit_seq(list)),
                    tag::MAP => self.within(|map| visitor.visit_map(map)),
                    _ => Err(malformed()),
                }
            };
        }
        with_numbers!(any)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        if self.skip(tag::TEXT) {
            visitor.visit_enum(StrDeserializer::new(self.take_text()?))
        } else if self.skip(tag::MAP) {
            self.within(|map| visitor.visit_enum(MapAccessDeserializer::new(map)))
        } else {
            // The visitor says what it found instead.
            self.deserialize_any(visitor)
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct seq
        tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de> SeqAccess<'de> for Reader<'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.0.first() == Some(&tag::END) { Ok(None) } else { seed.deserialize(self).map(Some) }
    }
}

impl<'de> MapAccess<'de> for Reader<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }
}
