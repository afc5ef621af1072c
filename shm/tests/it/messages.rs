use std::time::{Duration, Instant};

use weft_backend::{Key, Peer, Sleep};

use crate::job::*;

fn message(from: usize, number: usize) -> Vec<u8> {
    let mut random = Random((from * 100_000 + number) as u64);
    let longest = [64, 64, 130, 130, 2000, 2000, 2000, 32_800][random.below(8)];
    pattern(from + number, 1 + random.below(longest))
}

#[test]
fn messages_arrive_whole_and_in_order_through_private_and_shared_rings_while_all_sleep() {
    for (rings, cores) in [("0", "other"), ("2", "zen"), ("2", "other"), ("16", "zen"), ("16", "zen5")] {
        let mut senders = job(5, &[("WEFT_SHM_RINGS", rings), ("WEFT_SHM_CORES", cores)]);
        let mut receiver = senders.pop().unwrap();
        std::thread::scope(|scope| {
            for (from, sender) in senders.iter_mut().enumerate() {
                scope.spawn(move || (0..1500).for_each(|number| sender.send(peer(4), &message(from, number))));
            }
            let mut next = [0; 4];
            receiver.until(|rank| {
                for (from, bytes) in rank.seen.messages.drain(..) {
                    let from = from.index() as usize;
                    assert!(bytes == message(from, next[from]), "message {} from {from}", next[from]);
                    next[from] += 1;
                }
                next == [1500; 4]
            });
        });
    }
}

#[test]
fn traffic_in_both_directions_stays_whole_however_it_is_balanced() {
    let (mut ranks, mut random) = (pair(&[]), Random(3));
    let (mut sent, mut received) = ([0; 2], [0; 2]);
    for _ in 0..1500 {
        let own = random.below(2);
        for _ in 0..random.below(12) {
            sent[own] += usize::from(ranks[own].try_send(peer(1 - own), &message(own, sent[own])));
        }
        ranks[own].seen.hasty = random.below(2) == 0;
        (0..random.below(4)).for_each(|_| ranks[own].poll());
        for (_, bytes) in ranks[own].seen.messages.drain(..) {
            assert!(bytes == message(1 - own, received[own]));
            received[own] += 1;
        }
    }
    assert!(received.iter().all(|count| *count > 2000), "{received:?}");
}

#[test]
fn a_receiver_that_does_not_poll_blocks_no_other_and_wakes_its_sender_when_it_does() {
    for rings in ["0", "16"] {
        let mut ranks = job(3, &[("WEFT_SHM_RINGS", rings)]);
        while ranks[0].try_send(peer(1), &[1; 20_000]) {}
        assert!(ranks[0].try_send(peer(2), &[2; 5000]));
        let descriptor = ranks[0].arm();
        assert!(!is_readable(descriptor, Duration::ZERO));
        (0..2).for_each(|_| ranks[1].poll());
        assert!(is_readable(descriptor, Duration::ZERO));
        assert!(ranks[0].try_send(peer(1), &[1; 20_000]));
    }
}

#[test]
fn a_rank_that_has_long_been_awake_is_still_woken() {
    let [mut sender, mut receiver] = pair(&[]);
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(100) {
        sender.poll();
        receiver.poll();
    }
    let descriptor = receiver.arm();
    assert!(!is_readable(descriptor, Duration::ZERO));
    assert!(sender.try_send(peer(1), b"up"));
    assert!(is_readable(descriptor, Duration::ZERO));
    assert_eq!(receiver.backend.arm().unwrap(), Sleep::Pending);
}

#[test]
fn one_rank_wakes_more_sleepers_than_its_socket_can_have_rings_unread() {
    let mut waker = Rank::open(peer(0), 300, &[]);
    let open = |rank| {
        let mut sleeper = Rank::open(peer(rank), 300, &[]);
        waker.backend.connect(peer(rank), &sleeper.backend.address().unwrap(), KEY).unwrap();
        let descriptor = sleeper.arm();
        waker.backend.wake(peer(rank)).unwrap();
        assert!(is_readable(descriptor, Duration::ZERO), "rank {rank}");
        sleeper
    };
    assert_eq!((1..300).map(open).collect::<Vec<_>>().len(), 299);
}

#[test]
fn a_poll_stops_when_the_wait_is_over_yet_a_flood_starves_nobody() {
    let mut ranks = job(3, &[]);
    ranks[2].seen.hasty = true;
    assert!(ranks[0].try_send(peer(2), b"flood") && ranks[0].try_send(peer(2), b"flood"));
    (0..2).for_each(|_| ranks[2].poll());
    assert_eq!(ranks[2].seen.messages.len(), 1);
    assert!(ranks[1].try_send(peer(2), b"quiet"));
    for _ in 0..300 {
        assert!(ranks[0].try_send(peer(2), b"flood"));
        ranks[2].poll();
    }
    assert!(ranks[2].seen.messages.contains(&(peer(1), b"quiet".to_vec())));
}

#[test]
fn a_message_from_another_job_outlives_its_sender_and_may_be_shorter_than_its_loan() {
    let stranger = Peer(9 << 24);
    let (mut sender, mut receiver) = (Rank::open(stranger, 1, &[]), Rank::open(peer(0), 1, &[]));
    sender.backend.connect(peer(0), &receiver.backend.address().unwrap(), KEY).unwrap();
    let room = sender.backend.reserve(peer(0), 1000).unwrap().unwrap();
    assert_eq!(room[32..].as_ptr().addr() % 64, 0);
    room[..3].copy_from_slice(b"bye");
    sender.backend.commit(peer(0), 3).unwrap();
    drop(sender);
    receiver.until(|rank| !rank.seen.messages.is_empty());
    assert_eq!(receiver.seen.messages, [(stranger, b"bye".to_vec())]);
}

#[test]
fn a_sender_is_told_when_its_receiver_closes_with_a_full_ring() {
    let [mut sender, receiver] = pair(&[]);
    while sender.try_send(peer(1), b"unread") {}
    let descriptor = sender.arm();
    drop(receiver);
    assert!(is_readable(descriptor, Duration::ZERO));
    sender.until(|rank| !rank.seen.lost.is_empty());
    assert!(sender.seen.lost[0].1.contains("unread"));
}

#[test]
fn the_socket_gives_memory_only_to_whoever_shows_the_key() {
    for (key, admitted) in [(KEY, true), (Key { bytes: [8; 16] }, false)] {
        let mut sender = Rank::open(peer(0), 2, &[("WEFT_SHM_ATTACH", "socket")]);
        let mut receiver = Rank::open(peer(1), 2, &[]);
        sender.backend.connect(peer(1), &receiver.backend.address().unwrap(), key).unwrap();
        assert!(!sender.try_send(peer(1), b"hello"));
        for rank in [&mut receiver, &mut sender] {
            rank.backend.arm().unwrap();
            rank.poll();
        }
        assert_eq!(sender.try_send(peer(1), b"hello"), admitted);
        (0..2).for_each(|_| receiver.poll());
        assert_eq!(receiver.seen.messages.len(), usize::from(admitted));
    }
}

#[test]
fn misuse_is_an_error_that_names_the_cause() {
    let [mut rank, _other] = pair(&[]);
    assert!(rank.backend.connect(peer(5), b"nonsense", KEY).unwrap_err().cause().contains("address of rank 5"));
    assert!(rank.backend.reserve(peer(5), 8).unwrap_err().cause().contains("rank 5 is not connected"));
    assert!(rank.backend.reserve(peer(1), 1 << 20).unwrap_err().cause().contains("over the limit"));
}
