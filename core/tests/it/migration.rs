//! Messages for a communicator that does not exist yet, or any more.

use std::sync::mpsc;

use weft_core::{Mode, Rank, Source, Tag};

use crate::job::*;

/// Rank 0 has its copy at once, and sends on it. Rank 1 takes all of that in before it even starts to make its own,
/// while rank 0 goes on sending, so later messages race with the migration.
#[test]
fn early_messages_keep_their_order_when_they_migrate() {
    const EARLY: usize = 40;
    const LATER: usize = 200;
    let length = |message: usize| [8, 0, 20_000, 100, 200_000][message % 5];
    for progress in PROGRESS_MODES {
        run(2, &[progress], move |world| {
            let process = world.process();
            // Opening a VCI would synchronise the two.
            process.set_serial_calls(true);
            for round in 1..=10 {
                let (made, copy) = mpsc::channel();
                let dup = || {
                    process.wait(world.start_dup(move |comm| made.send(comm).unwrap()).unwrap()).unwrap();
                    copy.recv().unwrap()
                };
                if world.rank() == Rank(0) {
                    let (comm, mut sends) = (dup(), Vec::new());
                    let mut data: Vec<_> =
                        (0..EARLY + LATER).map(|message| pattern(message, length(message))).collect();
                    for (message, data) in data.iter_mut().enumerate() {
                        if message == EARLY {
                            meet(world);
                        }
                        sends.push(
                            comm.start_send(&over(data), Some(Rank(1)), Tag(message as i32), Mode::Standard).unwrap(),
                        );
                    }
                    sends.into_iter().for_each(|send| drop(process.wait(send).unwrap()));
                } else {
                    meet(world);
                    let comm = dup();
                    assert!(process.counts().migrated >= (round * EARLY) as u64, "the messages were not early");
                    for message in 0..EARLY + LATER {
                        let (data, status) = receive(&comm, Source::Any, None, 200_000);
                        assert_eq!(status.tag, Some(Tag(message as i32)));
                        assert!(data == pattern(message, length(message)));
                    }
                }
            }
        });
    }
}

#[test]
fn a_message_for_a_freed_communicator_is_not_kept() {
    run(2, &[("WEFT_LOG", "off")], |world| {
        world.process().set_serial_calls(true);
        let comm = world.dup().unwrap();
        let context = comm.context();
        if world.rank() == Rank(0) {
            send(&comm, Rank(1), 0, vec![1]);
            meet(world);
            meet(world);
            send(&comm, Rank(1), 0, vec![2]);
        } else {
            meet(world);
            assert_eq!(world.process().unreceived(Some(context)).len(), 1);
            drop(comm);
            meet(world);
        }
        meet(world);
        assert_eq!(world.process().unreceived(Some(context)), []);
    });
}
