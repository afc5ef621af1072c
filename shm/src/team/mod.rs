//! The collectives of a communicator whose members are all on this machine, done in one segment that they share.
//!
//! No call waits: each takes the collective as far as the other members allow.

mod board;
mod direct;
mod gauge;
mod plan;
mod registry;
mod run;

use bytemuck::{Pod, Zeroable};
use weft_backend::table::COLLECTIVE_BARRIER;
use weft_backend::{Collective, Level, Outcome, Peer, Result};

use self::board::{Board, Halt, ROOM, Side};
use self::direct::Direct;
pub use self::plan::Thresholds;
use self::plan::{Access, Method, Plan};
pub use self::registry::Teams;
use self::run::{Next, Run};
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
    board: Option<Board>,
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

/// Follows a store to the board, if any member may be asleep.
#[cold]
fn wake(board: &Board, members: &[Peer], endpoint: &Endpoint) {
    let drowsy = board.others().filter(|member| board.is_drowsy(*member));
    endpoint.wake(drowsy.filter_map(|member| endpoint.outbox.links.get(members[member])));
}

impl Team {
    pub fn create(endpoint: &mut Endpoint, members: &[Peer], setup: &mut Vec<u8>) -> Option<Self> {
        if members.len() > MAX_MEMBERS {
            return None;
        }
        let (mut made, mut name) = (None, SegmentName::default());
        if *members.first()? == endpoint.services.own() {
            let segment = endpoint.arena.create_segment(Board::bytes(members.len()));
            let log = |error: &_| endpoint.services.log(Level::Info, &format!("no memory for collectives: {error}"));
            (made, name) = segment.inspect_err(log).ok().map(|(segment, name)| (Some(segment), name))?;
        }
        let (process, pid, thresholds) = (endpoint.address.process, endpoint.address.pid, endpoint.tuning.collectives);
        let one_copy = endpoint.tuning.one_copy.into();
        setup.extend(bytemuck::bytes_of(&Setup { name, process, pid, one_copy, thresholds }));
        Some(Self {
            board: None,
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
            self.members.iter().find(|peer| **peer != own && endpoint.outbox.links.get(**peer).is_none())
        {
            return Err(format!("{stranger} is in a team, but is not connected").into());
        }
        let map = || endpoint.map_segment(self.members[0], setups[0].name, Board::bytes(size)).ok().flatten();
        let Some(segment) = self.made.take().or_else(map) else { return Ok(Outcome::Refused) };
        // SAFETY: the first member made the segment for this team, in which each member has another place.
        self.board = Some(unsafe { Board::new(segment, place, size, &endpoint.tuning) });
        self.thresholds = setups[0].thresholds;
        if setups.iter().all(|setup| setup.one_copy != 0) {
            let together = setups.iter().all(|setup| (setup.process, setup.pid) == (setups[0].process, setups[0].pid));
            self.access = if together { Access::Threads } else { Access::Kernel };
        }
        Ok(Outcome::Done)
    }

    /// The fast path of `start`, for a barrier or a short allreduce. `None` has done nothing.
    ///
    /// # Safety
    /// As for [`weft_backend::Backend::team_start`].
    #[inline(always)]
    unsafe fn start_brief(&mut self, endpoint: &Endpoint, call: &Collective) -> Option<Outcome> {
        let length = if call.operation == COLLECTIVE_BARRIER { 0 } else { call.bytes };
        match &mut self.board {
            Some(board)
                if Plan::is_brief(call.operation, length, board.size) && board.is_clear() && self.broken.is_none() =>
            {
                board.begin_collective(call.check);
                board.enter_step();
                let wake = |board: &Board| wake(board, &self.members, endpoint);
                // SAFETY: the caller's promise.
                match unsafe { run::brief(board, call, length, self.thresholds.glances, wake) } {
                    Ok(()) => Some(Outcome::Done),
                    Err(_) => Some(self.continue_brief(endpoint, call, length)),
                }
            }
            _ => None,
        }
    }

    #[inline(never)]
    fn continue_brief(&mut self, endpoint: &Endpoint, call: &Collective, bytes: usize) -> Outcome {
        let run = Run::new(
            Collective { bytes, ..*call },
            Plan { method: Method::Staged, piece: bytes, gauged: false },
            self.members.len(),
        );
        self.running.insert(run).published = true;
        self.test(endpoint)
    }

    /// # Safety
    /// As for `start_brief`.
    #[inline(always)]
    unsafe fn start(&mut self, endpoint: &Endpoint, call: &Collective, now: u64) -> Result<Outcome> {
        let board = self.board.as_mut().ok_or("a collective on a team that was not joined")?;
        let call = if call.operation == COLLECTIVE_BARRIER { Collective { bytes: 0, ..*call } } else { *call };
        let Some(plan) = Plan::choose(&call, board.size, self.access, &self.thresholds) else {
            return Ok(Outcome::Refused);
        };
        board.begin_collective(call.check);
        let run = self.running.insert(Run::new(call, plan, board.size));
        if run.uses_buffers {
            (self.footprint, self.last_use) = (self.footprint.max(Board::footprint(plan.piece, board.size)), now);
        }
        Ok(match self.broken {
            Some(side) => self.fail(side),
            None => self.test(endpoint),
        })
    }

    pub fn test(&mut self, endpoint: &Endpoint) -> Outcome {
        let (Some(board), Some(run)) = (&mut self.board, &mut self.running) else { return Outcome::Done };
        let members = &self.members[..];
        loop {
            // SAFETY: `start` was promised that the buffers stay valid. Members whose marks agree were given the same
            // operation and sizes, from which they chose the same plan.
            let mut step = || unsafe {
                let mut glances = 0;
                if !run.published {
                    glances = self.thresholds.glances;
                    if run.uses_buffers {
                        board.hold_buffers()?;
                    }
                    board.begin_step()?;
                    if run.write(
                        board,
                        &mut Direct { members, links: &endpoint.outbox.links, scratch: &mut self.scratch },
                    ) {
                        wake(board, members, endpoint);
                    }
                }
                run.read(board, glances)
            };
            let differing = match step() {
                Ok(Next::Step) => continue,
                Ok(Next::Done) => {
                    board.set_drowsy(false);
                    self.running = None;
                    return Outcome::Done;
                }
                Ok(Next::Denied) => {
                    endpoint.services.log(Level::Info, "the kernel denied a one-copy transfer; a team does without");
                    self.access = Access::None;
                    let staged = Plan::choose(&run.call, board.size, self.access, &self.thresholds);
                    *run = Run::new(run.call, staged.expect("an element that fitted still fits"), board.size);
                    continue;
                }
                Err(Halt::Mismatch(member)) => member,
                Err(Halt::Early) if endpoint.is_armed() && board.set_drowsy(true) => continue,
                Err(Halt::Early) => {
                    let broken = board.broken_by(board.step.wrapping_add(u32::from(!run.published)));
                    return broken.map_or(Outcome::Started, |side| self.fail(side));
                }
            };
            let side = board.blame(differing);
            wake(board, members, endpoint);
            return self.fail(side);
        }
    }

    #[cold]
    fn fail(&mut self, side: Side) -> Outcome {
        self.broken = Some(side);
        self.board.as_mut().map(|board| board.set_drowsy(false));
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
        if let Some(board) = &mut self.board
            && board.release_buffers()
        {
            wake(board, &self.members, endpoint);
        }
    }

    /// Before this rank sleeps: has the other members wake it when they publish.
    pub fn arm(&mut self) {
        if let (Some(board), Some(_)) = (&mut self.board, &self.running) {
            board.set_drowsy(true);
        }
    }

    /// Reports a mismatch that no collective has, if the members concerned have got that far.
    pub fn destroy(self) -> Result<()> {
        let Some(mut board) = self.board else { return Ok(()) };
        board.set_drowsy(false);
        match board.others().filter(|_| self.broken.is_none()).find(|member| board.difference(*member).is_some()) {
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
