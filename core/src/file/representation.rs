//! How numbers are stored in a file, and the conversion to and from that.

use std::sync::Arc;

use crate::datatype::{Basic, Buffer, Datatype};
use crate::{Result, error};

#[derive(Clone)]
pub enum Representation {
    Native,
    /// The same as native, but for its name.
    Internal,
    External32,
    User(Arc<dyn Converter>),
}

/// A representation that the program defines.
pub trait Converter: Send + Sync {
    fn name(&self) -> &str;

    /// The bytes that an element takes in the file.
    fn extent(&self, basic: Basic) -> Result<usize>;

    /// Converts the first `count` basic elements of `data`. Answers false to have the bytes copied as they are.
    fn to_file(&self, data: &Data, count: usize, file: &mut [u8]) -> Result<bool>;

    /// The converse of [`Converter::to_file`].
    fn to_memory(&self, data: &Data, count: usize, file: &mut [u8]) -> Result<bool>;
}

/// The memory side of an access.
#[derive(Clone)]
pub struct Data {
    pub buffer: Buffer,
    pub datatype: Datatype,
    /// The address that the program gave, for its [`Converter`].
    pub address: usize,
}

impl Data {
    fn count(&self) -> usize {
        self.buffer.len().checked_div(self.datatype.size()).unwrap_or(0)
    }

    /// Lends a converter the data in the host's memory. If it `changes` a copy, that goes back to the device.
    fn on_host(&self, changes: bool, convert: impl FnOnce(&Self) -> Result<bool>) -> Result<bool> {
        const ALIGNMENT: isize = 16;
        if !self.buffer.is_on_device() {
            return convert(self);
        }
        let span = self.datatype.span(self.count())?;
        let start = span.start & !(ALIGNMENT - 1);
        let mut stage = staging(span.end.abs_diff(start))?;
        let base = stage.as_mut_ptr().wrapping_offset(-start);
        // SAFETY: the stage has the span of these elements, and outlasts the buffer.
        let buffer = unsafe { Buffer::new(base, self.count(), &self.datatype) };
        let copy = Self { buffer, datatype: self.datatype.clone(), address: base.expose_provenance() };
        copy.buffer.copy_from(&self.buffer);
        let converted = convert(&copy)?;
        if converted && changes {
            self.buffer.copy_from(&copy.buffer);
        }
        Ok(converted)
    }
}

/// Zeroed memory for a whole access, which can be too much to get.
pub(super) fn staging(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| error!(NoMem, "no memory to convert {len} bytes of file data"))?;
    bytes.resize(len, 0);
    Ok(bytes)
}

impl Representation {
    pub fn name(&self) -> &str {
        match self {
            Self::Native => "native",
            Self::Internal => "internal",
            Self::External32 => "external32",
            Self::User(converter) => converter.name(),
        }
    }

    /// A datatype as it lies in a file.
    pub fn layout(&self, datatype: &Datatype) -> Result<Datatype> {
        match self {
            Self::Native | Self::Internal => Ok(datatype.clone()),
            Self::External32 => datatype.scaled(&|basic| Ok(basic.external_size())),
            Self::User(converter) => datatype.scaled(&|basic| converter.extent(basic)),
        }
    }

    /// The bytes that `data` takes in a file.
    pub(super) fn len(&self, data: &Data) -> Result<usize> {
        match self {
            Self::Native | Self::Internal => Ok(data.buffer.len()),
            Self::External32 => Ok(data.datatype.external_size() * data.count()),
            Self::User(_) => self.layout(&data.datatype)?.bytes(data.count()),
        }
    }

    /// Fills `file`, which is [`Self::len`] long.
    pub(super) fn encode(&self, data: &Data, file: &mut [u8]) -> Result<()> {
        match self {
            Self::External32 => return data.buffer.pack_external(&data.datatype, 0, file),
            Self::User(user)
                if data.on_host(false, |it| user.to_file(it, it.datatype.total(&|_| 1) * it.count(), file))? => {}
            _ => data.buffer.pack(0, unconverted(data, file)?),
        }
        Ok(())
    }

    /// Stores the first `got` bytes of `file`, and returns how many native bytes that made.
    pub(super) fn decode(&self, data: &Data, file: &mut [u8], got: usize) -> Result<usize> {
        match self {
            Self::Native | Self::Internal => {}
            Self::External32 => return data.buffer.unpack_external(&data.datatype, 0, &file[..got]),
            Self::User(user) => {
                // `len` has asked for each of these extents already.
                let extent = |basic| user.extent(basic).unwrap_or(1);
                let count = (0..=got).rev().find_map(|len| data.datatype.convert(len, &extent, &|_| 1)).unwrap_or(0);
                if data.on_host(true, |it| user.to_memory(it, count, file))? {
                    return Ok(data.datatype.bytes_of_elements(count).unwrap_or(0));
                }
            }
        }
        data.buffer.unpack(0, &unconverted(data, file)?[..got]);
        Ok(got)
    }
}

fn unconverted<'a>(data: &Data, file: &'a mut [u8]) -> Result<&'a mut [u8]> {
    if file.len() != data.buffer.len() {
        let (stored, native) = (file.len(), data.buffer.len());
        return Err(error!(
            Conversion,
            "{native} bytes take {stored} in the file, but there is no conversion function"
        ));
    }
    Ok(file)
}
