//! The collectives of a communicator whose members are all on this machine, done in one segment that they share.
//!
//! No call waits: each takes the collective as far as the other members allow.

mod direct;
mod distance;
mod plan;
mod registry;
mod run;
mod segment;
mod short;

use bytemuck::{Pod, Zeroable};
use weft_backend::table::COLLECTIVE_BARRIER;
use weft_backend::{Collective, Level, Outcome, Peer, Result};

use self::direct::Direct;
pub use self::plan::Thresholds;
use self::plan::{Access, Method, Plan};
pub use self::registry::Teams;
use self::run::{Next, Run};
use self::segment::{Blocked, CollectiveSegment, ROOM, Side};
use crate::arena::{Segment, SegmentName};
use crate::endpoint::Endpoint;

/// The most members: an all-to-all needs a line for each in one step.
const MAX_MEMBERS: usize = ROOM / 64;

/// What a member tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Setup {
    /// The first member's segment.
    name: SegmentName,
    process: u64,
    pid: i32,
    one_copy: u32,
    thresholds: Thresholds,
}

pub struct Team {
    /// Absent until the team is joined.
    segment: Option<CollectiveSegment>,
    running: Option<Run>,
    access: Access,
    thresholds: Thresholds,
    members: Box<[Peer]>,
    /// The first member's segment, until it has joined.
    made: Option<Segment>,
    /// Set once this member has reported a mismatch.
    broken: Option<Side>,
    scratch: Vec<u8>,
    /// About how many bytes of the buffers this member has given pages to since it last released them.
    footprint: usize,
    /// When it last used the buffers, by the clock of [`Teams`].
    last_use: u64,
}

/// Follows a store to the collective segment, if any member may be asleep.
#[cold]
fn wake(segment: &CollectiveSegment, members: &[Peer], endpoint: &Endpoint) {
    let sleeping = segment.others().filter(|member| segment.is_sleeping(*member));
    endpoint.wake(sleeping.filter_map(|member| endpoint.outbox.connections.get(members[member])));
}

impl Team {
    pub fn create(endpoint: &mut Endpoint, members: &[Peer], setup: &mut Vec<u8>) -> Option<Self> {
        if members.len() > MAX_MEMBERS {
            return None;
        }
        let (mut made, mut name) = (None, SegmentName::default());
        if *members.first()? == endpoint.services.own() {
            let segment = endpoint.arena.create_segment(CollectiveSegment::bytes(members.len()));
            let log = |error: &_| endpoint.services.log(Level::Info, &format!("no memory for collectives: {error}"));
            (made, name) = segment.inspect_err(log).ok().map(|(segment, name)| (Some(segment), name))?;
        }
        let (process, pid, thresholds) = (endpoint.address.process, endpoint.address.pid, endpoint.tuning.collectives);
        let one_copy = endpoint.tuning.one_copy.into();
        setup.extend(bytemuck::bytes_of(&Setup { name, process, pid, one_copy, thresholds }));
        Some(Self {
            segment: None,
            running: None,
            access: Access::None,
            thresholds,
            members: members.into(),
            made,
            broken: None,
            scratch: Vec::new(),
            footprint: 0,
            last_use: 0,
        })
    }

    pub fn join(&mut self, endpoint: &Endpoint, setups: &[u8]) -> Result<Outcome> {
        let size = self.members.len();
        if setups.len() != size * size_of::<Setup>() {
            return Err(format!("{} bytes are not the set-up data of {size} members", setups.len()).into());
        }
        let setups: Vec<Setup> = setups.chunks(size_of::<Setup>()).map(bytemuck::pod_read_unaligned).collect();
        let own = endpoint.services.own();
        let place = self.members.iter().position(|member| *member == own).ok_or("this rank is not in the team")?;
        if let Some(stranger) =
            self.members.iter().find(|peer| **peer != own && endpoint.outbox.connections.get(**peer).is_none())
        {
            return Err(format!("{stranger} is in a team, but is not connected").into());
        }
        let map =
            || endpoint.map_segment(self.members[0], setups[0].name, CollectiveSegment::bytes(size)).ok().flatten();
        let Some(memory) = self.made.take().or_else(map) else { return Ok(Outcome::Refused) };
        // SAFETY: the first member made the segment for this team, in which each member has another place.
        self.segment = Some(unsafe { CollectiveSegment::new(memory, place, size, &endpoint.tuning) });
        self.thresholds = setups[0].thresholds;
        if setups.iter().all(|setup| setup.one_copy != 0) {
            let together = setups.iter().all(|setup| (setup.process, setup.pid) == (setups[0].process, setups[0].pid));
            self.access = if together { Access::Threads } else { Access::Kernel };
        }
        Ok(Outcome::Done)
    }

    /// The fast path of `start`, for a barrier, or a short allreduce or allgather. `None` has done nothing.
    ///
    /// # Safety
    /// As for [`weft_backend::Backend::team_start`].
    #[inline(always)]
    unsafe fn start_short(&mut self, endpoint: &Endpoint, call: &Collective) -> Option<Outcome> {
        let length = if call.operation == COLLECTIVE_BARRIER { 0 } else { call.bytes };
        match &mut self.segment {
            Some(segment)
                if Plan::is_short(call.operation, length, segment.size)
                    && segment.is_clear()
                    && self.broken.is_none() =>
            {
                segment.begin_collective(call.check);
                segment.enter_step();
                let wake = |segment: &CollectiveSegment| wake(segment, &self.members, endpoint);
                // SAFETY: the caller's promise.
                match unsafe { short::among_all(segment, call, length, self.thresholds.spins, wake) } {
                    Ok(()) => Some(Outcome::Done),
                    Err(_) => Some(self.continue_short(endpoint, call, length)),
                }
            }
            _ => None,
        }
    }

    #[inline(never)]
    fn continue_short(&mut self, endpoint: &Endpoint, call: &Collective, bytes: usize) -> Outcome {
        let run = Run::new(
            Collective { bytes, ..*call },
            Plan { method: Method::Staged, piece: bytes, measures_distance: false },
            self.members.len(),
        );
        self.running.insert(run).published = true;
        self.test(endpoint)
    }

    /// # Safety
    /// As for `start_short`.
    #[inline(always)]
    unsafe fn start(&mut self, endpoint: &Endpoint, call: &Collective, now: u64) -> Result<Outcome> {
        let segment = self.segment.as_mut().ok_or("a collective on a team that was not joined")?;
        if Plan::fits_cells(call, segment.size) && self.broken.is_none() && segment.make_clear().is_ok() {
            segment.begin_collective(call.check);
            segment.enter_step();
            let wake = |segment: &CollectiveSegment| wake(segment, &self.members, endpoint);
            // SAFETY: the caller's promise.
            return Ok(match unsafe { short::among_some(segment, call, self.thresholds.spins, wake) } {
                Ok(()) => Outcome::Done,
                Err(_) => self.continue_short(endpoint, call, call.bytes),
            });
        }
        let call = if call.operation == COLLECTIVE_BARRIER { Collective { bytes: 0, ..*call } } else { *call };
        let Some(plan) = Plan::choose(&call, segment.size, self.access, &self.thresholds) else {
            return Ok(Outcome::Refused);
        };
        segment.begin_collective(call.check);
        let run = self.running.insert(Run::new(call, plan, segment.size));
        if run.uses_buffers {
            (self.footprint, self.last_use) =
                (self.footprint.max(CollectiveSegment::footprint(plan.piece, segment.size)), now);
        }
        Ok(match self.broken {
            Some(side) => self.fail(side),
            None => self.test(endpoint),
        })
    }

    pub fn test(&mut self, endpoint: &Endpoint) -> Outcome {
        let (Some(segment), Some(run)) = (&mut self.segment, &mut self.running) else { return Outcome::Done };
        let members = &self.members[..];
        loop {
            // SAFETY: `start` was promised that the buffers stay valid. Members whose marks agree were given the same
            // operation and sizes, from which they chose the same plan.
            let mut step = || unsafe {
                let mut spins = 0;
                if !run.published {
                    spins = self.thresholds.spins;
                    if run.uses_buffers {
                        segment.hold_buffers()?;
                    }
                    segment.begin_step()?;
                    if run.write(
                        segment,
                        &mut Direct { members, connections: &endpoint.outbox.connections, scratch: &mut self.scratch },
                    ) {
                        wake(segment, members, endpoint);
                    }
                }
                run.read(segment, spins)
            };
            let differing = match step() {
                Ok(Next::Step) => continue,
                Ok(Next::Done) => {
                    segment.set_sleeping(false);
                    self.running = None;
                    return Outcome::Done;
                }
                Ok(Next::Denied) => {
                    endpoint.services.log(Level::Info, "the kernel denied a one-copy transfer; a team does without");
                    self.access = Access::None;
                    let staged = Plan::choose(&run.call, segment.size, self.access, &self.thresholds);
                    *run = Run::new(run.call, staged.expect("an element that fitted still fits"), segment.size);
                    continue;
                }
                Err(Blocked::Mismatch(member)) => member,
                Err(Blocked::Early) if endpoint.is_armed() && segment.set_sleeping(true) => continue,
                Err(Blocked::Early) => {
                    let broken = segment.broken_by(segment.step.wrapping_add(u32::from(!run.published)));
                    return broken.map_or(Outcome::Started, |side| self.fail(side));
                }
            };
            let side = segment.report_mismatch(differing);
            wake(segment, members, endpoint);
            return self.fail(side);
        }
    }

    #[cold]
    fn fail(&mut self, side: Side) -> Outcome {
        self.broken = Some(side);
        self.segment.as_mut().map(|segment| segment.set_sleeping(false));
        if let Some(run) = self.running.take().filter(|run| !run.call.mismatch.is_null()) {
            // SAFETY: `start` was promised that this stays valid until the collective ends, which is now.
            unsafe { run.call.mismatch.write(side) };
        }
        Outcome::Done
    }

    fn is_idle(&self) -> bool {
        self.running.is_none()
    }

    /// Lets the pages of the buffers go, once the other members do too. No collective is running.
    fn release_buffers(&mut self, endpoint: &Endpoint) {
        (self.footprint, self.scratch) = (0, Vec::new());
        if let Some(segment) = &mut self.segment
            && segment.release_buffers()
        {
            wake(segment, &self.members, endpoint);
        }
    }

    /// Before this rank sleeps: has the other members wake it when they publish.
    pub fn arm(&mut self) {
        if let (Some(segment), Some(_)) = (&mut self.segment, &self.running) {
            segment.set_sleeping(true);
        }
    }

    /// Reports a mismatch that no collective has, if the members concerned have got that far.
    pub fn destroy(self) -> Result<()> {
        let Some(mut segment) = self.segment else { return Ok(()) };
        segment.set_sleeping(false);
        match segment.others().filter(|_| self.broken.is_none()).find(|member| segment.difference(*member).is_some()) {
            Some(member) => Err(format!(
                "mismatched collectives: this rank and {} differed in the operation, root or size of one of the last \
                 on a communicator",
                self.members[member]
            )
            .into()),
            None => Ok(()),
        }
    }
}
