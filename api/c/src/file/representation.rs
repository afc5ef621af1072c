//! Data representations: the three of the standard, and those that the program registers, which last for the process.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use weft_core::datatype::Basic;
use weft_core::file::{Converter, Data, Representation};

use crate::{Address, Handle, Result, Type, abi, datatype, error, lock};

// Handles and counts are passed as whole words. Both ABIs' calling conventions put a narrower integer in the low half
// of the same register, so these types serve `int` handles and `int` counts too.
type ExtentFunction = unsafe extern "C-unwind" fn(datatype: usize, extent: *mut isize, state: usize) -> i32;
type Conversion = unsafe extern "C-unwind" fn(
    memory: usize,
    datatype: usize,
    count: usize,
    file: *mut c_void,
    position: i64,
    state: usize,
) -> i32;

struct Registered {
    name: String,
    read: Option<Conversion>,
    write: Option<Conversion>,
    extent: ExtentFunction,
    state: usize,
    /// The largest count that the conversion functions take.
    most: usize,
}

static REGISTERED: Mutex<Vec<Arc<Registered>>> = Mutex::new(Vec::new());

impl Registered {
    fn check(&self, code: i32, function: &str) -> weft_core::Result<()> {
        if code == 0 {
            Ok(())
        } else {
            Err(weft_core::error!(Conversion, "the {function} of {:?} returned error {code}", self.name))
        }
    }

    fn convert(
        &self,
        function: Option<Conversion>,
        data: &Data,
        count: usize,
        file: &mut [u8],
    ) -> weft_core::Result<bool> {
        let Some(function) = function else { return Ok(false) };
        if count > self.most {
            return Err(weft_core::error!(
                ValueTooLarge,
                "{count} items do not fit an int; use MPI_Register_datarep_c"
            ));
        }
        if Address::is_section(data.address) {
            return Err(weft_core::error!(Buffer, "{:?} cannot convert an array section with gaps", self.name));
        }
        let datatype = Handle::<Type>::new(data.datatype.handle() as usize).to_c();
        // SAFETY: these are the program's own buffer and datatype, and room for `count` items in the file's form.
        let code = unsafe { function(data.address, datatype, count, file.as_mut_ptr().cast(), 0, self.state) };
        self.check(code, "conversion function").map(|()| true)
    }
}

impl Converter for Registered {
    fn name(&self) -> &str {
        &self.name
    }

    fn extent(&self, basic: Basic) -> weft_core::Result<usize> {
        let mut extent = 0;
        // SAFETY: the program gave this function for this purpose.
        let code = unsafe { (self.extent)(datatype::handle_of(basic).to_c(), &mut extent, self.state) };
        self.check(code, "extent function")?;
        let complaint =
            || weft_core::error!(Conversion, "{:?} gives {} an extent of {extent}", self.name, basic.name());
        if extent > 0 { Ok(extent as usize) } else { Err(complaint()) }
    }

    fn to_file(&self, data: &Data, count: usize, file: &mut [u8]) -> weft_core::Result<bool> {
        self.convert(self.write, data, count, file)
    }

    fn to_memory(&self, data: &Data, count: usize, file: &mut [u8]) -> weft_core::Result<bool> {
        self.convert(self.read, data, count, file)
    }
}

fn built_in(name: &str) -> Option<Representation> {
    match &*name.trim().to_ascii_lowercase() {
        "native" => Some(Representation::Native),
        "internal" => Some(Representation::Internal),
        "external32" => Some(Representation::External32),
        _ => None,
    }
}

pub(super) fn named(name: &str) -> weft_core::Result<Representation> {
    let registered = || Some(Representation::User(lock(&REGISTERED).iter().find(|known| known.name == name)?.clone()));
    built_in(name).or_else(registered).ok_or_else(|| {
        weft_core::error!(
            UnsupportedDatarep,
            "{name:?} is not \"native\", \"internal\", \"external32\" or a registered representation"
        )
    })
}

fn register(name: String, [read, write, extent]: [Address; 3], state: Address, most: usize) -> Result {
    if name.is_empty() || name.len() >= abi::MAX_DATAREP_STRING.word() {
        return Err(error!(Arg, "a name of {} bytes is empty or beyond MPI_MAX_DATAREP_STRING", name.len()));
    }
    // SAFETY: `Registered` has the standard's types for the three.
    let (read, write, extent) = unsafe { (read.function(), write.function(), extent.required_function()?) };
    let mut registered = lock(&REGISTERED);
    if built_in(&name).is_some() || registered.iter().any(|known| known.name == name) {
        return Err(error!(DupDatarep, "the data representation {name:?} exists already"));
    }
    registered.push(Arc::new(Registered { name, read, write, extent, state: state.word(), most }));
    Ok(())
}

pub fn MPI_Register_datarep(name: String, read: Address, write: Address, extent: Address, state: Address) -> Result {
    register(name, [read, write, extent], state, i32::MAX as usize)
}

pub fn MPI_Register_datarep_c(name: String, read: Address, write: Address, extent: Address, state: Address) -> Result {
    register(name, [read, write, extent], state, usize::MAX)
}
