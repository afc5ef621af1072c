//! Sends and receives: every size and mode, credit, cancelling, threads and buffers.

use std::time::Duration;

use weft_core::{Class, Mode, Rank, Request, Source, State, Tag};

use crate::job::*;

const SIZES: [usize; 12] = [0, 1, 24, 25, 1000, 4096, 4097, 20_000, 65_536, 65_537, 300_001, 3 << 20];

#[test]
fn every_size_arrives_in_every_mode_whichever_side_is_first() {
    let settings =
        [("WEFT_PROGRESS", "thread"), ("WEFT_SHM_ONE_COPY", "off"), ("WEFT_EAGER_LIMIT", "16"), ("WEFT_SHM", "on")];
    for setting in settings {
        run(2, &[setting], |world| {
            let process = world.process();
            process.attachment().attach(0, None).unwrap();
            for (length, mode) in
                SIZES.into_iter().flat_map(|n| [Mode::Standard, Mode::Synchronous, Mode::Buffered].map(|m| (n, m)))
            {
                for (to, posted_first) in
                    [(other(world), true), (other(world), false), (world.rank(), true), (world.rank(), false)]
                {
                    let (mut out, mut got) = (pattern(world.rank().0 as usize, length), vec![0; length + 3]);
                    let mut post = || world.start_receive(&over(&mut got), Source::Rank(to), Some(Tag(1))).unwrap();
                    let early = posted_first.then(&mut post);
                    meet(world);
                    let sent = world.start_send(&over(&mut out), Some(to), Tag(1), mode).unwrap();
                    meet(world);
                    let status = process.wait(early.unwrap_or_else(post)).unwrap().into_result().unwrap();
                    process.wait(sent).unwrap().into_result().unwrap();
                    assert_eq!((status.bytes, status.source), (length, Source::Rank(to)));
                    assert!(
                        got[..length] == pattern(to.0 as usize, length) && got[length..] == [0; 3],
                        "{length} {mode:?}"
                    );
                }
            }
        });
    }
}

#[test]
fn a_short_buffer_takes_what_fits_and_the_sender_completes() {
    run(2, &[], |world| {
        for (length, room) in SIZES[1..].iter().flat_map(|&length| [(length, length / 2), (length, 0)]) {
            if world.rank() == Rank(0) {
                send(world, Rank(1), 7, pattern(1, length));
                continue;
            }
            let mut got = vec![0; length];
            let completion = world.receive(&over(&mut got[..room]), Source::Any, None);
            let error = completion.error.unwrap();
            assert_eq!((error.class(), completion.status.bytes), (Class::Truncate, room));
            assert!(error.to_string().contains(&format!("{length} bytes from rank 0, tag 7")));
            assert!(got[..room] == pattern(1, room) && got[room..].iter().all(|byte| *byte == 0));
        }
    });
}

#[test]
fn a_sender_out_of_credit_keeps_its_data_and_the_last_message_can_be_received_first() {
    run(2, &[("WEFT_EAGER_MEMORY", "1")], |world| {
        const MESSAGES: usize = 600;
        for _round in 0..2 {
            if world.rank() == Rank(0) {
                let mut data: Vec<_> = (0..MESSAGES).map(|m| pattern(m, 1024)).collect();
                let start = |(m, data): (usize, &mut Vec<u8>)| {
                    world.start_send(&over(data), Some(Rank(1)), Tag(m as i32), Mode::Standard)
                };
                let sends: Vec<Request> = data.iter_mut().enumerate().map(start).map(Result::unwrap).collect();
                (0..3).for_each(|_| meet(world));
                let gone = sends.iter().filter(|send| world.process().state(**send).unwrap() == State::Done).count();
                assert!((128..=256).contains(&gone), "{gone} KiB left for 256 KiB of memory");
                meet(world);
                sends.into_iter().for_each(|send| drop(world.process().wait(send).unwrap()));
            } else {
                (0..4).for_each(|_| meet(world));
                (0..MESSAGES)
                    .rev()
                    .for_each(|m| assert_eq!(receive(world, Source::Any, Some(m as i32), 1024).0, pattern(m, 1024)));
            }
            meet(world);
        }
    });
}

#[test]
fn unmatched_sends_and_receives_can_be_cancelled_and_matched_ones_cannot() {
    run(2, &[], |world| {
        let process = world.process();
        let cancelled = |request| {
            process.cancel(request).unwrap();
            process.wait(request).unwrap().status.cancelled
        };
        for length in SIZES {
            let (mut out, mut got) = (pattern(0, length), vec![0; length]);
            let mut start =
                || world.start_send(&over(&mut out), Some(other(world)), Tag(3), Mode::Synchronous).unwrap();
            assert!(cancelled(world.start_receive(&over(&mut got), Source::Any, Some(Tag(3))).unwrap()));
            meet(world);
            assert!(cancelled(start()));
            meet(world);
            assert_eq!(world.try_probe(Source::Any, Some(Tag(3))).unwrap(), None);
            let posted = world.start_receive(&over(&mut got), Source::Any, Some(Tag(3))).unwrap();
            meet(world);
            assert!(!cancelled(start()));
            meet(world);
            assert!(!cancelled(posted) && got == out);
            meet(world);
        }
    });
}

#[test]
fn threads_of_one_rank_sleep_and_wake_each_for_its_own_message() {
    for progress in PROGRESS_MODES {
        run(2, &[progress, ("WEFT_SPIN_MICROSECONDS", "0")], |world| {
            std::thread::scope(|scope| {
                for tag in 0..4 {
                    scope.spawn(move || {
                        for round in 0..60 {
                            let length = SIZES[(round + tag as usize) % 11];
                            if round % 2 == world.rank().0 as usize {
                                std::thread::sleep(Duration::from_micros(50 * (round as u64 % 7)));
                                send(world, other(world), tag, pattern(round, length));
                            } else {
                                assert!(receive(world, Source::Any, Some(tag), length).0 == pattern(round, length));
                            }
                        }
                    });
                }
                scope
                    .spawn(|| (0..50).for_each(|round| assert_eq!(receive(world, Source::Any, Some(9), 1).0, [round])));
                for round in 0..50 {
                    std::thread::sleep(Duration::from_micros(200));
                    send(world, world.rank(), 9, vec![round]);
                }
            });
        });
    }
}

#[test]
fn the_progress_thread_completes_a_receive_while_the_program_is_away() {
    static SENT: std::sync::Barrier = std::sync::Barrier::new(2);
    // A late receive finds the message there, its sender not yet connected, and the thread asleep.
    for delay in [0, 100].map(std::time::Duration::from_millis) {
        run(2, &[("WEFT_PROGRESS", "thread")], move |world| {
            let mut data = pattern(world.rank().0 as usize, 1 << 20);
            if world.rank() == Rank(0) {
                world.send(&over(&mut data), Some(Rank(1)), Tag(0), Mode::Synchronous).unwrap();
                SENT.wait();
            } else {
                std::thread::sleep(delay);
                let posted = world.start_receive(&over(&mut data), Source::Any, None).unwrap();
                SENT.wait();
                world.process().wait(posted).unwrap();
                assert!(data == pattern(0, 1 << 20));
            }
        });
    }
}

#[test]
fn a_rank_that_lags_behind_a_stream_takes_in_no_more_than_it_receives() {
    static SENT: std::sync::Barrier = std::sync::Barrier::new(2);
    for probes in [false, true] {
        run(2, &[("WEFT_PROGRESS", "caller")], move |world| {
            if world.rank() == Rank(0) {
                (0..400).for_each(|number| send(world, Rank(1), 0, pattern(number, 200)));
            }
            SENT.wait();
            for number in (0..400).filter(|_| world.rank() == Rank(1)) {
                assert!(!probes || world.probe(Source::Any, None).unwrap().bytes == 200);
                assert!(receive(world, Source::Any, None, 200).0 == pattern(number, 200));
                assert!(world.process().counts().unexpected_messages <= 2, "after message {number}");
            }
        });
    }
}

#[test]
fn a_completed_request_is_not_valid_again_and_a_persistent_one_is() {
    run(1, &[], |world| {
        let (process, mut got) = (world.process(), [0]);
        let persistent = world.persistent_receive(&over(&mut got), Source::Any, None).unwrap();
        for round in 0..3 {
            assert_eq!(process.state(persistent).unwrap(), State::Inactive);
            process.start_persistent(persistent).unwrap();
            assert_eq!(process.start_persistent(persistent).unwrap_err().class(), Class::Request);
            send(world, Rank(0), 0, vec![round]);
            assert!(process.wait(persistent).unwrap().persistent && got == [round]);
        }
        process.free(persistent).unwrap();
        assert_eq!(process.wait(persistent).unwrap_err().class(), Class::Request);
    });
}

#[test]
fn a_buffered_send_that_exceeds_the_attached_buffer_is_refused() {
    run(1, &[], |world| {
        let bsend = |length| world.send(&over(&mut pattern(0, length)), Some(Rank(0)), Tag(0), Mode::Buffered);
        assert_eq!(bsend(1).unwrap_err().class(), Class::Buffer);
        let attachment = world.process().attachment();
        attachment.attach(64, Some(300_000)).unwrap();
        bsend(200_000).unwrap();
        assert_eq!(bsend(200_000).unwrap_err().class(), Class::Buffer);
        assert!(receive(world, Source::Any, None, 200_000).0 == pattern(0, 200_000));
        assert_eq!(world.process().block_on(attachment.detach()).unwrap(), Some((64, Some(300_000))));
    });
}
