//! Finds accelerators: the files `accelerators/libweft_NAME.so` in the folders of plugins. They are never unloaded.
//!
//! NAME is that of the vendor's library, `libNAME.so`. So the core knows which driver a plugin is for without loading it.

use std::ffi::{CStr, c_char};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::table::{ACCELERATOR_VERSION, AcceleratorTable};
use crate::registry::Registry;
use crate::settings::{self, Settings};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("there is no accelerator named {name:?}; those that exist are: {known}")]
    Unknown { name: String, known: String },
    #[error("{file}: cannot be loaded as a plugin: {cause}")]
    Unloadable { file: String, cause: String },
    #[error("{file}: not an accelerator: it has no symbol weft_accelerator_v1")]
    NotAnAccelerator { file: String },
    #[error("{file}: its table has version {version}, and this Weft needs version {ACCELERATOR_VERSION}")]
    Version { file: String, version: u32 },
    #[error("{file}: its table lacks the required entry `{entry}`")]
    Incomplete { file: String, entry: &'static str },
}

/// An accelerator's file, which is not loaded.
#[derive(Clone)]
pub struct Candidate {
    pub name: String,
    pub path: PathBuf,
}

impl Candidate {
    fn at(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_str()?.strip_prefix("libweft_")?.strip_suffix(".so")?.to_owned();
        Some(Self { name, path })
    }

    /// Whether a library with this path is its driver.
    pub fn is_driven_by(&self, library: &[u8]) -> bool {
        let file = library.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let rest = file.strip_prefix(b"lib").and_then(|rest| rest.strip_prefix(self.name.as_bytes()));
        rest.is_some_and(|rest| rest.starts_with(b".so"))
    }
}

/// Every accelerator, those of `WEFT_BACKEND_PATH` first.
pub fn candidates(settings: &Settings) -> Vec<Candidate> {
    let mut all: Vec<Candidate> = Vec::new();
    for folder in Registry::new(settings).accelerator_folders() {
        let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let mut found: Vec<_> = files.filter_map(|file| Candidate::at(file.path())).collect();
        found.retain(|new| all.iter().all(|known| known.name != new.name));
        found.sort_by(|one, other| one.name.cmp(&other.name));
        all.extend(found);
    }
    all
}

/// The accelerator with this name, or in this file if the text has a slash or ends in `.so`.
pub fn find(settings: &Settings, name: &str) -> Result<Candidate, LoadError> {
    if name.contains('/') || name.ends_with(".so") {
        return Ok(Candidate::at(name.into()).unwrap_or_else(|| Candidate { name: name.into(), path: name.into() }));
    }
    let all = candidates(settings);
    all.iter().find(|candidate| candidate.name.eq_ignore_ascii_case(name)).cloned().ok_or_else(|| {
        let known = all.iter().map(|candidate| candidate.name.as_str()).collect::<Vec<_>>().join(", ");
        LoadError::Unknown { name: name.into(), known: if known.is_empty() { "none".into() } else { known } }
    })
}

/// What `WEFT_ACCELERATOR` asks for.
pub enum Choice {
    /// Whichever of these has its driver loaded by the program.
    Among(Vec<Candidate>),
    Named(Candidate),
}

pub fn choice(settings: &Settings) -> Result<Choice, LoadError> {
    Ok(match settings.text(&settings::ACCELERATOR).unwrap_or_default() {
        word if word.eq_ignore_ascii_case("auto") => Choice::Among(candidates(settings)),
        word if word.eq_ignore_ascii_case("none") => Choice::Among(Vec::new()),
        name => Choice::Named(find(settings, name)?),
    })
}

/// A checked table, ready to open.
#[derive(Clone)]
pub struct Plugin(AcceleratorTable);

impl Plugin {
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        let file = path.display().to_string();
        let unloadable = |cause: String| LoadError::Unloadable { file: file.clone(), cause };
        // An absolute path keeps the dynamic loader from searching elsewhere.
        let path = path.canonicalize().map_err(|cause| unloadable(cause.to_string()))?;
        // SAFETY: loading runs the file's constructors; the user chose it, or installed it, to be run.
        let library = unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL) };
        let library = ManuallyDrop::new(library.map_err(|cause| unloadable(cause.to_string()))?);
        // SAFETY: the contract gives the symbol this type, and its answer is null or a table.
        unsafe {
            let entry = library.get::<unsafe extern "C" fn() -> *const AcceleratorTable>(b"weft_accelerator_v1\0");
            match entry.map_err(|_| LoadError::NotAnAccelerator { file: file.clone() })?() {
                table if table.is_null() => Err(unloadable("weft_accelerator_v1 returned null".into())),
                table => Self::checked(table, file),
            }
        }
    }

    /// Copies a plugin's table. One from an older release is shorter, and its missing entries become null.
    ///
    /// # Safety
    /// `table` begins with its size and version, and is as long as it says.
    unsafe fn checked(table: *const AcceleratorTable, file: String) -> Result<Self, LoadError> {
        // SAFETY: the caller's promise.
        let [size, version] = unsafe { table.cast::<[u32; 2]>().read() };
        if version != ACCELERATOR_VERSION {
            return Err(LoadError::Version { file, version });
        }
        let words = (size as usize).min(size_of::<AcceleratorTable>()) / size_of::<usize>();
        let mut copy = MaybeUninit::<AcceleratorTable>::zeroed();
        // SAFETY: whole fields are copied, within both tables, and zero is a valid value for each of the rest.
        let copy = unsafe {
            copy.as_mut_ptr().cast::<usize>().copy_from_nonoverlapping(table.cast(), words);
            copy.assume_init()
        };
        let required = [
            ("name", !copy.name.is_null()),
            ("release", !copy.release.is_null()),
            ("kinds", !copy.kinds.is_null()),
            ("open", copy.open.is_some()),
            ("count_devices", copy.count_devices.is_some()),
            ("classify", copy.classify.is_some()),
            ("allocate", copy.allocate.is_some()),
            ("free", copy.free.is_some()),
            ("copy", copy.copy.is_some()),
            ("test", copy.test.is_some()),
            ("unmap", copy.unmap.is_some() || copy.map.is_none()),
        ];
        match required.into_iter().find(|(_, present)| !present) {
            Some((entry, _)) => Err(LoadError::Incomplete { file, entry }),
            None => Ok(Self(copy)),
        }
    }

    pub(super) fn table(&self) -> &AcceleratorTable {
        &self.0
    }

    pub fn name(&self) -> String {
        self.text(self.0.name)
    }

    pub fn release(&self) -> String {
        self.text(self.0.release)
    }

    /// The memory allocation kinds that it serves.
    pub fn kinds(&self) -> Vec<String> {
        self.text(self.0.kinds).split(',').map(|kind| kind.trim().to_owned()).collect()
    }

    fn text(&self, text: *const c_char) -> String {
        // SAFETY: `checked` saw that the table's texts are not null, and they end with a zero byte.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
    }
}
