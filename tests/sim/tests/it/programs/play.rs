//! One rank's run through a program. How it completes its requests, and how late, is its own random choice.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver};

use fastrand::Rng;
use weft_core::collective::Operation;
use weft_core::datatype::Buffer;
use weft_core::{Comm, Counts, Mode, Process, Rank, Request, Result, Source, Status, Tag};

use super::script::{Action, Making, Program, Step};
use super::traffic::{TAGS, payload};

/// The player keeps the elements alive and untouched until the operation is complete, or the job is broken.
pub fn over<T>(elements: &mut [T]) -> Buffer {
    // SAFETY: as said above.
    unsafe { Buffer::over(elements) }
}

/// Owns a request's buffers, and checks them when it is complete.
type Check<'a> = Box<dyn FnOnce() + 'a>;

pub struct Player<'a> {
    pub process: Process,
    pub rng: Rng,
    pub outstanding: Vec<(Request, Check<'a>)>,
    comms: BTreeMap<usize, Comm>,
    unfinished: BTreeMap<usize, (Request, Receiver<Comm>)>,
}

pub fn play(program: &Program, world: &Comm) -> Result<Counts> {
    let (process, own) = (world.process().clone(), world.rank().0);
    process.attachment().attach(0, None)?;
    let (rng, comms) = (Rng::with_seed(program.seed ^ u64::from(own)), [(0, world.clone())].into());
    let mut player = Player { process, rng, outstanding: Vec::new(), comms, unfinished: BTreeMap::new() };
    for (number, Step { comm: id, action }) in (0..).zip(&program.steps) {
        let Some(comm) = player.comm(program, *id)? else { continue };
        match action {
            Action::Exchange(exchange) => exchange.play(&mut player, &comm, number * TAGS)?,
            Action::Cancel { from, to, length, synchronous, posted } => {
                let mode = if *synchronous { Mode::Synchronous } else { Mode::Standard };
                player.cancel(&comm, [*from, *to].map(Rank), Tag(number * TAGS), *length, mode, *posted)?
            }
            Action::Collective(call) => call.play(&mut player, &comm)?,
            Action::Make(making, ids) => {
                let id = ids.clone().find(|id| program.comms[*id].contains(&own));
                player.make(&comm, making, id, Tag(number))?
            }
            Action::Free => {
                player.settle(program)?;
                player.comms.remove(id);
                comm.conclude(Operation::CommFree)?
            }
        }
        if player.rng.u8(..3) == 0 {
            player.complete_some()?;
        }
    }
    player.settle(program)?;
    Ok(player.process.counts())
}

impl Player<'_> {
    /// `None` if this rank is no member.
    fn comm(&mut self, program: &Program, id: usize) -> Result<Option<Comm>> {
        if let Some((request, made)) = self.unfinished.remove(&id) {
            self.wait(request)?;
            self.comms.insert(id, made.try_recv().expect("the copy exists when its request is complete"));
        }
        let Some(comm) = self.comms.get(&id) else { return Ok(None) };
        let (members, own) = (&program.comms[id], self.process.own().index());
        assert!(comm.group().peers().map(|peer| peer.index()).eq(members.iter().copied()), "communicator {id}");
        assert_eq!(members[comm.rank().0 as usize], own);
        Ok(Some(comm.clone()))
    }

    fn make(&mut self, parent: &Comm, making: &Making, id: Option<usize>, tag: Tag) -> Result<()> {
        let made = match making {
            Making::Dup => Some(parent.dup()?),
            Making::LateDup => {
                let (give, made) = mpsc::channel();
                let request = parent.start_dup(move |comm| _ = give.send(comm))?;
                self.unfinished.insert(id.unwrap(), (request, made));
                return Ok(());
            }
            Making::Split(choices) => {
                let (colour, key) = choices[parent.rank().0 as usize];
                parent.split(colour, key)?
            }
            Making::Subset { places, by_all } => {
                let group = parent.group().include(places.iter().map(|place| i64::from(*place)))?;
                match id {
                    _ if *by_all => parent.create(&group)?,
                    Some(_) => parent.create_among(&group, tag)?,
                    None => None,
                }
            }
        };
        assert_eq!(made.is_some(), id.is_some());
        self.comms.extend(id.zip(made));
        Ok(())
    }

    /// The sender tells the receiver whether the cancel succeeded, and all that the receiver sees must agree.
    fn cancel(
        &mut self,
        comm: &Comm,
        [from, to]: [Rank; 2],
        tag: Tag,
        length: usize,
        mode: Mode,
        posted: bool,
    ) -> Result<()> {
        let (mut bytes, mut cancelled, news) = (payload(tag.0 as u64, length), [false], Tag(tag.0 + 1));
        if comm.rank() == from {
            let send = comm.start_send(&over(&mut bytes), Some(to), tag, mode)?;
            (0..self.rng.u8(..20)).try_for_each(|_| self.process.progress().map(drop))?;
            self.process.cancel(send)?;
            cancelled[0] = self.wait(send)?.cancelled;
            comm.send(&over(&mut cancelled), Some(to), news, Mode::Standard)?;
        } else if comm.rank() == to {
            let (mut room, from) = (vec![0; length], Source::Rank(from));
            let early = posted.then(|| comm.start_receive(&over(&mut room), from, Some(tag))).transpose()?;
            comm.receive(&over(&mut cancelled), from, Some(news)).into_result()?;
            let receive = early.map_or_else(|| comm.start_receive(&over(&mut room), from, Some(tag)), Ok)?;
            // A message that was sent is here before the news of it, so this cancels only a receive that has none.
            self.process.cancel(receive)?;
            assert_eq!(self.wait(receive)?.cancelled, cancelled[0]);
            assert!(room == if cancelled[0] { vec![0; length] } else { bytes }, "the data of a cancelled send");
        }
        Ok(())
    }

    /// Tests a few times, and then waits. A persistent request is freed.
    pub fn wait(&mut self, request: Request) -> Result<Status> {
        let mut tests = (0..self.rng.u8(..4)).map(|_| self.process.test(request));
        let completion = tests.find_map(Result::transpose).unwrap_or_else(|| self.process.wait(request))?;
        if completion.persistent {
            self.process.free(request)?;
        }
        completion.into_result()
    }

    fn complete_some(&mut self) -> Result<()> {
        let requests: Vec<Request> = self.outstanding.iter().map(|(request, _)| *request).collect();
        let done = match self.rng.u8(..3) {
            0 => self.process.test_some(&requests, usize::MAX)?.unwrap_or_default(),
            1 => self.process.wait_some(&requests, self.rng.usize(1..4))?,
            _ => self.process.wait_all(&requests).map(|()| (0..requests.len()).collect())?,
        };
        for place in (0..requests.len()).rev().filter(|place| done.contains(place)) {
            self.wait(requests[place])?;
            self.outstanding.remove(place).1();
        }
        Ok(())
    }

    fn settle(&mut self, program: &Program) -> Result<()> {
        while let Some(&id) = self.unfinished.keys().next() {
            self.comm(program, id)?;
        }
        while !self.outstanding.is_empty() {
            self.complete_some()?;
        }
        Ok(())
    }
}
