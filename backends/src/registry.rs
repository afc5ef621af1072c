//! Finds backends: those linked in, and plugins on disk. Plugins are never unloaded.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::Backend;
use crate::check::Journal;
use crate::settings::{self, Settings};
use crate::table::{TABLE_VERSION, Table};

/// The name of the backend for ranks on one machine.
pub const NODE_BACKEND: &str = "shm";

/// A backend that `register_backend!` linked in.
pub struct Linked(pub Table);

inventory::collect!(Linked);

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("there is no backend named {name:?}; {}", listing(.known, .folders))]
    Unknown { name: String, known: Vec<String>, folders: Vec<PathBuf> },
    #[error("{file}: no such file")]
    Missing { file: String },
    #[error("{file}: cannot be loaded as a plugin: {cause}")]
    Unloadable { file: String, cause: String },
    #[error("{file}: not a Weft plugin: it has no symbol weft_backend_v1")]
    NotAPlugin { file: String },
    #[error("{file}: its table has version {version}, and this Weft needs version {TABLE_VERSION}")]
    Version { file: String, version: u32 },
    #[error("{file}: its table lacks the required entry `{entry}`")]
    Incomplete { file: String, entry: &'static str },
}

fn listing(known: &[String], folders: &[PathBuf]) -> String {
    let folders = folders.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(", ");
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    format!("the backends that exist are: {known} (plugins are named libweft_NAME.so, in {folders})")
}

/// A checked table, ready to open.
#[derive(Clone)]
pub struct Plugin {
    table: Table,
    path: Option<PathBuf>,
    journal: Option<&'static Journal>,
}

impl Plugin {
    /// A backend of this program, registered or not.
    pub fn of<B: Backend>() -> Self {
        Self { table: crate::export::table::<B>(), path: None, journal: None }
    }

    pub fn load(path: &Path) -> Result<Self, LoadError> {
        let file = path.display().to_string();
        // An absolute path keeps the dynamic loader from searching elsewhere.
        let Ok(path) = path.canonicalize() else { return Err(LoadError::Missing { file }) };
        // SAFETY: loading runs the file's constructors; the user chose it, or installed it, to be run.
        let library = unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL) }
            .map_err(|error| LoadError::Unloadable { file: file.clone(), cause: error.to_string() })?;
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: the contract gives the symbol this type, and its answer is null or a table.
        unsafe {
            let entry = library.get::<unsafe extern "C" fn() -> *const Table>(b"weft_backend_v1\0");
            let table = entry.map_err(|_| LoadError::NotAPlugin { file: file.clone() })?();
            Ok(Self { table: checked(table, file)?, path: Some(path), journal: None })
        }
    }

    /// Puts the checking layer in front of each instance, and has it record calls in this journal.
    pub fn checked(self, journal: &'static Journal) -> Self {
        Self { journal: Some(journal), ..self }
    }

    pub(crate) fn journal(&self) -> Option<&'static Journal> {
        self.journal
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn name(&self) -> String {
        self.text(self.table.name)
    }

    pub fn release(&self) -> String {
        self.text(self.table.release)
    }

    /// `None` if it is linked in.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    fn text(&self, text: *const c_char) -> String {
        // SAFETY: `checked` saw that the table's texts are not null, and they end with a zero byte.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
    }
}

/// Copies a plugin's table. One from an older release is shorter, and its missing entries become null.
///
/// # Safety
/// `table` is null, or begins with its size and version and is as long as it says.
unsafe fn checked(table: *const Table, file: String) -> Result<Table, LoadError> {
    if table.is_null() {
        return Err(LoadError::Unloadable { file, cause: "weft_backend_v1 returned null".into() });
    }
    // SAFETY: the caller's promise.
    let [size, version] = unsafe { table.cast::<[u32; 2]>().read() };
    if version != TABLE_VERSION {
        return Err(LoadError::Version { file, version });
    }
    let mut copy = MaybeUninit::<Table>::zeroed();
    let length = (size as usize).min(size_of::<Table>()) / size_of::<usize>() * size_of::<usize>();
    // SAFETY: whole fields are copied, within both tables, and zero is a valid value for each of the rest.
    let copy = unsafe {
        copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(table.cast(), length);
        copy.assume_init()
    };
    const { assert!(offset_of!(Table, version) == 4) };
    let required = [
        ("name", !copy.name.is_null()),
        ("release", !copy.release.is_null()),
        ("open", copy.open.is_some()),
        ("address", copy.address.is_some()),
        ("connect", copy.connect.is_some()),
        ("reserve", copy.reserve.is_some()),
        ("commit", copy.commit.is_some()),
        ("poll", copy.poll.is_some()),
        ("arm", copy.arm.is_some()),
        ("close", copy.close.is_some()),
    ];
    match required.into_iter().find(|(_, present)| !present) {
        Some((entry, _)) => Err(LoadError::Incomplete { file, entry }),
        None => Ok(copy),
    }
}

/// The backends that one rank can choose from.
pub struct Registry {
    folders: Vec<PathBuf>,
}

impl Registry {
    /// Searches `WEFT_BACKEND_PATH`, then what is linked in, then the installation.
    pub fn new(settings: &Settings) -> Self {
        let listed = settings.text(&settings::BACKEND_PATH).into_iter().flat_map(std::env::split_paths);
        Self { folders: listed.filter(|folder| !folder.as_os_str().is_empty()).collect() }
    }

    /// The backend with this name, or in this file if the text has a slash or ends in `.so`.
    pub fn find(&self, name: &str) -> Result<Plugin, LoadError> {
        if name.contains('/') || name.ends_with(".so") {
            return Plugin::load(Path::new(name));
        }
        let name = name.to_ascii_lowercase();
        let load = |folders: &[PathBuf]| {
            let mut files = folders.iter().map(|folder| folder.join(format!("libweft_{name}.so")));
            files.find(|file| file.exists()).map(|file| Plugin::load(&file))
        };
        load(&self.folders)
            .or_else(|| linked().find(|plugin| plugin.name() == name).map(Ok))
            .or_else(|| load(&installed_folders()))
            .unwrap_or_else(|| Err(LoadError::Unknown { known: self.names(), folders: self.all_folders(), name }))
    }

    /// Every backend's name, without loading any.
    pub fn names(&self) -> Vec<String> {
        let files = self.all_folders().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        let plugins = files.filter_map(|file| {
            Some(file.file_name().to_str()?.strip_prefix("libweft_")?.strip_suffix(".so")?.to_owned())
        });
        let mut names: Vec<String> = linked().map(|plugin| plugin.name()).chain(plugins).collect();
        names.sort();
        names.dedup();
        names
    }

    /// The folders of accelerators. Every start reads them, so a library that has its own looks no further.
    pub(crate) fn accelerator_folders(&self) -> Vec<PathBuf> {
        let own = own_file().map(|file| file.with_file_name("weft")).filter(|it| it.join("accelerators").is_dir());
        let installed = own.map_or_else(installed_folders, |own| vec![own]);
        self.folders.iter().chain(&installed).map(|folder| folder.join("accelerators")).collect()
    }

    fn all_folders(&self) -> Vec<PathBuf> {
        [self.folders.clone(), installed_folders()].concat()
    }
}

fn linked() -> impl Iterator<Item = Plugin> {
    inventory::iter::<Linked>.into_iter().map(|linked| Plugin { table: linked.0, path: None, journal: None })
}

/// Folders that are part of an installation: that of the library or program that holds this code, and, for a program
/// that was built elsewhere, that of the launcher that started it or of the `weft` on the `PATH`.
fn anchors() -> impl Iterator<Item = PathBuf> {
    let on_path = || {
        let path = std::env::var_os("PATH")?;
        std::env::split_paths(&path).map(|folder| folder.join("weft")).find(|file| file.is_file())
    };
    let launcher = std::env::var("WEFT_JOB_LAUNCHER_PID").ok().map(|pid| PathBuf::from(format!("/proc/{pid}/exe")));
    let files = [own_file(), launcher].into_iter().chain(std::iter::once_with(on_path)).flatten();
    files.filter_map(|file| Some(file.canonicalize().ok()?.parent()?.to_owned()))
}

/// One of Weft's own programs, which stands beside a `weft`, and not another MPI's of the same name.
pub fn installed_program(name: &str) -> Option<PathBuf> {
    let folders = anchors().flat_map(|anchor| [anchor.join("../bin"), anchor]);
    folders.filter(|folder| folder.join("weft").is_file()).map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// The `lib/weft` folders of the installations that this process can find.
pub fn installed_folders() -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = Vec::new();
    for anchor in anchors() {
        let candidates = [anchor.join("weft"), anchor.join("../lib/weft")];
        let found = candidates.iter().filter(|folder| folder.is_dir()).find_map(|folder| folder.canonicalize().ok());
        folders.extend(found.filter(|folder| !folders.contains(folder)));
    }
    folders
}

fn own_file() -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `info` when it succeeds, with a file name that lives as long as this code does.
    let name = unsafe {
        (libc::dladdr(own_file as *const c_void, info.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(info.assume_init().dli_fname))
    }?;
    // For a program, the loader knows only the name that it was called by.
    let library = Path::new(OsStr::from_bytes(name.to_bytes()));
    if name.to_string_lossy().contains(".so") { Some(library.to_owned()) } else { std::env::current_exe().ok() }
}
