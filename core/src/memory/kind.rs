//! Memory kinds. Finding and binding them takes hwloc, so that is left to a library of the installed tree, which is loaded
//! on first use.

use std::sync::LazyLock;

use libloading::Library;
use weft_backend::registry::installed_folders;

use super::Block;

const FILE: &str = "memory-kinds.so";

type Bind = unsafe extern "C" fn(*const u8, usize, bool, usize, *mut [u8; 256]) -> bool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The nearest ordinary memory; any memory if that cannot be had.
    Ddr,
    /// The nearest high-bandwidth memory, or none.
    Hbm,
}

/// Like a plugin, the library belongs to the process and is never unloaded.
static BIND: LazyLock<Result<(Library, Bind), String>> = LazyLock::new(|| {
    let file = installed_folders().into_iter().map(|folder| folder.join(FILE)).find(|file| file.is_file());
    let file = file.ok_or(format!("this Weft was built without hwloc, and has no lib/weft/{FILE}"))?;
    // SAFETY: it is Weft's own library, and this is the type of its one function.
    let loaded =
        unsafe { Library::new(file).and_then(|library| Ok((*library.get::<Bind>(b"weft_bind_memory")?, library))) };
    loaded.map(|(bind, library)| (library, bind)).map_err(|cause| cause.to_string())
});

impl Kind {
    /// Binds a block that nobody has touched. Returns the name of the node, or why it could not.
    pub(super) fn bind(self, block: &Block) -> Result<String, String> {
        let ((_, bind), mut text) = (BIND.as_ref()?, [0; 256]);
        // SAFETY: the block is mapped.
        let bound =
            unsafe { bind(block.base(), block.len(), self == Self::Hbm, rustix::thread::sched_getcpu(), &mut text) };
        let text = String::from_utf8_lossy(&text).trim_end_matches('\0').to_owned();
        if bound { Ok(text) } else { Err(text) }
    }
}
