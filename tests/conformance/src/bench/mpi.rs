//! The tests on MPI over the backend.

use weft_core::collective::{Blocks, Collective, Reduction, Root};
use weft_core::datatype::{Basic, Buffer, Datatype};
use weft_core::reduction::{Builtin, Op};
use weft_core::window::{Place, Placement, Window};
use weft_core::{Comm, Mode, Rank, Source, Tag};

use super::{Answer, Request, Subject, Test};
use crate::Venue;
use crate::case::Verdict;

const LONG: &Datatype = Datatype::basic(Basic::Long);

struct Mpi<'a> {
    world: &'a Comm,
    /// What is sent, and where it is received.
    buffers: [Buffer; 2],
    window: Option<&'a Window>,
}

pub(super) fn measure(world: &Comm, request: &Request, venue: &dyn Venue) -> Verdict<Answer> {
    let (longest, is_one_sided) =
        (request.longest(), |(test, _): &(Test, _)| matches!(test, Test::Put | Test::Get | Test::Atomic));
    // SAFETY: the memory is never freed, and only MPI uses it.
    let buffers = [(); 2].map(|()| unsafe { Buffer::over(vec![1u8; longest * world.size() as usize].leak()) });
    let wants_window = request.points.iter().any(is_one_sided);
    let window = wants_window.then(|| Window::allocate(world, longest, 1, Placement::default())).transpose()?;
    window.iter().try_for_each(|window| window.lock_all(false))?;
    let seconds = request.time_each(&mut Mpi { world, buffers, window: window.as_ref() }, venue)?;
    if let Some(window) = window {
        window.unlock_all()?;
        // SAFETY: it is not used again.
        unsafe { window.free() }?;
    }
    Ok(Answer { seconds, description: None })
}

impl Subject for Mpi<'_> {
    fn run(&mut self, test: Test, bytes: usize, rounds: u64) -> Verdict<bool> {
        let (world, process, is_first) = (self.world, self.world.process(), self.world.rank() == Rank(0));
        let (other, blocks) = (Rank(is_first.into()), if test == Test::Alltoall { world.size() as usize } else { 1 });
        let [out, room] = self.buffers.each_ref().map(|buffer| buffer.part(0..blocks * bytes));
        let (nothing, sum, mut requests) = (out.part(0..0), Op::builtin(Builtin::Sum), Vec::new());
        let send = |buffer| world.send(buffer, Some(other), Tag(0), Mode::Standard);
        let receive = |buffer| world.receive(buffer, Source::Rank(other), Some(Tag(0))).into_result().map(drop);
        let place = |count, datatype| Place { rank: Some(other), displacement: 0, count, datatype };
        let broadcast = |root| Collective::Broadcast { data: room.clone(), root: Root::Rank(Rank(root)) };
        let collectives = match test {
            Test::Bcast => (0..world.size()).map(broadcast).collect(),
            Test::Allreduce => {
                vec![Collective::Allreduce(Reduction {
                    send: Some(out.clone()),
                    receive: room.clone(),
                    reducer: sum.bind(LONG)?,
                })]
            }
            Test::Alltoall => vec![Collective::Alltoall {
                send: Some(Blocks::Even(out.clone())),
                receive: Blocks::Even(room.clone()),
            }],
            _ => vec![Collective::Barrier],
        };
        for collective in collectives.iter().cycle().take(rounds as usize) {
            match (test, self.window) {
                (Test::Latency, _) if is_first => send(&out).and_then(|()| receive(&room))?,
                (Test::Latency, _) => receive(&room).and_then(|()| send(&out))?,
                (Test::Bandwidth | Test::Rate, _) => {
                    for _ in 0..test.operations(bytes) {
                        requests.push(match is_first {
                            true => world.start_send(&out, Some(other), Tag(1), Mode::Standard)?,
                            false => world.start_receive(&room, Source::Rank(other), Some(Tag(1)))?,
                        });
                    }
                    requests.drain(..).try_for_each(|request| process.wait(request)?.into_result().map(drop))?;
                    if is_first { receive(&nothing) } else { send(&nothing) }?;
                }
                (Test::Put | Test::Get | Test::Atomic, Some(window)) if is_first => {
                    match test {
                        Test::Put => window.put(&out, place(bytes, Datatype::basic(Basic::Byte)))?,
                        Test::Get => window.get(&room, place(bytes, Datatype::basic(Basic::Byte)))?,
                        _ => window.accumulate(&out, &sum, Some(&room), place(1, LONG))?,
                    }
                    window.flush(other)?;
                }
                (Test::Put | Test::Get | Test::Atomic, _) => break,
                _ => world.run(collective)?,
            }
        }
        Ok(true)
    }

    fn agree(&mut self, number: u64) -> Verdict<u64> {
        let mut word = [number];
        // SAFETY: the word outlives the blocking call.
        let data = unsafe { Buffer::over(&mut word) };
        self.world.run(&Collective::Broadcast { data, root: Root::Rank(Rank(0)) })?;
        self.world.barrier()?;
        Ok(word[0])
    }
}
