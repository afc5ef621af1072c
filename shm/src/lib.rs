//! Weft's backend for ranks on one machine, be they processes or threads.
//!
//! Messages go through rings in the receiver's memory, long data is copied straight between the ranks' own buffers, and
//! windows and collectives use segments that all members map. `docs/shared-memory.md` gives the design and the
//! settings.

mod arena;
mod claims;
mod connection;
mod copy;
mod doorbell;
mod endpoint;
mod inbox;
mod liveness;
mod machine;
mod outbox;
mod ring;
mod sleep_flags;
mod team;
mod tuning;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io;
use std::ptr::NonNull;

use weft_backend::table::*;
use weft_backend::{Backend, Events, Outcome, Peer, Result, Services, Sleep};

use crate::arena::Segment;
use crate::copy::{Direction, OneCopy};
use crate::endpoint::Endpoint;
use crate::team::{Team, Teams};
use crate::tuning::Tuning;

weft_backend::register_backend!(Shm);
#[cfg(feature = "plugin")]
weft_backend::export_backend!(Shm);

/// The backend named `shm`.
pub struct Shm {
    endpoint: Endpoint,
    segments: BTreeMap<NonNull<u8>, Segment>,
    teams: Teams,
}

// SAFETY: every pointer in it leads into mappings or boxes that it owns, none of which is tied to a thread.
unsafe impl Send for Shm {}

impl Shm {
    /// # Safety
    /// As for [`Backend::put`].
    unsafe fn transfer(&mut self, direction: Direction, transfer: &Transfer) -> Result<Outcome> {
        let Transfer { peer, local, remote, length, .. } = *transfer;
        let connection = self.endpoint.connection(peer)?;
        if connection.one_copy == OneCopy::None {
            return Ok(Outcome::Refused);
        }
        // SAFETY: this is the call that was given the transfer.
        let shift = unsafe { transfer.key() }.try_into().ok().filter(|_| connection.one_copy != OneCopy::Direct);
        let mapped =
            shift.and_then(|shift| connection.view(remote.wrapping_add(u64::from_ne_bytes(shift)) as usize, length));
        let (method, remote) =
            mapped.map_or((connection.one_copy, remote), |here| (OneCopy::Direct, here.expose_provenance() as u64));
        // SAFETY: the caller's promise, which holds for any mapping of the peer's bytes.
        let Err(error) = (unsafe { method.copy(direction, local, remote, length) }) else {
            return Ok(Outcome::Done);
        };
        // A fault is about these pages, which may be a device's. Anything else will hold for the next ones too.
        if error.raw_os_error() != Some(libc::EFAULT) {
            connection.one_copy = OneCopy::None;
            self.endpoint.services.log(Level::Info, &format!("no one-copy transfers with {peer}: {error}"));
        }
        Ok(Outcome::Refused)
    }

    /// Holds a segment until it is unmapped. The core has other ways, so a failure is a refusal.
    fn keep(&mut self, segment: io::Result<Option<Segment>>, length: usize) -> Option<NonNull<u8>> {
        let log = |error: &_| self.endpoint.services.log(Level::Info, &format!("cannot share {length} bytes: {error}"));
        let segment = segment.inspect_err(log).ok()??;
        Some(self.segments.entry(segment.base()).or_insert(segment).base())
    }
}

/// The process that started this machine's ranks. Under srun, Hydra and prterun that is the parent.
fn launcher(services: &Services) -> Option<usize> {
    let is_launched = ["PMI_RANK", "PMIX_RANK"].iter().any(|name| std::env::var_os(name).is_some());
    // Every process descends from the first.
    let parent = Some(std::os::unix::process::parent_id() as usize).filter(|parent| is_launched && *parent > 1);
    services.number("WEFT_JOB_LAUNCHER_PID").or(parent)
}

impl Backend for Shm {
    const NAME: &'static CStr = c"shm";
    const RELEASE: &'static CStr = match CStr::from_bytes_with_nul(concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes())
    {
        Ok(release) => release,
        Err(_) => panic!("a version has no zero byte"),
    };

    fn open(services: Services) -> Result<(Self, Capabilities)> {
        let tuning = Tuning::new(&services);
        if let Some(launcher) = launcher(&services).filter(|_| tuning.one_copy) {
            copy::admit_descendants_of(launcher);
        }
        let mut can = Capabilities::new(ring::MAX_MESSAGE);
        can.max_key = size_of::<u64>();
        can.piece = tuning.piece;
        can.eager_limit = tuning.eager_limit;
        can.split_from = tuning.split_from;
        can.stream_limit = tuning.stream_limit;
        can.remote_from = tuning.one_copy_from;
        can.features = FEATURE_REMOTE_MEMORY | FEATURE_MAPPED_MEMORY | FEATURE_DEATH_NOTICE | FEATURE_COLLECTIVES;
        can.collectives = (COLLECTIVE_BARRIER..=COLLECTIVE_EXSCAN).map(|operation| 1 << operation).sum();
        can.set_provider("memfd");
        Ok((
            Self { endpoint: Endpoint::new(services, tuning)?, segments: BTreeMap::new(), teams: Teams::default() },
            can,
        ))
    }

    fn address(&mut self) -> Result<Vec<u8>> {
        Ok(bytemuck::bytes_of(&self.endpoint.address).to_vec())
    }

    fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()> {
        self.endpoint.connect(peer, address, key)
    }

    #[inline(always)]
    fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        // SAFETY: the endpoint lends `length` bytes, which nobody else touches until `commit`.
        Ok(self
            .endpoint
            .outbox
            .reserve(peer, length)?
            .map(|room| unsafe { std::slice::from_raw_parts_mut(room, length) }))
    }

    #[inline(always)]
    fn commit(&mut self, peer: Peer, length: usize) -> Result<Outcome> {
        // SAFETY: the contract makes this the call after a loan of at least `length` bytes.
        unsafe { self.endpoint.commit(peer, length) };
        Ok(Outcome::Done)
    }

    #[inline(always)]
    fn send_at_once(&mut self, peer: Peer, head: &[u8; HEAD], body: &[u8]) -> bool {
        self.endpoint.send_short(peer, head, body)
    }

    #[inline(always)]
    fn poll_at_once(&mut self, events: &mut Events<'_>) -> bool {
        self.endpoint.poll_short(events)
    }

    #[inline(always)]
    fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        self.endpoint.poll(events)
    }

    fn arm(&mut self) -> Result<Sleep> {
        self.teams.arm();
        self.endpoint.arm()
    }

    fn close(self) {
        self.endpoint.close();
        // What the core has not unmapped is memory that the program may still read.
        self.segments.into_values().for_each(std::mem::forget);
    }

    /// Only memory in a segment has a key: what turns its addresses into offsets in the arena.
    unsafe fn register(&mut self, base: *mut u8, length: usize, _: bool, key: &mut Vec<u8>) -> Result<Option<u64>> {
        let segment = NonNull::new(base).and_then(|base| self.segments.range(..=base).next_back());
        if let Some(offset) = segment.and_then(|(_, segment)| segment.offset_of(base, length)) {
            key.extend(offset.wrapping_sub(base.addr() as u64).to_ne_bytes());
        }
        Ok(Some(0))
    }

    unsafe fn put(&mut self, transfer: &Transfer) -> Result<Outcome> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Direction::Write, transfer) }
    }

    unsafe fn get(&mut self, transfer: &Transfer) -> Result<Outcome> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Direction::Read, transfer) }
    }

    fn flush(&mut self, _: Peer, _: u64) -> Result<Outcome> {
        machine::fence(std::sync::atomic::Ordering::SeqCst);
        Ok(Outcome::Done)
    }

    fn create_segment(&mut self, length: usize, name: &mut Vec<u8>) -> Result<Option<NonNull<u8>>> {
        let made = self.endpoint.arena.create_segment(length);
        name.extend(made.iter().flat_map(|(_, name)| bytemuck::bytes_of(name)));
        Ok(self.keep(made.map(|(segment, _)| Some(segment)), length))
    }

    fn map_segment(&mut self, peer: Peer, name: &[u8], length: usize) -> Result<Option<NonNull<u8>>> {
        let name = bytemuck::try_pod_read_unaligned(name).map_err(|_| "a segment's name has 16 bytes")?;
        let segment = self.endpoint.map_segment(peer, name, length);
        Ok(self.keep(segment, length))
    }

    unsafe fn unmap_segment(&mut self, base: NonNull<u8>, _: usize) -> Result<()> {
        self.segments.remove(&base).map(drop).ok_or_else(|| "no segment is mapped at that address".into())
    }

    fn wake(&mut self, peer: Peer) -> Result<()> {
        self.endpoint.wake_peer(peer);
        Ok(())
    }

    fn team_create(&mut self, members: &[Peer], setup: &mut Vec<u8>) -> Result<Option<u64>> {
        Ok(self.teams.add(|| Team::create(&mut self.endpoint, members, setup)))
    }

    fn team_join(&mut self, team: u64, setups: &[u8]) -> Result<Outcome> {
        self.teams.get(team)?.join(&self.endpoint, setups)
    }

    #[inline(always)]
    unsafe fn team_start(&mut self, team: u64, collective: &Collective) -> Result<Outcome> {
        // SAFETY: the caller's promise.
        unsafe { self.teams.start(team, &self.endpoint, collective) }
    }

    #[inline(always)]
    fn team_test(&mut self, team: u64) -> Result<Outcome> {
        Ok(self.teams.get(team)?.test(&self.endpoint))
    }

    fn team_destroy(&mut self, team: u64) -> Result<()> {
        self.teams.destroy(team)
    }
}
