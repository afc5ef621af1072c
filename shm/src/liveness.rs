//! Notices the death of peers, and joins that with the doorbell in one descriptor to sleep on.
//!
//! A process descriptor tells of a death at once. Only a part of the descriptor limit is spent on them; the doorbells
//! of the remaining peers are probed once a second.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::process::{Pid, PidfdFlags, Resource, getrlimit, pidfd_open};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use weft_backend::Peer;

use crate::doorbell;

const DOORBELL: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;

#[derive(Default)]
pub struct Liveness {
    /// Made for the first peer in another process.
    epoll: Option<OwnedFd>,
    /// An event's data is its place here.
    processes: slab::Slab<(Peer, OwnedFd)>,
    /// Peers without a process descriptor, and their doorbells.
    probed: Vec<(Peer, u64)>,
    timer: Option<OwnedFd>,
}

impl Liveness {
    /// What becomes readable when `own_doorbell` does, or when a peer may have died.
    pub fn descriptor(&self, own_doorbell: BorrowedFd<'_>) -> RawFd {
        self.epoll.as_ref().map_or(own_doorbell.as_raw_fd(), AsRawFd::as_raw_fd)
    }

    pub fn add(&mut self, peer: Peer, pid: Option<i32>, doorbell: u64, own_doorbell: BorrowedFd<'_>) -> io::Result<()> {
        let epoll = match &mut self.epoll {
            Some(epoll) => &*epoll,
            absent => {
                let epoll = epoll::create(CreateFlags::CLOEXEC)?;
                epoll::add(&epoll, own_doorbell, EventData::new_u64(DOORBELL), EventFlags::IN)?;
                absent.insert(epoll)
            }
        };
        let affordable = (self.processes.len() as u64) < getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8;
        let pid = pid.and_then(Pid::from_raw).filter(|_| affordable);
        if let Some(process) = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()) {
            epoll::add(epoll, &process, EventData::new_u64(self.processes.vacant_key() as u64), EventFlags::IN)?;
            self.processes.insert((peer, process));
            return Ok(());
        }
        if self.timer.is_none() {
            let timer =
                time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
            let second = Timespec { tv_sec: 1, tv_nsec: 0 };
            // All ranks tick together, which leaves the quiet spells that the deadlock detector needs.
            let next = Timespec { tv_sec: time::clock_gettime(time::ClockId::Monotonic).tv_sec + 1, tv_nsec: 0 };
            let every_second = Itimerspec { it_interval: second, it_value: next };
            time::timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME, &every_second)?;
            epoll::add(epoll, &timer, EventData::new_u64(TIMER), EventFlags::IN)?;
            self.timer = Some(timer);
        }
        self.probed.push((peer, doorbell));
        Ok(())
    }

    /// Appends the peers that have ended, each once. Returns whether this rank's doorbell may have something to read.
    pub fn check(&mut self, ended: &mut Vec<Peer>) -> bool {
        let Some(epoll) = &self.epoll else { return true };
        let mut room = [MaybeUninit::uninit(); 32];
        let Ok((events, _)) = epoll::wait(epoll, &mut room, Some(&Timespec::default())) else { return true };
        let mut rung = false;
        for event in events {
            match event.data.u64() {
                DOORBELL => rung = true,
                TIMER => {
                    let _ = self.timer.as_ref().map(|timer| rustix::io::read(timer, &mut [0; 8]));
                    ended.extend(
                        self.probed.extract_if(.., |(_, doorbell)| doorbell::is_gone(*doorbell)).map(|(peer, _)| peer),
                    );
                }
                place => {
                    let (peer, process) = self.processes.remove(place as usize);
                    // Closing would not remove it while a forked child holds a copy.
                    let _ = epoll::delete(epoll, process);
                    ended.push(peer);
                }
            }
        }
        rung
    }
}
