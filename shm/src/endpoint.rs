//! One rank's messages: connecting, polling, sleeping, and the upkeep that the fast paths leave out.

use std::io;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use weft_backend::table::HEAD;
use weft_backend::{Events, Key, Level, Peer, Result, Services, Sleep};

use crate::arena::{Arena, FileId, Segment, SegmentName};
use crate::bell::{self, Bell};
use crate::copy::Reach;
use crate::inbox::Receiver;
use crate::link::{Address, LAYOUT, Link};
use crate::machine::{self, fence};
use crate::outbox::{Outbox, unconnected};
use crate::tuning::Tuning;
use crate::watch::Watch;

/// Polls between two looks at the clock.
const POLLS_PER_TURN: u32 = 128;
/// How often a rank that does not sleep asks the kernel for news. One that stays awake this long stops all fences.
const UPKEEP: Duration = Duration::from_millis(10);
/// Where peers outnumber private rings, a sender earns one with this many messages.
const PATIENCE: u32 = 64;

pub struct Endpoint {
    pub outbox: Outbox,
    /// One until heavy fences reach this process.
    unenrolled: u32,
    /// Polls until the next call of `upkeep`.
    countdown: u32,
    receiver: Receiver,
    pub arena: Arena,
    bell: Bell,
    watch: Watch,
    pub address: Address,
    pub services: Services,
    pub tuning: Tuning,
    /// Peers whose arenas have been asked for.
    asked: Vec<Peer>,
    /// Peers that have ended, and are yet to be reported.
    ended: Vec<Peer>,
    armed: bool,
    /// Whether `arm` was called since the kernel was last asked for news, which was at `checked`.
    slept: bool,
    checked: Duration,
    /// Whether the kernel makes heavy fences for this rank; unknown until one is needed.
    can_fence: Option<bool>,
}

fn now() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
}

impl Endpoint {
    pub fn new(services: Services, tuning: Tuning) -> Result<Self> {
        static PROCESS: OnceLock<u64> = OnceLock::new();
        let no_memory = |error| format!("cannot make shared memory: {error}");
        let mut arena = Arena::new().map_err(no_memory)?;
        let receiver = Receiver::new(&mut arena, &tuning, services.key()).map_err(no_memory)?;
        let bell = Bell::new(services.key()).map_err(|error| format!("cannot make a Unix socket: {error}"))?;
        let process = bell::random()?;
        let address = Address {
            layout: LAYOUT,
            bell: bell.number(),
            process: *PROCESS.get_or_init(|| process),
            network: rustix::fs::stat("/proc/thread-self/ns/net").map_or(0, |namespace| namespace.st_ino),
            arena: FileId::of(rustix::fs::fstat(arena.file())?),
            pid: std::process::id() as i32,
            descriptor: arena.descriptor(),
            rings: tuning.rings as u64,
        };
        Ok(Self {
            outbox: Outbox::new(services.own(), services.job_size()),
            unenrolled: 1,
            countdown: POLLS_PER_TURN,
            receiver,
            arena,
            bell,
            watch: Watch::default(),
            address,
            services,
            tuning,
            asked: Vec::new(),
            ended: Vec::new(),
            armed: false,
            slept: false,
            checked: now(),
            can_fence: None,
        })
    }

    pub fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()> {
        if self.outbox.links.get(peer).is_some() {
            return Err(format!("{peer} is connected already").into());
        }
        let address = bytemuck::try_pod_read_unaligned::<Address>(address).ok().filter(|it| it.layout == LAYOUT);
        let address =
            address.ok_or_else(|| format!("the address of {peer} is not from this release of the backend"))?;
        if address.network != self.address.network && address.network != 0 && self.address.network != 0 {
            return Err(
                format!("{peer} is in another network namespace, and could not be woken; set WEFT_SHM=off").into()
            );
        }
        let few = u64::from(self.services.node_size()) <= address.rings + 1;
        let mut link = Link::new(address, key, if few { 0 } else { PATIENCE });
        let is_thread = (address.process, address.pid) == (self.address.process, self.address.pid);
        let arena = address.arena.open(address.pid, address.descriptor).filter(|_| self.tuning.through_proc);
        if let Some(arena) = &arena {
            link.attach(arena.as_fd()).map_err(|error| format!("cannot map the memory of {peer}: {error}"))?;
            if !link.inbox.as_ref().is_some_and(|inbox| inbox.has_key(key)) {
                return Err(format!("that is not the key of {peer}'s job").into());
            }
        } else if bell::is_gone(address.bell) {
            self.end(peer);
        } else {
            self.services.log(Level::Info, &format!("{peer}'s memory is not opened through /proc, so it is asked for"));
            link.ask(&self.bell);
            self.asked.push(peer);
        }
        // Only a process id that led to the peer's arena is known to be the peer's in this namespace.
        let pid = arena.map(|_| address.pid);
        if self.tuning.one_copy {
            link.reach = if is_thread { Reach::Direct } else { pid.map_or(Reach::None, Reach::Kernel) };
        }
        if !is_thread {
            let watched = self.watch.add(peer, pid, address.bell, self.bell.socket());
            watched.map_err(|error| format!("cannot watch the process of {peer}: {error}"))?;
        }
        self.outbox.links.get_or_insert_with(peer, || link);
        Ok(())
    }

    pub fn link(&mut self, peer: Peer) -> Result<&mut Link> {
        self.outbox.links.get_mut(peer).ok_or_else(|| unconnected(peer))
    }

    /// Maps a segment of a peer's arena, or of this rank's. `None` if it is out of reach.
    pub fn map_segment(&self, peer: Peer, name: SegmentName, length: usize) -> io::Result<Option<Segment>> {
        match self.outbox.links.get(peer) {
            _ if peer == self.services.own() => Segment::map(self.arena.file(), name, length),
            Some(link) => link.map_segment(name, length),
            None => Ok(None),
        }
    }

    /// # Safety
    /// It follows a loan of at least `length` bytes for this peer.
    #[inline(always)]
    pub unsafe fn commit(&mut self, peer: Peer, length: usize) {
        // SAFETY: the caller's promise.
        if !unsafe { self.outbox.commit(length) }.is_calm(self.unenrolled) {
            self.wake_peer(peer);
        }
    }

    #[inline(always)]
    pub fn send_short(&mut self, peer: Peer, head: &[u8; HEAD], body: &[u8]) -> bool {
        let Some(link) = self.outbox.send_short(peer, head, body) else { return false };
        // SAFETY: the link is the outbox's, and has its inbox.
        let (link, inbox) = unsafe { (link.as_ref(), link.as_ref().inbox.as_ref().unwrap_unchecked()) };
        if !inbox.attention.is_calm(self.unenrolled) {
            self.wake_link(link);
        }
        true
    }

    /// Like `wake_peer`.
    #[inline(never)]
    extern "C" fn wake_link(&self, link: &Link) {
        self.wake([link]);
    }

    /// It cannot unwind, so its callers need not keep anything for that case.
    #[inline(never)]
    pub extern "C" fn wake_peer(&self, peer: Peer) {
        self.wake(self.outbox.links.get(peer));
    }

    /// Follows a store that these peers may await.
    #[inline]
    pub fn wake<'a>(&self, links: impl IntoIterator<Item = &'a Link>) {
        let mut fenced = false;
        for link in links {
            match &link.inbox {
                Some(inbox) if inbox.attention.is_calm(self.unenrolled) => {}
                Some(inbox) => {
                    if !std::mem::replace(&mut fenced, true) {
                        fence(SeqCst);
                    }
                    if inbox.attention.claim_wake() {
                        self.bell.ring(link.address.bell);
                    }
                }
                None => self.bell.ring(link.address.bell),
            }
        }
    }

    /// The fast path of `poll`: a short message in the first private ring, which ends the caller's wait.
    #[inline(always)]
    pub fn poll_short(&mut self, events: &mut Events<'_>) -> bool {
        self.countdown -= 1;
        if self.countdown == 0 {
            return false;
        }
        let Some(more_wanted) = self.receiver.deliver_short(events, || self.outbox.expect_send()) else { return false };
        // An owner that is not enrolled never lets its word fall to zero.
        if !more_wanted && self.receiver.inbox.attention.is_calm(0) {
            return true;
        }
        self.after_short(more_wanted)
    }

    #[inline(never)]
    extern "C" fn after_short(&self, more_wanted: bool) -> bool {
        if !self.receiver.inbox.attention.is_calm(0) {
            self.release_waiters();
        }
        !more_wanted
    }

    /// Follows a `poll_short` that has answered false.
    #[inline(always)]
    pub fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        if self.countdown == 0 {
            self.upkeep(events)?;
        }
        if self.receiver.deliver(&mut self.outbox.trays, events) && !self.receiver.inbox.attention.is_calm(0) {
            self.release_waiters();
        }
        Ok(())
    }

    #[inline(never)]
    fn release_waiters(&self) {
        self.receiver.inbox.attention.release_waiters(|waiter| self.bell.ring(waiter));
    }

    #[cold]
    fn upkeep(&mut self, events: &mut Events<'_>) -> Result<()> {
        self.countdown = POLLS_PER_TURN;
        // If no sender ended the sleep, the kernel may have.
        let unexplained = std::mem::take(&mut self.armed) && !self.receiver.inbox.attention.wake_up();
        let now = now();
        let due = now >= self.checked + UPKEEP;
        if due {
            self.checked = now;
            if !std::mem::take(&mut self.slept) {
                self.relax();
            }
            self.asked.iter().filter_map(|peer| self.outbox.links.get(*peer)).for_each(|link| link.ask(&self.bell));
            self.ended.extend(self.outbox.stuck());
        }
        if (due || unexplained || !self.asked.is_empty()) && self.watch.check(&mut self.ended) {
            self.answer_bell()?;
        }
        let mut made_room = self.receiver.be_fair(&mut self.outbox.trays, events);
        while let Some(peer) = self.ended.pop() {
            self.receiver.drain(peer, &mut self.outbox.trays, events);
            made_room = true;
            self.report(peer, events);
        }
        if made_room {
            self.release_waiters();
        }
        Ok(())
    }

    /// Lets this rank's sends, and its senders', go without fences.
    fn relax(&mut self) {
        if self.services.crowded() {
            return;
        }
        machine::enrol();
        if machine::enrolled() {
            self.unenrolled = 0;
            if *self.can_fence.get_or_insert_with(machine::heavy_fence) {
                self.receiver.inbox.attention.relax();
            }
        }
    }

    fn end(&mut self, peer: Peer) {
        self.ended.push(peer);
        self.countdown = 1;
    }

    fn report(&mut self, peer: Peer, events: &mut Events<'_>) {
        self.asked.retain(|asked| *asked != peer);
        let Some(link) = self.outbox.links.get_mut(peer).filter(|link| !link.is_gone()) else { return };
        let (pid, reached) = (link.address.pid, link.inbox.is_some());
        let stuck = link.is_full();
        // Half of them lie in the memory that is about to be unmapped.
        self.outbox.trays.remove(peer);
        match (link.sever(), reached) {
            (true, _) if stuck => events.lost(peer, "it has ended, and left messages from this rank unread"),
            (true, _) => {}
            (false, true) => events.lost(peer, &format!("its process ({pid}) has died")),
            (false, false) => events.lost(peer, &format!("its process ({pid}) ended before this rank reached it")),
        }
    }

    fn answer_bell(&mut self) -> Result<()> {
        for arena in self.bell.answer(self.arena.file()) {
            let is_owner = |peer: &Peer| self.outbox.links.get(*peer).is_some_and(|link| link.address.arena.is(&arena));
            if let Some(place) = self.asked.iter().position(is_owner) {
                let peer = self.asked.swap_remove(place);
                self.link(peer)?.accept(arena).map_err(|error| format!("cannot map the memory of {peer}: {error}"))?;
            }
        }
        Ok(())
    }

    /// Whether this rank may be asleep, or about to be.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.armed
    }

    pub fn arm(&mut self) -> Result<Sleep> {
        if self.receiver.is_ready() {
            return Ok(Sleep::Pending);
        }
        // Old rings are cleared here, and not on waking, where the program would wait for it.
        self.answer_bell()?;
        (self.armed, self.slept, self.countdown) = (true, true, 1);
        let will_be_rung = self.receiver.inbox.attention.fall_asleep() && self.asked.is_empty();
        let (has_room, will_hear_of_room) = self.outbox.await_room(self.bell.number());
        self.ended.extend(self.outbox.stuck());
        Ok(match (self.receiver.is_ready() || has_room || !self.ended.is_empty(), will_be_rung && will_hear_of_room) {
            (true, _) => Sleep::Pending,
            (false, true) => Sleep::On(self.watch.descriptor(self.bell.socket())),
            (false, false) => Sleep::Unsupported,
        })
    }

    pub fn close(&self) {
        self.receiver.close();
        self.release_waiters();
    }
}
