//! Who sleeps, and what wakes them.
//!
//! A thread sleeps in three steps: it sees the backends armed, it checks once more what it waits for, and it sleeps
//! only if that same arming still holds. One thread then sits in `poll(2)`, without the lock, and the rest are parked.
//! Whoever ends an arming, by polling or by doing anything at all, wakes them as it leaves the lock.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::thread::Thread;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use smallvec::SmallVec;

use super::lock::Guarded;
use crate::deadlock::Purpose;
use crate::launch::Waking;
use crate::protocol::Engine;
use crate::transport::Watch;
use crate::{Process, Result, error};

/// The engine's activity and turn when the backends were armed. The arming holds until either changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Arming(u64, u64);

pub struct Sleepers {
    armed: Option<(Arming, Watch)>,
    /// Wakes the thread in `poll(2)`.
    bell: OwnedFd,
    polling: bool,
    rung: bool,
    parked: Vec<Thread>,
}

impl Sleepers {
    pub fn new() -> Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let bell = bell.map_err(|cause| error!(Other, "cannot make a descriptor to sleep on: {cause}"))?;
        Ok(Self { armed: None, bell, polling: false, rung: false, parked: Vec::new() })
    }
}

impl Engine {
    fn moment(&self) -> Arming {
        Arming(self.activity(), self.turns)
    }

    /// The arming that holds now, if one does.
    pub(super) fn arming(&self) -> Option<Arming> {
        self.sleepers.armed.as_ref().map(|(arming, _)| *arming).filter(|arming| *arming == self.moment())
    }

    /// `None` if a backend has work.
    pub(super) fn arm(&mut self) -> Result<Option<Arming>> {
        let moment = self.moment();
        self.witness.new_arming();
        self.sleepers.armed =
            self.transport.arm().inspect_err(|error| self.mail.fail(error.clone()))?.map(|watch| (moment, watch));
        Ok(self.arming())
    }
}

impl Guarded for Engine {
    fn leaving(&mut self) {
        let asleep = (self.sleepers.polling && !self.sleepers.rung) || !self.sleepers.parked.is_empty();
        if asleep && self.arming().is_none() {
            let sleepers = &mut self.sleepers;
            if sleepers.polling && !std::mem::replace(&mut sleepers.rung, true) {
                // The counter is drained after every ring, so it cannot be full.
                let _ = rustix::io::write(&sleepers.bell, &1u64.to_ne_bytes());
            }
            sleepers.parked.drain(..).for_each(|thread| thread.unpark());
        }
    }
}

impl Process {
    /// Sleeps, unless `arming` has ended. `nap` bounds the sleep if a backend cannot wake it. True if a backend did.
    pub(super) fn sleep(&self, arming: Arming, nap: Duration, purpose: &Purpose) -> bool {
        let mut engine = self.engine();
        let holds = engine.arming() == Some(arming);
        let Some((_, watch)) = engine.sleepers.armed.clone().filter(|_| holds) else { return false };
        engine.witness.falling_asleep(*purpose);
        let questions = self.launcher().watcher().filter(|_| !engine.witness.unwatched);
        // What lies outside the job has no descriptor here.
        let outside = matches!(purpose, Purpose::Outside(_));
        let sleepers = &mut engine.sleepers;
        if std::mem::replace(&mut sleepers.polling, true) {
            sleepers.parked.push(std::thread::current());
            drop(engine);
            if outside {
                std::thread::park_timeout(nap)
            } else {
                std::thread::park()
            }
            return false;
        }
        let watched = |fd: RawFd, events: i16| libc::pollfd { fd, events, revents: 0 };
        let mut all: SmallVec<[libc::pollfd; 8]> = SmallVec::new();
        all.push(watched(self.launcher().lifeline().unwrap_or(-1), libc::POLLRDHUP));
        all.push(watched(sleepers.bell.as_raw_fd(), libc::POLLIN));
        all.push(watched(questions.map_or(-1, AsRawFd::as_raw_fd), libc::POLLIN));
        all.extend(watch.descriptors.iter().map(|descriptor| watched(*descriptor, libc::POLLIN)));
        drop(engine);

        let timed = watch.timed || outside;
        let (waking, mut engine) = loop {
            let waking = match self.launcher().scheduler() {
                Some(scheduler) => scheduler.sleep(timed),
                None => poll(&mut all, timed.then_some(nap)),
            };
            let mut engine = self.engine();
            match waking {
                Waking::Backend => engine.witness.stirrings += 1,
                Waking::LauncherGone => engine.mail.fail(error!(ProcAborted, "the launcher is gone")),
                Waking::Question if engine.arming() == Some(arming) => {
                    self.testify(&mut engine);
                    // Sleep on: awake, the rank could take steps in shared memory that its next answer would not show.
                    if !timed && !engine.witness.unwatched && engine.arming() == Some(arming) {
                        continue;
                    }
                }
                Waking::Question | Waking::Otherwise => {}
            }
            break (waking, engine);
        };
        let sleepers = &mut engine.sleepers;
        (sleepers.armed, sleepers.polling) = (None, false);
        if std::mem::take(&mut sleepers.rung) {
            let _ = rustix::io::read(&sleepers.bell, &mut [0; 8]);
        }
        waking == Waking::Backend
    }
}

/// Waits on the lifeline, the bell, the launcher's questions and the backends' descriptors, in that order.
fn poll(all: &mut [libc::pollfd], nap: Option<Duration>) -> Waking {
    let limit = nap.map(|nap| libc::timespec { tv_sec: nap.as_secs() as _, tv_nsec: nap.subsec_nanos().into() });
    let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the array and the limit outlive the call.
    while unsafe { libc::ppoll(all.as_mut_ptr(), all.len() as _, limit, std::ptr::null()) } < 0
        && nap.is_none()
        && std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted
    {}
    if all[0].revents != 0 {
        Waking::LauncherGone
    } else if all[3..].iter().any(|descriptor| descriptor.revents != 0) {
        Waking::Backend
    } else if all[2].revents != 0 {
        Waking::Question
    } else {
        Waking::Otherwise
    }
}
