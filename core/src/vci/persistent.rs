//! Persistent requests. Each is checked and planned once, and every start makes an ordinary operation from the plan.

use weft_backend::Peer;

use super::Locked;
use crate::datatype::Buffer;
use crate::op::Stage;
use crate::{Context, Envelope, Error, Pattern, Request, Result, error};

/// Starts one round of a persistent request, on the same VCI. It is called outside the lock.
pub type Starter = Box<dyn FnMut() -> Result<Request> + Send>;

pub enum Plan {
    Send {
        peer: Peer,
        envelope: Envelope,
        buffer: Buffer,
        synchronous: bool,
    },
    Receive {
        pattern: Pattern,
        buffer: Buffer,
    },
    /// So many empty messages.
    Count {
        pattern: Pattern,
        count: usize,
    },
    /// The starter is absent while it runs.
    Call(Option<Starter>),
}

/// A plan, and whatever must live as long. Dropping it may take the lock.
pub struct Entry(Plan, #[expect(dead_code, reason = "it is only kept alive")] Option<Box<dyn Send>>);

impl Entry {
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self(Plan::Call(None), None))
    }
}

impl Locked<'_> {
    /// An inactive persistent request. `keeps` is taken only if it succeeds.
    pub fn persistent(&mut self, context: Context, keeps: &mut Option<(Plan, Box<dyn Send>)>) -> Result<Request> {
        // So that no start has to let go of the lock.
        if let Some((Plan::Send { peer, .. }, _)) = keeps {
            self.reach(*peer);
        }
        let stage = Stage::Persistent { plan: self.state.plans.vacant_key() as u32, round: Request::NULL };
        let request = self.net().ops.insert(context, stage, &Buffer::empty(), 0)?.id();
        let (plan, keeps) = keeps.take().expect("there is a plan");
        self.state.plans.insert(Entry(plan, Some(keeps)));
        Ok(request)
    }

    /// `MPI_Start`. If it returns a starter, the caller calls that and then [`Locked::started`].
    #[inline(always)]
    pub fn start(&mut self, request: Request) -> Result<Option<Starter>> {
        #[cold]
        fn active() -> Error {
            error!(Request, "the request is already active")
        }
        #[cold]
        fn not_persistent() -> Error {
            error!(Request, "the request is not persistent")
        }
        let plan = match self.net().ops.find(request)?.stage {
            Stage::Persistent { plan, round: Request::NULL } => plan,
            Stage::Persistent { .. } => return Err(active()),
            _ => return Err(not_persistent()),
        };
        let round = match self.state.plans[plan as usize].0 {
            Plan::Send { peer, envelope, ref buffer, synchronous } => {
                let (buffer, (pt2pt, net)) = (buffer.clone(), self.messages());
                match if pt2pt.has_seen_faults() { pt2pt.check_open(envelope.context) } else { Ok(()) } {
                    Ok(()) => self.start_send(peer, envelope, &buffer, synchronous)?,
                    Err(fault) => net.failed_request(envelope.context, fault)?,
                }
            }
            Plan::Receive { pattern, ref buffer } => {
                let buffer = buffer.clone();
                self.start_receive(pattern, &buffer)?
            }
            Plan::Count { pattern, count } => {
                let (pt2pt, net) = self.messages();
                pt2pt.post_counting(net, pattern, count).inspect(|_| self.flush())?
            }
            Plan::Call(ref mut starter) => return starter.take().map(Some).ok_or_else(active),
        };
        self.net().ops.alive(request).stage = Stage::Persistent { plan, round };
        Ok(None)
    }

    /// Whether a request is an inactive send or receive of this VCI, so that [`Locked::start`] does all of its start.
    #[inline(always)]
    pub fn starts_under_lock(&mut self, request: Request) -> bool {
        let stage = self.net().ops.get(request).map(|op| op.stage);
        let Some(Stage::Persistent { plan, round: Request::NULL }) = stage else { return false };
        !matches!(self.state.plans[plan as usize].0, Plan::Call(_))
    }

    /// Gives a request its starter back, and the round that it has started, or `NULL`. The starter is returned if the
    /// request has been freed meanwhile.
    #[inline]
    pub fn started(&mut self, request: Request, starter: Starter, round: Request) -> Option<Starter> {
        let Some(op) = self.net().ops.get(request) else { return Some(starter) };
        let Stage::Persistent { plan, .. } = op.stage else { return Some(starter) };
        op.stage = Stage::Persistent { plan, round };
        self.state.plans[plan as usize].0 = Plan::Call(Some(starter));
        None
    }

    /// `MPI_Request_free`: the operation goes on to its end, unobserved. What it returns is dropped outside the lock.
    pub fn free(&mut self, request: Request) -> Result<Option<impl Sized + use<>>> {
        Ok(self.net().ops.abandon(request)?.map(|plan| self.state.plans.remove(plan as usize)))
    }
}
