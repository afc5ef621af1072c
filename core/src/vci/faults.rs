//! Deaths, revocations and agreements, in the order in which a VCI must deal with them.

use super::listener::Protocols;
use super::{Locked, State};
use crate::net::Net;
use crate::survival::Survival;
use crate::{Request, Result};

/// A dead peer's last words are taken to be in once so many polls in a row have brought nothing, or after this many.
const QUIET_POLLS: u32 = 16;
const MOST_POLLS: u32 = 4096;

impl State {
    #[cold]
    pub(super) fn deal_with_faults(&mut self) -> Result<()> {
        // A launcher or a third rank may tell of a death before the backend has delivered all that the dead peer sent.
        let mut heard_out = 0;
        loop {
            let Protocols { net, survival, .. } = &mut self.protocols;
            survival.read_notices(net);
            if std::mem::replace(&mut heard_out, net.dying()) == net.dying() {
                break;
            }
            self.poll_until_quiet()?;
        }
        let Self { protocols: Protocols { net, pt2pt, rma, survival }, transport, .. } = self;
        net.check()?;
        let dead = net.bury_the_dying();
        for peer in &dead {
            pt2pt.forget(*peer);
            rma.forget(net, *peer);
        }
        survival.act(pt2pt, net, transport, &dead)
    }

    fn poll_until_quiet(&mut self) -> Result<()> {
        let mut quiet = 0;
        for _ in 0..MOST_POLLS {
            let before = self.protocols.net.activity();
            self.polls += 1;
            let polled = self.transport.poll(&mut self.protocols, |_| false);
            polled.inspect_err(|error| self.protocols.net.halt(error.clone()))?;
            quiet = if self.protocols.net.activity() == before { quiet + 1 } else { 0 };
            if quiet == QUIET_POLLS {
                break;
            }
        }
        Ok(())
    }
}

impl Locked<'_> {
    /// Acts on the deaths that the rest of the rank knows of.
    pub fn learn_of_deaths(&mut self) {
        if self.net().job().survives() {
            self.net().catch_up();
            self.flush();
        }
    }

    /// Reads or changes the state of faults, with all that the rank knows, and acts on the change.
    pub fn survival<T>(&mut self, visit: impl FnOnce(&mut Survival, &mut Net) -> T) -> T {
        self.learn_of_deaths();
        let Protocols { net, survival, .. } = &mut self.state.protocols;
        let result = visit(survival, net);
        self.flush();
        result
    }

    /// See [`Pt2pt::end_if_interrupted`](crate::pt2pt::Pt2pt::end_if_interrupted).
    pub fn end_if_interrupted(&mut self, request: Request) {
        let (pt2pt, net) = self.messages();
        pt2pt.end_if_interrupted(net, request);
    }
}
