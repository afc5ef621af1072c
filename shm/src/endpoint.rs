//! One rank's messages: connecting, polling, sleeping, and the housekeeping that the fast paths leave out.

use std::io;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use weft_backend::table::HEAD;
use weft_backend::{Events, Key, Level, Peer, Result, Services, Sleep};

use crate::arena::{Arena, FileId, Segment, SegmentName};
use crate::connection::{Address, Connection, LAYOUT};
use crate::copy::OneCopy;
use crate::doorbell::{self, Doorbell};
use crate::inbox::Receiver;
use crate::liveness::Liveness;
use crate::machine::{self, fence};
use crate::outbox::{Outbox, unconnected};
use crate::tuning::Tuning;

/// Polls between two looks at the clock.
const POLLS_PER_TURN: u32 = 128;
/// The same at first, so that a rank that seldom polls does not keep its fences for long.
const POLLS_TO_FIRST_TURN: u32 = 32;
/// How often a rank that does not sleep checks its socket and its peers' processes. Once it has stayed awake this long,
/// its senders may skip their fences.
const HOUSEKEEPING: Duration = Duration::from_millis(10);
/// Where peers outnumber private rings, a sender is given one after this many messages.
const PROMOTE_AFTER: u32 = 64;

pub struct Endpoint {
    pub outbox: Outbox,
    /// Zero once this process is registered for `membarrier`, and one before. It is a number so that the fast path can
    /// test it together with the receiver's flags.
    unregistered: u32,
    /// Polls until the next call of `housekeeping`.
    countdown: u32,
    receiver: Receiver,
    pub arena: Arena,
    doorbell: Doorbell,
    liveness: Liveness,
    pub address: Address,
    pub services: Services,
    pub tuning: Tuning,
    /// Peers whose arenas have been asked for.
    asked: Vec<Peer>,
    /// Peers that have ended, and are yet to be reported.
    ended: Vec<Peer>,
    armed: bool,
    /// Whether `arm` was called since `checked`, the time of the last periodic check.
    slept: bool,
    checked: Duration,
    /// Whether the kernel lets this rank call `membarrier`; unknown until the first try.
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
        let doorbell = Doorbell::new(services.key()).map_err(|error| format!("cannot make a Unix socket: {error}"))?;
        let process = doorbell::random()?;
        let address = Address {
            layout: LAYOUT,
            doorbell: doorbell.number(),
            process: *PROCESS.get_or_init(|| process),
            network: rustix::fs::stat("/proc/thread-self/ns/net").map_or(0, |namespace| namespace.st_ino),
            arena: FileId::of(rustix::fs::fstat(arena.file())?),
            pid: std::process::id() as i32,
            descriptor: arena.descriptor(),
            rings: tuning.rings as u64,
        };
        Ok(Self {
            outbox: Outbox::new(services.own(), services.job_size()),
            unregistered: 1,
            countdown: POLLS_TO_FIRST_TURN,
            receiver,
            arena,
            doorbell,
            liveness: Liveness::default(),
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
        if self.outbox.connections.get(peer).is_some() {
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
        let mut connection = Connection::new(address, key, if few { 0 } else { PROMOTE_AFTER });
        let is_thread = (address.process, address.pid) == (self.address.process, self.address.pid);
        let arena = address.arena.open(address.pid, address.descriptor).filter(|_| self.tuning.through_proc);
        if let Some(arena) = &arena {
            connection
                .attach(arena.as_fd(), self.address.doorbell)
                .map_err(|error| format!("cannot map the memory of {peer}: {error}"))?;
            if !connection.inbox.as_ref().is_some_and(|inbox| inbox.has_key(key)) {
                return Err(format!("that is not the key of {peer}'s job").into());
            }
        } else if doorbell::is_gone(address.doorbell) {
            self.end(peer);
        } else {
            self.services.log(Level::Info, &format!("{peer}'s memory is not opened through /proc, so it is asked for"));
            connection.ask(&self.doorbell);
            self.asked.push(peer);
        }
        // Only a process id that led to the peer's arena is known to be the peer's in this namespace.
        let pid = arena.map(|_| address.pid);
        if self.tuning.one_copy {
            connection.one_copy = if is_thread { OneCopy::Direct } else { pid.map_or(OneCopy::None, OneCopy::Kernel) };
        }
        if !is_thread {
            let watched = self.liveness.add(peer, pid, address.doorbell, self.doorbell.socket());
            watched.map_err(|error| format!("cannot watch the process of {peer}: {error}"))?;
        }
        self.outbox.connections.get_or_insert_with(peer, || connection);
        Ok(())
    }

    pub fn connection(&mut self, peer: Peer) -> Result<&mut Connection> {
        self.outbox.connections.get_mut(peer).ok_or_else(|| unconnected(peer))
    }

    /// Maps a segment of a peer's arena, or of this rank's. `None` if it is out of reach.
    pub fn map_segment(&self, peer: Peer, name: SegmentName, length: usize) -> io::Result<Option<Segment>> {
        match self.outbox.connections.get(peer) {
            _ if peer == self.services.own() => Segment::map(self.arena.file(), name, length),
            Some(connection) => connection.map_segment(name, length),
            None => Ok(None),
        }
    }

    /// # Safety
    /// It follows a loan of at least `length` bytes for this peer.
    #[inline(always)]
    pub unsafe fn commit(&mut self, peer: Peer, length: usize) {
        // SAFETY: the caller's promise.
        if !unsafe { self.outbox.commit(length) }.can_skip_wake(self.unregistered) {
            self.wake_peer(peer);
        }
    }

    #[inline(always)]
    pub fn send_short(&mut self, peer: Peer, head: &[u8; HEAD], body: &[u8]) -> bool {
        let Some(connection) = self.outbox.send_short(peer, head, body) else { return false };
        // SAFETY: the connection is the outbox's, and has its inbox.
        let (connection, inbox) =
            unsafe { (connection.as_ref(), connection.as_ref().inbox.as_ref().unwrap_unchecked()) };
        if !inbox.sleep_flags.can_skip_wake(self.unregistered) {
            self.wake_connection(connection);
        }
        true
    }

    /// Like `wake_peer`.
    #[inline(never)]
    extern "C" fn wake_connection(&self, connection: &Connection) {
        self.wake([connection]);
    }

    /// It cannot unwind, so its callers need not keep anything for that case.
    #[inline(never)]
    pub extern "C" fn wake_peer(&self, peer: Peer) {
        self.wake(self.outbox.connections.get(peer));
    }

    /// Wakes those of these peers that are asleep. Call it after a store that they may be waiting for.
    #[inline]
    pub fn wake<'a>(&self, connections: impl IntoIterator<Item = &'a Connection>) {
        let mut fenced = false;
        for connection in connections {
            match &connection.inbox {
                Some(inbox) if inbox.sleep_flags.can_skip_wake(self.unregistered) => {}
                Some(inbox) => {
                    if !std::mem::replace(&mut fenced, true) {
                        fence(SeqCst);
                    }
                    if inbox.sleep_flags.claim_wake() {
                        self.doorbell.ring(connection.address.doorbell);
                    }
                }
                None => self.doorbell.ring(connection.address.doorbell),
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
        // Zero is right here: a rank clears its own flags only once it is registered for `membarrier`.
        if !more_wanted && self.receiver.inbox.sleep_flags.can_skip_wake(0) {
            return true;
        }
        self.after_short(more_wanted)
    }

    #[inline(never)]
    extern "C" fn after_short(&self, more_wanted: bool) -> bool {
        if !self.receiver.inbox.sleep_flags.can_skip_wake(0) {
            self.release_waiters();
        }
        !more_wanted
    }

    /// The rest of a poll, after `poll_short` has returned false.
    #[inline(always)]
    pub fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        if self.countdown == 0 {
            self.housekeeping(events)?;
        }
        if self.receiver.deliver(&mut self.outbox.bounce_buffers, events)
            && !self.receiver.inbox.sleep_flags.can_skip_wake(0)
        {
            self.release_waiters();
        }
        Ok(())
    }

    #[inline(never)]
    fn release_waiters(&self) {
        self.receiver.inbox.sleep_flags.release_waiters(|waiter| self.doorbell.ring(waiter));
    }

    #[cold]
    fn housekeeping(&mut self, events: &mut Events<'_>) -> Result<()> {
        self.countdown = POLLS_PER_TURN;
        // If no sender woke this rank, a peer's death or a request for the arena may have.
        let unexplained = std::mem::take(&mut self.armed) && !self.receiver.inbox.sleep_flags.wake_up();
        let now = now();
        let due = now >= self.checked + HOUSEKEEPING;
        if due {
            self.checked = now;
            if !std::mem::take(&mut self.slept) {
                self.relax();
            }
            self.asked
                .iter()
                .filter_map(|peer| self.outbox.connections.get(*peer))
                .for_each(|connection| connection.ask(&self.doorbell));
            self.ended.extend(self.outbox.stuck());
        }
        if (due || unexplained || !self.asked.is_empty()) && self.liveness.check(&mut self.ended) {
            self.answer_doorbell()?;
        }
        let mut made_room = due && self.receiver.pass_over_the_dead();
        made_room |= self.receiver.be_fair(&mut self.outbox.bounce_buffers, events);
        while let Some(peer) = self.ended.pop() {
            self.receiver.drain(peer, &mut self.outbox.bounce_buffers, events);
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
        machine::register_for_membarrier();
        if machine::is_registered() {
            self.unregistered = 0;
            if *self.can_fence.get_or_insert_with(machine::heavy_fence) {
                self.receiver.inbox.sleep_flags.relax();
            }
        }
    }

    fn end(&mut self, peer: Peer) {
        self.ended.push(peer);
        self.countdown = 1;
    }

    fn report(&mut self, peer: Peer, events: &mut Events<'_>) {
        self.asked.retain(|asked| *asked != peer);
        let Some(connection) = self.outbox.connections.get_mut(peer).filter(|connection| !connection.is_gone()) else {
            return;
        };
        let (pid, reached) = (connection.address.pid, connection.inbox.is_some());
        let stuck = connection.is_full();
        // Half of them lie in the memory that is about to be unmapped.
        self.outbox.bounce_buffers.remove(peer);
        match (connection.disconnect(), reached) {
            (true, _) if stuck => events.lost(peer, "it has ended, and left messages from this rank unread"),
            (true, _) => {}
            (false, true) => events.lost(peer, &format!("its process ({pid}) has died")),
            (false, false) => events.lost(peer, &format!("its process ({pid}) ended before this rank reached it")),
        }
    }

    fn answer_doorbell(&mut self) -> Result<()> {
        for arena in self.doorbell.answer(self.arena.file()) {
            let is_owner = |peer: &Peer| {
                self.outbox.connections.get(*peer).is_some_and(|connection| connection.address.arena.is(&arena))
            };
            if let Some(place) = self.asked.iter().position(is_owner) {
                let (peer, doorbell) = (self.asked.swap_remove(place), self.address.doorbell);
                self.connection(peer)?
                    .accept(arena, doorbell)
                    .map_err(|error| format!("cannot map the memory of {peer}: {error}"))?;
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
        // The socket is drained before a sleep and not after it, where that would delay the program.
        self.answer_doorbell()?;
        (self.armed, self.slept, self.countdown) = (true, true, 1);
        // A writer that holds up the shared ring may be dead.
        let will_be_rung =
            self.receiver.inbox.sleep_flags.fall_asleep() && self.asked.is_empty() && !self.receiver.is_held_up();
        let (has_room, will_hear_of_room) = self.outbox.await_room(self.doorbell.number());
        self.ended.extend(self.outbox.stuck());
        Ok(match (self.receiver.is_ready() || has_room || !self.ended.is_empty(), will_be_rung && will_hear_of_room) {
            (true, _) => Sleep::Pending,
            (false, true) => Sleep::On(self.liveness.descriptor(self.doorbell.socket())),
            (false, false) => Sleep::Unsupported,
        })
    }

    pub fn close(&self) {
        self.receiver.close();
        self.release_waiters();
    }
}
