//! The one `progress`: send what is queued, poll the backends, and answer what came.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use weft_backend::Peer;

use super::listener::Protocols;
use super::{Locked, State};
use crate::Result;

impl State {
    /// Polls each backend once, until there is `enough`, and takes teams as far as they go. It fails if the job has.
    #[inline(always)]
    pub(super) fn progress(&mut self, enough: impl Fn(&Protocols) -> bool) -> Result<()> {
        self.work()?;
        self.polls += 1;
        let polled = self.transport.poll(&mut self.protocols, enough);
        if let Err(error) = polled {
            self.protocols.net.halt(error);
        }
        self.work()?;
        self.test_teams()
    }

    /// Makes progress until `enough` says so, for as long as no other thread or task needs a turn and a spin may last.
    #[inline(always)]
    pub(super) fn spin(&mut self, wanted: &AtomicBool, enough: impl Fn(&Protocols) -> bool) -> Result<bool> {
        let mut left = self.spins;
        loop {
            let before = self.protocols.net.activity();
            self.progress(&enough)?;
            if enough(&self.protocols) {
                return Ok(true);
            } else if left == 0 || wanted.load(Relaxed) || self.has_tasks_to_run() {
                return Ok(false);
            }
            left -= 1;
            // A poll or a stream may have paused with more to do.
            if self.protocols.net.activity() == before {
                if self.yields { self.protocols.net.job().yield_now() } else { std::hint::spin_loop() }
            }
        }
    }

    /// False if there is more to see to than a poll of one backend.
    #[inline(always)]
    pub(super) fn poll_first_backend(&mut self) -> bool {
        if self.protocols.net.has_work() {
            return false;
        }
        self.polls += 1;
        self.transport.poll_first(&mut self.protocols).map_err(|error| self.protocols.net.halt(error)).is_ok()
    }

    #[inline(always)]
    pub(super) fn test_teams(&mut self) -> Result<()> {
        let net = &mut self.protocols.net;
        if net.has_teams_running() { net.test_teams(&mut self.transport) } else { Ok(()) }
    }

    /// Does all that waits only for this rank to call a backend.
    #[inline(always)]
    pub(super) fn work(&mut self) -> Result<()> {
        if self.protocols.net.has_work() { self.call_backends() } else { Ok(()) }
    }

    #[inline(never)]
    fn call_backends_quietly(&mut self) {
        drop(self.call_backends());
    }

    #[inline(never)]
    fn call_backends(&mut self) -> Result<()> {
        self.protocols.net.check()?;
        if self.protocols.net.has_faults_due() {
            self.deal_with_faults().inspect_err(|error| self.protocols.net.fail(error.clone()))?;
        }
        let Self { protocols: Protocols { net, pt2pt, rma, .. }, transport, .. } = self;
        let mut work = || {
            if pt2pt.has_work() {
                pt2pt.work(net, transport)?;
            }
            if rma.has_work() {
                rma.work(net, transport)?;
            }
            net.finish_work(transport, pt2pt.has_work() || rma.has_work())
        };
        work().inspect_err(|error| net.fail(error.clone()))
    }
}

impl Locked<'_> {
    /// Sends what is queued. A failure stays, and is reported by the next wait.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.state.protocols.net.has_work() {
            self.state.call_backends_quietly();
        }
    }

    /// Makes progress once. True if anything happened.
    #[inline(never)]
    pub fn progress(&mut self) -> Result<bool> {
        self.progress_inline()
    }

    #[inline(always)]
    pub fn progress_inline(&mut self) -> Result<bool> {
        let before = self.net().activity();
        self.state.progress(|_| false)?;
        Ok(self.net().activity() != before)
    }

    /// Runs a poll that no wait depends on, so that it ends at the first message without a receive.
    #[inline(always)]
    pub(super) fn glance<T>(&mut self, poll: impl FnOnce(&mut Self) -> T) -> T {
        self.state.protocols.pt2pt.is_glancing = true;
        let polled = poll(self);
        self.state.protocols.pt2pt.is_glancing = false;
        polled
    }

    /// Makes progress once, for a thread that is going to sleep or is not the program's. That is no use of the VCI.
    pub fn progress_unseen(&mut self) -> Result<bool> {
        self.state.unseen_polls += 1;
        self.progress()
    }

    #[inline(always)]
    pub(super) fn spin(&mut self, enough: impl Fn(&Protocols) -> bool) -> Result<bool> {
        let wanted = self.state.wanted();
        self.state.spin(wanted, enough)
    }

    /// Spins until anything happens. True if it has.
    #[inline(never)]
    pub fn spin_for_activity(&mut self) -> Result<bool> {
        let before = self.net().activity();
        self.spin(|protocols| protocols.net.activity() != before)
    }

    /// Shows other threads that this VCI is being served.
    #[inline]
    pub fn publish_usage(&self) {
        let usage = &self.vci.usage.0;
        usage.polls.store(self.state.polls.wrapping_sub(self.state.unseen_polls) as u32, Relaxed);
        usage.served.store(self.state.protocols.rma.served(), Relaxed);
    }

    /// For a VCI that has failed: polls, and returns a peer that may still touch this rank's buffers.
    pub fn settle(&mut self) -> Option<Peer> {
        let State { protocols, transport, polls, .. } = &mut *self.state;
        if protocols.net.is_halted() {
            return None;
        }
        *polls += 1;
        let settled = transport.poll(protocols, |_| false).and_then(|()| {
            let in_flight: Vec<Peer> =
                protocols.pt2pt.peers_in_flight().chain(protocols.rma.peers_in_flight()).collect();
            protocols.net.settle(transport, &in_flight)
        });
        settled.map_err(|error| protocols.net.halt(error)).ok()?
    }
}
