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
