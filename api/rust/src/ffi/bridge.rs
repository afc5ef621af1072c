//! A C library's communicator in the place of a launcher: the ranks learn their places and exchange their addresses over it.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use weft_core::launch::{Launcher, random_job_name};
use weft_core::{Group, Result, error};

use super::library::{Handle, Library};
use crate::job::lock;

pub(crate) struct Bridge {
    library: &'static Library,
    rank: u32,
    size: u32,
    name: String,
    /// A copy of the communicator, until the rank ends. The lock keeps the calls on it apart.
    comm: Mutex<Option<Handle>>,
    /// What this rank has put since the last fence: keys and values, each behind its length.
    outgoing: Mutex<Vec<u8>>,
    values: Mutex<HashMap<Key, Vec<u8>>>,
}

/// A rank, and the key under which it put a value.
type Key = (u32, Vec<u8>);

impl Bridge {
    /// Collective over `comm`.
    ///
    /// # Safety
    /// `comm` is a communicator of `library`, which is not finalized before this bridge is.
    pub(super) unsafe fn over(library: &'static Library, comm: Handle) -> Result<Self> {
        // SAFETY: the caller's promise.
        let mut bridge = unsafe {
            if Library::result(|flag| library.MPI_Comm_test_inter(comm, flag))? != 0 {
                return Err(error!(Comm, "the communicator is an intercommunicator; merge it first"));
            }
            let rank = Library::result(|rank| library.MPI_Comm_rank(comm, rank))?;
            let size = Library::result(|size| library.MPI_Comm_size(comm, size))? as u32;
            // Unlike a duplicate, this copies none of the program's attributes.
            let comm = Mutex::new(Some(Library::result(|copy| library.MPI_Comm_split(comm, 0, rank, copy))?));
            let (name, outgoing, values) = Default::default();
            Self { library, rank: rank as u32, size, name, comm, outgoing, values }
        };
        // All names have one length, and that of rank 0 counts.
        let own = random_job_name();
        bridge.name = String::from_utf8_lossy(&bridge.allgather(own.as_bytes())?[..own.len()]).into();
        Ok(bridge)
    }

    fn with_comm<T>(&self, call: impl FnOnce(Handle) -> Result<T>) -> Result<T> {
        lock(&self.comm).as_ref().map_or_else(|| Err(error!(Other, "the rank has ended")), |comm| call(*comm))
    }

    /// A new C communicator of these ranks, which all call this.
    pub(super) fn create(&self, group: &Group) -> Result<Handle> {
        let (library, ranks) = (self.library, group.peers().map(|peer| peer.index() as c_int).collect::<Vec<_>>());
        // SAFETY: the handles are live, and `ranks` has that many entries.
        self.with_comm(|comm| unsafe {
            let mut all = Library::result(|all| library.MPI_Comm_group(comm, all))?;
            let mut some =
                Library::result(|some| library.MPI_Group_incl(all, ranks.len() as c_int, ranks.as_ptr(), some))?;
            let made = Library::result(|made| library.MPI_Comm_create_group(comm, some, 0, made));
            library.MPI_Group_free(&raw mut some).and(library.MPI_Group_free(&raw mut all)).and(made)
        })
    }

    /// Frees what [`Bridge::create`] made, unless the rank has ended and the library may have too.
    pub(super) fn free(&self, mut made: Handle) -> Result<()> {
        // SAFETY: the library is running, and the handle is not used again.
        self.with_comm(|_| unsafe { self.library.MPI_Comm_free(&raw mut made) })
    }

    /// All ranks' bytes, end to end; each passes as many.
    fn allgather(&self, own: &[u8]) -> Result<Vec<u8>> {
        let count =
            c_int::try_from(own.len()).map_err(|_| error!(Size, "{} bytes are too many to publish", own.len()))?;
        let (mut all, byte) = (vec![0u8; own.len() * self.size as usize], self.library.constants.byte);
        // SAFETY: both buffers have the bytes that the counts say.
        self.with_comm(|comm| unsafe {
            self.library.MPI_Allgather(own.as_ptr().cast(), count, byte, all.as_mut_ptr().cast(), count, byte, comm)
        })?;
        Ok(all)
    }

    fn allgather_word(&self, own: u32) -> Result<Vec<u32>> {
        Ok(bytemuck::pod_collect_to_vec(&self.allgather(&own.to_ne_bytes())?))
    }
}

/// The bytes behind the next length.
fn take_item<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let item;
    (item, *bytes) = rest.split_at_checked(usize::from_ne_bytes(*length))?;
    Some(item)
}

/// The bridge, as the core holds it.
pub(super) struct AsLauncher(pub Arc<Bridge>);

impl Launcher for AsLauncher {
    fn rank(&self) -> u32 {
        self.0.rank
    }

    fn size(&self) -> u32 {
        self.0.size
    }

    fn job_name(&self) -> String {
        self.0.name.clone()
    }

    /// A machine goes by the first of its ranks.
    fn node_map(&self) -> Result<weft_core::launch::NodeMap> {
        let (library, mut first) = (self.0.library, self.0.rank);
        let constants = &library.constants;
        // SAFETY: the handles are live, and `first` has 4 bytes.
        self.0.with_comm(|comm| unsafe {
            let mut node = Library::result(|node| {
                library.MPI_Comm_split_type(comm, constants.shared, 0, constants.no_info, node)
            })?;
            library
                .MPI_Bcast((&raw mut first).cast(), 4, constants.byte, 0, node)
                .and(library.MPI_Comm_free(&raw mut node))
        })?;
        Ok(self.0.allgather_word(first)?.into_iter().collect())
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let mut outgoing = lock(&self.0.outgoing);
        [key.as_bytes(), value]
            .into_iter()
            .for_each(|item| outgoing.extend(item.len().to_ne_bytes().iter().chain(item)));
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        let mut own = std::mem::take(&mut *lock(&self.0.outgoing));
        let lengths = self.0.allgather_word(own.len() as u32)?;
        let Some(longest @ 1..) = lengths.iter().max().map(|length| *length as usize) else { return Ok(()) };
        own.resize(longest, 0);
        let (all, mut values) = (self.0.allgather(&own)?, lock(&self.0.values));
        for (rank, (padded, length)) in (0..).zip(all.chunks(longest).zip(lengths)) {
            let mut items = &padded[..length as usize];
            while let Some((key, value)) = take_item(&mut items).zip(take_item(&mut items)) {
                values.insert((rank, key.to_vec()), value.to_vec());
            }
        }
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let value = lock(&self.0.values).get(&(rank, key.into())).cloned();
        value.ok_or_else(|| error!(Other, "rank {rank} has published no `{key}`"))
    }

    fn finalize(&self) -> Result<()> {
        // SAFETY: the library is running, and the handle is not used again.
        lock(&self.0.comm).take().map_or(Ok(()), |mut comm| unsafe { self.0.library.MPI_Comm_free(&raw mut comm) })
    }

    fn abort(&self, status: i32) -> ! {
        // SAFETY: the handle is a predefined one. Libraries end the process even if MPI is not running.
        drop(unsafe { self.0.library.MPI_Abort(self.0.library.constants.world, status) });
        std::process::abort()
    }
}
