//! The external32 representation: big-endian, with the sizes that the standard fixes. It has no padding.

use super::{Basic, Buffer, Datatype, Recipe, Repr, x87};
use crate::{Result, error};

/// About how many native bytes are converted at a time.
const STAGE_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    ToExternal,
    ToNative,
}

impl Datatype {
    /// The bytes of one element in external32.
    pub fn external_size(&self) -> usize {
        self.total(&Basic::external_size)
    }

    /// The type that the same constructors make when each basic type takes `size_of` bytes and needs no alignment:
    /// the layout that this type has in a file of another representation.
    pub(crate) fn scaled(&self, size_of: &dyn Fn(Basic) -> Result<usize>) -> Result<Self> {
        use Recipe::*;
        let mut recipe = match (self.recipe(), self.element) {
            (None | Some(F90Integer { .. } | F90Real { .. } | F90Complex { .. }), Some(basic)) => {
                let size = match basic.pair() {
                    Some((value, index)) => size_of(value)? + size_of(index)?,
                    None => size_of(basic)?,
                };
                return Self::contiguous(size, Self::basic(Basic::Byte));
            }
            (Some(recipe), _) => recipe.clone(),
            (None, None) => return Ok(self.clone()),
        };
        for old in recipe.types_mut() {
            *old = old.scaled(size_of)?;
        }
        Self::new(recipe)
    }

    /// Converts a prefix of a packed stream of this type's elements, as far as both sides hold whole basic elements.
    fn translate(&self, direction: Direction, mut from: &[u8], mut to: &mut [u8]) -> Result<()> {
        while self.size != 0 && !from.is_empty() && !to.is_empty() {
            let elements = if self.element.is_some() { from.len() } else { 1 };
            self.visit_signature(elements, &mut |basic, count| {
                let (from_size, to_size) = match direction {
                    Direction::ToExternal => (basic.size(), basic.external_size()),
                    Direction::ToNative => (basic.external_size(), basic.size()),
                };
                let whole = count.min(from.len() / from_size).min(to.len() / to_size);
                let (source, target) = (from.split_off(..whole * from_size), to.split_off_mut(..whole * to_size));
                numbers(basic, direction, source.unwrap_or_default(), target.unwrap_or_default())?;
                if whole < count {
                    from = &[];
                }
                Ok(!from.is_empty())
            })?;
        }
        Ok(())
    }

    /// How many native and how many external bytes to convert at a time: whole elements, or whole basic ones.
    fn external_step(&self) -> (usize, usize) {
        let unit = self.element.map_or(self, |basic| Self::basic(basic));
        let count = (STAGE_BYTES / unit.size.max(1)).max(1);
        ((count * unit.size).max(1), (count * unit.external_size()).max(1))
    }
}

impl Buffer {
    /// Fills `out` with the stream in external32, from the element at native byte `offset` on.
    pub fn pack_external(&self, datatype: &Datatype, mut offset: usize, out: &mut [u8]) -> Result<()> {
        let (native, external) = datatype.external_step();
        let mut stage = vec![0; native.min(self.len() - offset)];
        for part in out.chunks_mut(external) {
            stage.truncate(self.len() - offset);
            self.pack(offset, &mut stage);
            datatype.translate(Direction::ToExternal, &stage, part)?;
            offset += stage.len();
        }
        Ok(())
    }

    /// Writes external32 `bytes` to the stream from the element at native byte `offset` on. Returns how many native
    /// bytes that made; a basic element that `bytes` ends inside is left out.
    pub fn unpack_external(&self, datatype: &Datatype, offset: usize, bytes: &[u8]) -> Result<usize> {
        let (_, external) = datatype.external_step();
        let mut stage = Vec::new();
        let mut done = 0;
        for part in bytes.chunks(external) {
            let native = |len| datatype.convert(len, &Basic::external_size, &Basic::size);
            stage.resize((0..=part.len()).rev().find_map(native).unwrap_or(0), 0);
            datatype.translate(Direction::ToNative, part, &mut stage)?;
            self.unpack(offset + done, &stage);
            done += stage.len();
        }
        Ok(done)
    }
}

/// Converts elements of one basic type that is not a pair.
fn numbers(basic: Basic, direction: Direction, from: &[u8], to: &mut [u8]) -> Result<()> {
    let repr = basic.repr();
    match (repr, repr.size()) {
        _ if basic.size() != basic.external_size() => return resize(basic, direction, from, to),
        (_, 1) => to.copy_from_slice(from),
        (_, 2) => each(from, to, |bytes| u16::from_ne_bytes(bytes).to_be_bytes()),
        (_, 4) => each(from, to, |bytes| u32::from_ne_bytes(bytes).to_be_bytes()),
        (_, 8) => each(from, to, |bytes| u64::from_ne_bytes(bytes).to_be_bytes()),
        (Repr::F80, _) if direction == Direction::ToExternal => {
            each(from, to, |bytes| x87::to_binary128(u128::from_ne_bytes(bytes)).to_be_bytes());
        }
        (Repr::F80, _) => each(from, to, |bytes| x87::from_binary128(u128::from_be_bytes(bytes)).to_ne_bytes()),
        _ => each(from, to, |bytes| u128::from_ne_bytes(bytes).to_be_bytes()),
    }
    Ok(())
}

fn each<const FROM: usize, const TO: usize>(
    from: &[u8],
    to: &mut [u8],
    mut convert: impl FnMut([u8; FROM]) -> [u8; TO],
) {
    for (source, target) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *target = convert(*source);
    }
}

/// `long` and `wchar_t` are narrower in external32. A value that would lose bits is an error.
fn resize(basic: Basic, direction: Direction, from: &[u8], to: &mut [u8]) -> Result<()> {
    let mut lost: Option<i128> = None;
    macro_rules! between {
        ($native:ty, $external:ty) => {
            match direction {
                Direction::ToNative => each(from, to, |b| <$native>::from(<$external>::from_be_bytes(b)).to_ne_bytes()),
                Direction::ToExternal => each(from, to, |bytes| {
                    let value = <$native>::from_ne_bytes(bytes);
                    if <$external>::try_from(value).is_err() {
                        lost.get_or_insert(value.into());
                    }
                    (value as $external).to_be_bytes()
                }),
            }
        };
    }
    match basic {
        Basic::Long => between!(i64, i32),
        Basic::UnsignedLong => between!(u64, u32),
        _ => between!(u32, u16),
    }
    let (name, size) = (basic.name(), basic.external_size());
    lost.map_or(Ok(()), |value| {
        Err(error!(Conversion, "{value} does not fit the {size} bytes of an external32 {name}"))
    })
}
