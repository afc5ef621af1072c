//! A backend that is sound but for the one flaw that its process's last argument names. It wraps shm.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use weft_backend::instance::{Identity, Instance, Listener};
use weft_backend::registry::Plugin;
use weft_backend::table::*;
use weft_backend::{Backend, Events, Outcome, Peer, Result, Services, Sleep};

fn has(flaw: &str) -> bool {
    static FLAW: LazyLock<String> = LazyLock::new(|| std::env::args().next_back().unwrap());
    *FLAW == flaw
}

/// A message that stands for the hang-up of a socket.
const FAREWELL: &[u8] = b"this rank has closed";

pub struct Flawed {
    shm: Instance,
    key: Key,
    longest: usize,
    loan: Vec<u8>,
    commits: usize,
    queues: BTreeMap<Peer, VecDeque<Vec<u8>>>,
    undrained: BTreeSet<Peer>,
    overtaken: Option<Vec<u8>>,
    late_puts: Vec<(Instant, Transfer, Vec<u8>)>,
    completions: Vec<u64>,
    silent: UnixDatagram,
    /// A message whose body has not been read yet: its peer, its head, and the body's address and length.
    unread: Option<(Peer, [u8; HEAD], usize, usize)>,
}

struct Relay<'a, 'b>(&'a mut Events<'b>);

impl Listener for Relay<'_, '_> {
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        if bytes == FAREWELL {
            self.0.lost(from, "it has closed");
            return true;
        }
        self.0.message(if has("confuses-senders") && from.index() == 5 { from.sibling(4) } else { from }, bytes)
    }

    fn drained(&mut self, _: Peer) {}

    fn completed(&mut self, _: u64) {}

    fn lost(&mut self, peer: Peer, cause: &str) {
        if !has("hides-deaths") {
            self.0.lost(peer, cause);
        }
    }
}

impl Flawed {
    /// True if nothing is left for the peer.
    fn pump(&mut self, peer: Peer) -> Result<bool> {
        let queue = self.queues.entry(peer).or_default();
        while let Some(bytes) = queue.front() {
            let Some(room) = self.shm.reserve(peer, bytes.len())? else { return Ok(false) };
            room.copy_from_slice(bytes);
            self.shm.commit(peer, bytes.len())?;
            queue.pop_front();
        }
        Ok(true)
    }

    /// Has a transfer that shm has done reported by `poll`.
    fn report_later(&mut self, outcome: Outcome, token: u64) -> Outcome {
        if outcome != Outcome::Done {
            return outcome;
        }
        self.completions.push(if has("cuts-tokens") { token & 0xffff_ffff } else { token });
        Outcome::Started
    }
}

impl Backend for Flawed {
    const NAME: &'static CStr = c"flawed";

    fn open(services: Services) -> Result<(Self, Capabilities)> {
        let (own, job_size, node_size, key) =
            (services.own(), services.job_size(), services.node_size(), services.key());
        let identity = Identity { own, job_size, node_size, key, crowded: true, settings: Default::default() };
        let shm = Instance::open(&Plugin::of::<weft_shm::Shm>(), identity)?;
        let mut can = *shm.capabilities();
        if has("adds-in-two-steps") || has("adds-32-bits") {
            (can.features, can.atomics) = (can.features | FEATURE_ATOMICS, 1 << ATOMIC_ADD);
        }
        can.in_place_from = if has("reads-a-body-late") { 1000 } else { 0 };
        let flawed = Self {
            shm,
            key,
            longest: can.max_message,
            loan: Vec::new(),
            commits: 0,
            queues: BTreeMap::new(),
            undrained: BTreeSet::new(),
            overtaken: None,
            late_puts: Vec::new(),
            completions: Vec::new(),
            silent: UnixDatagram::unbound()?,
            unread: None,
        };
        Ok((flawed, can))
    }

    fn address(&mut self) -> Result<Vec<u8>> {
        Ok([&self.key.bytes[..], &self.shm.address()?].concat())
    }

    fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()> {
        let key = if has("needs-no-key") { Key { bytes: address[..16].try_into()? } } else { key };
        Ok(self.shm.connect(peer, &address[16..], key)?)
    }

    fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        if let Some((to, head, body, length)) = self.unread.take() {
            // SAFETY: this is the flaw. The suite still has the memory, for its next message.
            let body = unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(body), length) };
            self.queues.entry(to).or_default().push_back([&head, body].concat());
        }
        let others_wait = has("has-one-queue") && self.queues.values().any(|queue| !queue.is_empty());
        if (!self.pump(peer)? || others_wait) && !has("is-never-busy") {
            return Ok(None);
        }
        self.loan = vec![0; length];
        Ok(Some(&mut self.loan))
    }

    fn commit(&mut self, peer: Peer, length: usize) -> Result<Outcome> {
        let mut bytes = std::mem::take(&mut self.loan);
        bytes.truncate(if has("sends-the-whole-loan") { usize::MAX } else { length });
        if has("corrupts") && length == self.longest {
            bytes[length - 1] ^= 1;
        }
        if has("corrupts-and-closes-slowly") && length == 200 {
            bytes[0] ^= 1;
        }
        self.commits += 1;
        let queue = self.queues.entry(peer).or_default();
        match self.commits == 1234 {
            true if has("drops") => {}
            false if has("drops-one-early") && self.commits == 200 => {}
            false if has("reorders-rarely") && self.commits == 50_000 => self.overtaken = Some(bytes),
            true if has("duplicates") => queue.extend([bytes.clone(), bytes]),
            true if has("reorders") => self.overtaken = Some(bytes),
            true if has("crashes") => std::process::abort(),
            true if has("panics") => panic!("on purpose"),
            _ => queue.extend([bytes].into_iter().chain(self.overtaken.take())),
        }
        if has("says-done-early") || self.pump(peer)? {
            return Ok(Outcome::Done);
        }
        self.undrained.insert(peer);
        Ok(Outcome::Started)
    }

    unsafe fn send_in_place(&mut self, peer: Peer, head: &[u8; HEAD], body: &[u8]) -> Result<Outcome> {
        if self.reserve(peer, HEAD)?.is_none() {
            return Ok(Outcome::Busy);
        }
        self.unread = Some((peer, *head, body.as_ptr().expose_provenance(), body.len()));
        Ok(Outcome::Done)
    }

    fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        self.shm.poll(&mut Relay(events))?;
        for peer in self.queues.keys().copied().collect::<Vec<_>>() {
            if self.pump(peer)? && self.undrained.remove(&peer) {
                events.drained(peer);
            }
        }
        for (_, transfer, mut bytes) in self.late_puts.extract_if(.., |(due, ..)| *due < Instant::now()) {
            // SAFETY: the bytes are this put's own copy, and shm needs no region or key.
            unsafe { self.shm.put(&Transfer { local: bytes.as_mut_ptr(), ..transfer }) }?;
        }
        self.completions.drain(..).for_each(|token| events.completed(token));
        Ok(())
    }

    fn arm(&mut self) -> Result<Sleep> {
        let emptied = self.undrained.iter().any(|peer| self.queues[peer].is_empty());
        if has("never-rests") || emptied || !self.completions.is_empty() {
            return Ok(Sleep::Pending);
        }
        if has("has-a-window-in-arm") && self.shm.arm()? != Sleep::Pending {
            // A message that comes between the look for work and the raising of the flag wakes nobody.
            std::thread::sleep(Duration::from_nanos(1));
            let sleep = self.shm.arm()?;
            return Ok(if sleep == Sleep::Pending { Sleep::On(self.silent.as_raw_fd()) } else { sleep });
        }
        let deaf = has("sleeps-through-messages") || has("sleeps-through-room") && !self.undrained.is_empty();
        Ok(if deaf { Sleep::On(self.silent.as_raw_fd()) } else { self.shm.arm()? })
    }

    fn close(mut self) {
        // Only the rank that fails is slow.
        if has("corrupts-and-closes-slowly") && self.queues.keys().all(|peer| peer.index() == 0) {
            for peer in self.queues.keys().copied().collect::<Vec<_>>() {
                self.queues.insert(peer, [FAREWELL.into()].into());
                self.pump(peer).unwrap();
            }
            std::thread::sleep(Duration::from_secs(5));
        }
        while has("waits-in-close") && !self.undrained.is_empty() {
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    unsafe fn register(&mut self, base: *mut u8, length: usize, write: bool, key: &mut Vec<u8>) -> Result<Option<u64>> {
        // SAFETY: the caller's promise is the same.
        Ok(unsafe { self.shm.register(base, length, write, key) }?.filter(|_| !has("claims-what-it-lacks")))
    }

    unsafe fn put(&mut self, transfer: &Transfer) -> Result<Outcome> {
        if has("refuses-peers") {
            return Ok(Outcome::Refused);
        }
        if has("flushes-nothing") {
            // SAFETY: the caller's promise.
            let bytes = unsafe { std::slice::from_raw_parts(transfer.local, transfer.length) }.to_vec();
            self.late_puts.push((Instant::now() + Duration::from_millis(500), *transfer, bytes));
            return Ok(Outcome::Done);
        }
        let length = if has("puts-whole-words") { transfer.length.next_multiple_of(8) } else { transfer.length };
        let length = if has("cuts-lengths") { length & 0xff_ffff } else { length };
        // SAFETY: the caller's promise is the same, and the case has a margin for the flaw.
        let outcome = unsafe { self.shm.put(&Transfer { length, ..*transfer }) }?;
        Ok(self.report_later(outcome, transfer.token))
    }

    unsafe fn get(&mut self, transfer: &Transfer) -> Result<Outcome> {
        if has("refuses-peers") {
            return Ok(Outcome::Refused);
        }
        let length = if has("gets-one-page") { transfer.length.min(4096) } else { transfer.length };
        // SAFETY: the caller's promise is the same.
        let outcome = unsafe { self.shm.get(&Transfer { length, ..*transfer }) }?;
        Ok(self.report_later(outcome, transfer.token))
    }

    fn flush(&mut self, peer: Peer, token: u64) -> Result<Outcome> {
        Ok(if has("refuses-flushes") { Outcome::Refused } else { self.shm.flush(peer, token)? })
    }

    unsafe fn fetch_and_op(&mut self, atomic: &Atomic) -> Result<Outcome> {
        let (Atomic { peer, remote, key, key_length, token, .. }, mut word) = (*atomic, 0u64);
        let (word, length) = (&raw mut word, atomic.width as usize);
        let transfer = Transfer { peer, local: word.cast(), local_region: 0, remote, key, key_length, length, token };
        // SAFETY: the caller's promise covers the remote word and `before`.
        unsafe {
            self.shm.get(&transfer)?;
            atomic.before.write(*word);
            *word =
                (*word).wrapping_add(if has("adds-32-bits") { atomic.operand & 0xffff_ffff } else { atomic.operand });
            std::thread::sleep(Duration::from_millis(1));
            Ok(self.shm.put(&transfer)?)
        }
    }

    fn create_segment(&mut self, length: usize, name: &mut Vec<u8>) -> Result<Option<NonNull<u8>>> {
        // SAFETY: a segment has at least one byte.
        let soil = |base: &NonNull<u8>| unsafe { base.write(has("reuses-segments").into()) };
        Ok(self.shm.create_segment(length, name)?.inspect(soil))
    }

    fn map_segment(&mut self, peer: Peer, name: &[u8], length: usize) -> Result<Option<NonNull<u8>>> {
        Ok(if has("refuses-peers") { None } else { self.shm.map_segment(peer, name, length)? })
    }

    unsafe fn unmap_segment(&mut self, base: NonNull<u8>, length: usize) -> Result<()> {
        if has("never-unmaps") {
            return Ok(());
        }
        // SAFETY: the caller's promise is the same.
        Ok(unsafe { self.shm.unmap_segment(base, length) }?)
    }

    fn wake(&mut self, peer: Peer) -> Result<()> {
        if has("wakes-no-one") { Ok(()) } else { Ok(self.shm.wake(peer)?) }
    }

    fn team_create(&mut self, members: &[Peer], setup: &mut Vec<u8>) -> Result<Option<u64>> {
        Ok(self.shm.team_create(members, setup)?)
    }

    fn team_join(&mut self, team: u64, setups: &[u8]) -> Result<Outcome> {
        Ok(self.shm.team_join(team, setups)?)
    }

    unsafe fn team_start(&mut self, team: u64, collective: &Collective) -> Result<Outcome> {
        if has("skips-barriers") && collective.operation == COLLECTIVE_BARRIER {
            return Ok(Outcome::Done);
        }
        let check = if has("ignores-checks") { 0 } else { collective.check };
        let root = if has("has-one-root") { 0 } else { collective.root };
        // SAFETY: the caller's promise is the same; the first operation with a root is a broadcast, where all have buffers.
        Ok(unsafe { self.shm.team_start(team, &Collective { check, root, ..*collective }) }?)
    }

    fn team_test(&mut self, team: u64) -> Result<Outcome> {
        Ok(self.shm.team_test(team)?)
    }

    fn team_destroy(&mut self, team: u64) -> Result<()> {
        Ok(self.shm.team_destroy(team)?)
    }
}

// SAFETY: the pointers in its late puts are not followed.
unsafe impl Send for Flawed {}
