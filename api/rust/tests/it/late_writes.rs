//! Whatever a call returns, nothing writes to its buffers afterwards.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use weft::{Comm, Max};

const LEN: usize = 1 << 20;
const MOMENT: Duration = Duration::from_millis(60);

type Call = fn(&Comm, &mut [u8]) -> weft::Result<()>;

/// Enough use for the collectives in shared memory to take over, which write straight into other ranks' buffers.
fn warm_up(world: &Comm) -> weft::Result<()> {
    (0..1000).try_for_each(|_| world.barrier())
}

/// Buffers that calls have given back, each with a copy from that moment.
#[derive(Default)]
struct Returned(Mutex<Vec<[Vec<u8>; 2]>>);

impl Returned {
    fn keep(&self, call: impl FnOnce(&mut [u8]) -> weft::Result<()>) -> weft::Result<()> {
        let mut room = vec![0; LEN];
        let result = call(&mut room);
        self.0.lock().unwrap().push([room.clone(), room]);
        result
    }

    fn assert_unchanged(self) {
        assert!(self.0.into_inner().unwrap().iter().all(|[then, now]| then == now), "a buffer changed after its call");
    }
}

#[test]
fn a_collective_that_the_ranks_disagree_about_leaves_its_buffers_alone_once_it_has_failed() {
    let calls: [Call; 5] = [
        |world, room| world.allreduce(&vec![7; LEN], room, Max),
        |world, room| world.allreduce(&vec![7; LEN / 2], &mut room[..LEN / 2], Max),
        |world, room| world.allgather(&vec![7; LEN / 2], room),
        |world, room| world.alltoall(&vec![7; LEN], room),
        |world, room| world.reduce(&vec![7; LEN], room, Max, 0),
    ];
    for (first, second) in [(0, 1), (0, 2), (2, 3), (3, 4), (4, 0), (1, 2)] {
        for is_warm in [false, true] {
            let returned = Returned::default();
            let ended = weft::threads(2, |world| {
                is_warm.then(|| warm_up(world)).transpose()?;
                let result = returned.keep(|room| calls[[first, second][world.rank()]](world, room));
                // The rank goes on for a while, as a program that handles the error would.
                (0..20).for_each(|_| (drop(world.try_probe::<u8>(0, 0)), sleep(MOMENT / 20)).1);
                result
            });
            assert!(ended.is_err(), "calls {first} and {second}");
            returned.assert_unchanged();
        }
    }
}

#[test]
fn of_two_threads_in_collectives_of_one_communicator_the_second_is_refused_and_the_first_is_whole() {
    let allreduce: Call = |world, room| {
        world.allreduce(&vec![world.rank() as u8; LEN], room, Max).map(|()| assert!(room == vec![1; LEN]))
    };
    let intruders: [Call; 6] = [
        |world, room| world.broadcast(room, 1),
        |world, _| world.barrier(),
        |world, _| world.allreduce_value(1, Max).map(drop),
        |world, _| world.split(0, 0).map(drop),
        |world, _| world.window::<u8>(8).map(drop),
        |world, _| world.open_file("/proc/self/exe").map(drop),
    ];
    for (calls, is_warm) in
        intruders.into_iter().flat_map(|intruder| [false, true].map(|it| ([allreduce, intruder], it)))
    {
        let (returned, (refusal, refusals)) = (Returned::default(), std::sync::mpsc::channel::<usize>());
        let refusals = Mutex::new(refusals);
        let ended = weft::threads(2, |world| {
            is_warm.then(|| warm_up(world)).transpose()?;
            if world.rank() == 1 {
                let refused =
                    refusals.lock().unwrap().recv_timeout(Duration::from_secs(30)).map_err(weft::Error::other)?;
                // Any message wakes the thread that waits.
                world.send_value(0u8, 0, 0)?;
                sleep(MOMENT / 4);
                return returned.keep(|room| calls[1 - refused](world, room));
            }
            // Whichever comes first waits for rank 1. The pause makes that the allreduce, as a rule.
            let call = |place: usize| {
                sleep(place as u32 * MOMENT);
                returned.keep(|room| calls[place](world, room)).inspect_err(|_| _ = refusal.send(place))
            };
            let [first, second] = std::thread::scope(|scope| {
                let intruder = scope.spawn(|| call(1));
                [call(0), intruder.join().unwrap()]
            });
            assert!(first.is_ok() != second.is_ok(), "{first:?}, {second:?}");
            world.receive_value::<u8>(1, 0).map(drop)
        });
        returned.assert_unchanged();
        ended.unwrap();
    }
}
