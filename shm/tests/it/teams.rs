//! Collectives against a plain model. One thread drives all members, in a seeded random order.

use std::ffi::c_void;
use std::time::Duration;

use weft_backend::Outcome;
use weft_backend::table::*;

use crate::job::*;

const ELEMENT: usize = 2;

/// Composes maps `x -> a * x + b` of bytes, with `a` made odd: associative, and not commutative.
unsafe extern "C" fn compose(_: *const c_void, earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    assert_eq!(bytes % ELEMENT, 0);
    let mut at = 0;
    while at < bytes {
        // SAFETY: all three have `bytes` bytes.
        unsafe {
            let ([a, b], [c, d]) = (*earlier.add(at).cast::<[u8; 2]>(), *later.add(at).cast::<[u8; 2]>());
            *out.add(at).cast() = [(a | 1).wrapping_mul(c | 1), b.wrapping_mul(c | 1).wrapping_add(d)];
        }
        at += ELEMENT;
    }
}

pub struct Call {
    operation: u32,
    root: usize,
    bytes: usize,
    send: Vec<u8>,
    pub receive: Vec<u8>,
    /// Where the input lies in `receive`, if it does.
    in_place: Option<usize>,
    mismatch: Box<[u64; 2]>,
}

const NO_MISMATCH: [u64; 2] = [u64::MAX; 2];

fn input(operation: u32, bytes: usize, member: usize, size: usize) -> Vec<u8> {
    let has_blocks = matches!(operation, COLLECTIVE_ALLTOALL | COLLECTIVE_REDUCE_SCATTER);
    pattern(member + bytes, if has_blocks { bytes * size } else { bytes })
}

impl Call {
    pub fn new(operation: u32, root: usize, bytes: usize, in_place: bool, own: usize, size: usize) -> Self {
        let send = input(operation, bytes, own, size);
        let mut receive = vec![0; if operation >= COLLECTIVE_ALLGATHER { bytes * size } else { bytes }];
        let in_place = match operation {
            COLLECTIVE_BROADCAST if own == root => Some(0),
            COLLECTIVE_REDUCE if in_place && own == root => Some(0),
            COLLECTIVE_ALLREDUCE | COLLECTIVE_REDUCE_SCATTER.. if in_place => Some(0),
            COLLECTIVE_ALLGATHER if in_place => Some(own * bytes),
            _ => None,
        };
        in_place.inspect(|at| receive[*at..][..send.len()].copy_from_slice(&send));
        Self { operation, root, bytes, send, receive, in_place, mismatch: Box::new(NO_MISMATCH) }
    }

    fn check(&self) -> u64 {
        u64::from(self.operation) | (self.root as u64) << 8 | (self.bytes as u64) << 24
    }

    /// Returns whether it is done.
    pub fn start(&mut self, rank: &mut Rank, team: u64) -> bool {
        let receive = self.receive.as_mut_ptr();
        let collective = Collective {
            operation: self.operation,
            root: self.root as u32,
            send: self.in_place.map_or(self.send.as_ptr(), |at| receive.wrapping_add(at)),
            receive,
            bytes: self.bytes,
            element: ELEMENT,
            combine: matches!(self.operation, COLLECTIVE_REDUCE | COLLECTIVE_ALLREDUCE | COLLECTIVE_REDUCE_SCATTER..)
                .then_some(compose as _),
            combine_context: std::ptr::null(),
            check: self.check(),
            mismatch: &raw mut *self.mismatch,
        };
        // SAFETY: the buffers have the right sizes, and every test keeps the call until it has ended.
        let outcome = unsafe { rank.backend.team_start(team, &collective) }.unwrap();
        assert_ne!(outcome, Outcome::Refused);
        outcome == Outcome::Done
    }
}

pub fn expected(call: &Call, own: usize, size: usize) -> Option<Vec<u8>> {
    let Call { operation, root, bytes, .. } = *call;
    let inputs = (0..size).map(|member| input(operation, bytes, member, size));
    let (start, count) = match operation {
        COLLECTIVE_REDUCE_SCATTER => (own * bytes, size),
        COLLECTIVE_SCAN => (0, own + 1),
        COLLECTIVE_EXSCAN => (0, own),
        _ => (0, size),
    };
    match operation {
        COLLECTIVE_BARRIER => None,
        COLLECTIVE_BROADCAST => Some(input(operation, bytes, root, size)),
        COLLECTIVE_REDUCE if own != root => None,
        COLLECTIVE_ALLGATHER => Some(inputs.collect::<Vec<_>>().concat()),
        COLLECTIVE_ALLTOALL => {
            Some(inputs.map(|all| all[own * bytes..][..bytes].to_vec()).collect::<Vec<_>>().concat())
        }
        _ => inputs.take(count).map(|all| all[start..][..bytes].to_vec()).reduce(|mut sum, later| {
            // SAFETY: both have `bytes` bytes.
            unsafe { compose(std::ptr::null(), sum.as_ptr(), later.as_ptr(), sum.as_mut_ptr(), bytes) };
            sum
        }),
    }
}

/// Ranks that have joined team 0.
fn team(size: usize, variables: Variables) -> Vec<Rank> {
    let (mut ranks, mut setups) = (job(size, variables), Vec::new());
    let members: Vec<_> = (0..size).map(peer).collect();
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.backend.team_create(&members, &mut setups).unwrap(), Some(0)));
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.backend.team_join(0, &setups).unwrap(), Outcome::Done));
    ranks
}

/// Runs each member's calls to their ends, and lets members get as far ahead of each other as they can.
fn drive(ranks: &mut [Rank], calls: &mut [Vec<Call>], random: &mut Random) {
    let (mut started, mut ended) = (vec![0; ranks.len()], vec![0; ranks.len()]);
    for _ in 0..1_000_000 {
        let own = random.below(ranks.len());
        for _ in 0..1 + random.below(12) {
            let Some(call) = calls[own].get_mut(ended[own]) else { break };
            let is_new = std::mem::replace(&mut started[own], ended[own] + 1) == ended[own];
            let rank = &mut ranks[own];
            if !(if is_new { call.start(rank, 0) } else { rank.backend.team_test(0).unwrap() == Outcome::Done }) {
                break;
            }
            if call.operation == COLLECTIVE_BARRIER && *call.mismatch == NO_MISMATCH {
                assert!(started.iter().all(|started| *started > ended[own]), "a member left a barrier early");
            }
            // The program may reuse its input at once.
            call.send.fill(0xee);
            ended[own] += 1;
        }
        if ended.iter().zip(&*calls).all(|(ended, calls)| *ended == calls.len()) {
            return;
        }
    }
    panic!("stuck at {ended:?}");
}

fn matches_the_model(size: usize, variables: Variables, lengths: &[usize], count: usize) {
    let mut random = Random(size as u64);
    let mut ranks = team(size, variables);
    let mut calls: Vec<Vec<Call>> = (0..size).map(|_| Vec::new()).collect();
    for number in 0..count {
        let (operation, root) = (random.below(COLLECTIVE_NAMES.len()) as u32, random.below(size));
        for (own, calls) in calls.iter_mut().enumerate() {
            calls.push(Call::new(operation, root, lengths[number % lengths.len()], random.below(2) == 0, own, size));
        }
    }
    drive(&mut ranks, &mut calls, &mut random);
    for number in 0..count {
        let Call { operation, bytes, .. } = calls[0][number];
        let common = (operation == COLLECTIVE_ALLREDUCE).then(|| expected(&calls[0][number], 0, size)).flatten();
        for (own, call) in calls.iter().map(|calls| &calls[number]).enumerate() {
            assert_eq!(*call.mismatch, NO_MISMATCH);
            let right = common
                .clone()
                .or_else(|| expected(call, own, size))
                .is_none_or(|bytes| call.receive.starts_with(&bytes));
            assert!(right, "operation {operation} of {bytes} bytes at member {own} of {size}, with {variables:?}");
        }
    }
    ranks.iter_mut().for_each(|rank| rank.backend.team_destroy(0).unwrap());
}

#[test]
fn every_method_matches_the_model() {
    let staged = [("WEFT_SHM_ONE_COPY", "off"), ("WEFT_SHM_COLLECTIVE_PIECE", "128"), ("WEFT_SHM_SLICE_FROM", "2K")];
    let staged_on = |cores| [&staged[..], &[("WEFT_SHM_CORES", cores)]].concat();
    let far = [&staged_on("zen")[..], &[("WEFT_SHM_BYPASS_FROM", "0"), ("WEFT_SHM_FAR_NANOSECONDS", "0")]].concat();
    for size in [1, 2, 3, 4, 7, 17, 21] {
        for variables in [&staged_on("zen")[..], &far, &staged_on("other"), &[("WEFT_SHM_DIRECT_FROM", "50")]] {
            matches_the_model(
                size,
                variables,
                &[0, 2, 8, 10, 48, 50, 130, 240, 242, 2002],
                if size < 10 { 200 } else { 70 },
            );
        }
    }
}

#[test]
fn vectors_longer_than_a_step_match_the_model() {
    let staged = ("WEFT_SHM_ONE_COPY", "off");
    for (size, variables) in
        [(2, &[staged][..]), (3, &[staged]), (3, &[]), (2, &[staged, OVERSUBSCRIBED]), (5, &[staged, OVERSUBSCRIBED])]
    {
        matches_the_model(size, variables, &[140_002, 100, 600_002], 36);
    }
}

#[test]
fn a_root_leaves_a_small_broadcast_before_anyone_has_come() {
    let mut ranks = team(3, &[]);
    assert!((0..8).all(|_| Call::new(COLLECTIVE_BROADCAST, 0, 100, false, 0, 3).start(&mut ranks[0], 0)));
}

#[test]
fn the_last_member_to_come_wakes_the_others() {
    for size in [2, 3] {
        let mut ranks = team(size, &[]);
        let mut calls: Vec<_> = (0..size).map(|own| Call::new(COLLECTIVE_BARRIER, 0, 0, false, own, size)).collect();
        (1..size).for_each(|own| assert!(!calls[own].start(&mut ranks[own], 0)));
        let descriptors: Vec<_> = ranks[1..].iter_mut().map(Rank::arm).collect();
        assert!(!is_readable(descriptors[0], Duration::ZERO));
        assert!(calls[0].start(&mut ranks[0], 0));
        assert!(descriptors.iter().all(|descriptor| is_readable(*descriptor, Duration::ZERO)));
    }
}

#[test]
fn any_two_different_collectives_fail_on_all_members_by_the_next_barrier() {
    let kinds =
        [(0, 0, 0), (1, 0, 16), (1, 1, 16), (1, 0, 9000), (2, 0, 16), (2, 1, 16), (3, 0, 8), (3, 0, 9000), (5, 0, 8)];
    let mut random = Random(1);
    for size in [2, 3] {
        for (first, second) in
            kinds.iter().flat_map(|first| kinds.map(|second| (*first, second))).filter(|(a, b)| a != b)
        {
            let program = |own| {
                let (operation, root, bytes) = if own == 0 { first } else { second };
                vec![Call::new(operation, root, bytes, false, own, size), Call::new(0, 0, 0, false, own, size)]
            };
            let mut calls: Vec<_> = (0..size).map(program).collect();
            drive(&mut team(size, &[]), &mut calls, &mut random);
            for own in 0..size {
                let [member, check] = *calls[own][1].mismatch;
                assert!(member != own as u64 && member < size as u64, "{first:?} and {second:?} at {own} of {size}");
                assert_eq!(check, calls[member as usize][0].check());
            }
        }
    }
}

#[test]
fn two_roots_are_reported_when_the_team_ends() {
    let mut ranks = team(2, &[]);
    (0..2).for_each(|own| assert!(Call::new(COLLECTIVE_BROADCAST, own, 4, false, own, 2).start(&mut ranks[own], 0)));
    assert!(ranks[0].backend.team_destroy(0).unwrap_err().cause().contains("this rank and rank 1 differed"));
}
