//! Jobs that survive up to three deaths at random steps, their start and their end included.

use std::cell::RefCell;

use fastrand::Rng;
use weft_core::collective::{Blocks, Collective, Reduction, Root};
use weft_core::datatype::{Basic, Buffer, Datatype};
use weft_core::reduction::{Builtin, Op};
use weft_core::window::{LockKind, Place, Placement, Window};
use weft_core::{Comm, Mode, Peer, Rank, Result, Source, Tag};
use weft_sim::{End, Job, rank, seeds};

const ROUNDS: u64 = 5;
const LONG: &Datatype = Datatype::basic(Basic::Long);
/// What a buffer is filled with once its call has returned.
const RETURNED: i64 = -7;

/// What every survivor must have seen alike after a round.
#[derive(Clone, Debug, PartialEq)]
struct Outcome {
    flag: u32,
    has_new_deaths: bool,
    members: Vec<u32>,
}

/// The buffers of calls that have returned. Nothing may write to them any more.
#[derive(Default)]
struct Buffers(RefCell<Vec<Vec<i64>>>);

impl Buffers {
    /// Lends `values` to `call`, and checks them if it succeeds.
    fn lend(&self, mut values: Vec<i64>, expected: &[i64], call: impl FnOnce(Buffer) -> Result<()>) -> Result<()> {
        // SAFETY: the vector outlives the call.
        let result = call(unsafe { Buffer::over(&mut values) }).inspect(|()| assert_eq!(values, expected));
        values.fill(RETURNED);
        self.0.borrow_mut().push(values);
        result
    }
}

fn job_ranks(comm: &Comm) -> Vec<u32> {
    comm.group().peers().map(Peer::index).collect()
}

/// Ranks leave their part of the work, unless they have revoked what it runs on.
fn revoking<T>(comm: &Comm, result: Result<T>) -> Result<T> {
    result.or_else(|error| comm.revoke().and(Err(error)))
}

/// One piece of work, the same on all ranks.
fn work(comm: &Comm, rng: &mut Rng, buffers: &Buffers) -> Result<()> {
    let (rank, size, count) = (comm.rank().0, comm.size(), [1, 3, 200, 900][rng.usize(..4)]);
    let (own, root, right) = (i64::from(rank), Rank(rng.u32(..size)), Rank((rank + 1) % size));
    let left = (rank + size - 1) % size;
    let sum = |receive| -> Result<_> {
        Ok(Collective::Allreduce(Reduction { send: None, receive, reducer: Op::builtin(Builtin::Sum).bind(LONG)? }))
    };
    let sums = vec![i64::from(size * (size - 1) / 2); count];
    match rng.u8(..11) {
        0 => comm.barrier(),
        1 => buffers.lend(vec![own; count], &sums, |data| comm.run(&sum(data)?)),
        2 => buffers
            .lend(vec![own; count], &sums, |data| finish(comm, comm.start(sum(data)?).expect("starts do not fail"))),
        3 => buffers.lend(vec![own; count], &vec![root.0.into(); count], |data| {
            comm.run(&Collective::Broadcast { data, root: Root::Rank(root) })
        }),
        4 => {
            let blocks: Vec<i64> = (0..i64::from(size)).flat_map(|rank| vec![rank; count]).collect();
            buffers.lend(vec![own; blocks.len()], &blocks, |all| {
                comm.run(&Collective::Alltoall { send: None, receive: Blocks::Even(all) })
            })
        }
        5 | 6 => {
            let source = if rng.bool() { Source::Any } else { Source::Rank(Rank(left)) };
            let (mode, tag) = (if rng.bool() { Mode::Standard } else { Mode::Synchronous }, Tag(rng.i32(0..)));
            buffers.lend(vec![own; count], &vec![own; count], |out| {
                let send = comm.start_send(&out, Some(right), tag, mode)?;
                let received = buffers.lend(vec![0; count], &vec![left.into(); count], |into| {
                    comm.receive(&into, source, Some(tag)).into_result().map(drop)
                });
                revoking(comm, received).and(finish(comm, send))
            })
        }
        7 => {
            let half = comm.split(Some(u64::from(rank % 2)), 0)?.expect("it has a colour");
            if size == 1 {
                return Ok(());
            }
            // A rank that lacks the half cannot revoke it, but then all of it have heard of the parent's fault.
            let has_all = comm.barrier();
            let inter =
                has_all.and_then(|()| half.create_inter(Rank(0), || Ok((comm.clone(), Rank(1 - rank % 2), Tag(1)))));
            let inter = revoking(&half, inter)?;
            let merged = comm.barrier().and_then(|()| inter.merge(false));
            revoking(&inter, merged).map(|merged| assert_eq!(merged.size(), size))
        }
        8 => comm.create_among(comm.group(), Tag(rng.i32(0..))).map(drop),
        9 => comm.dup().map(drop),
        _ => count_under_lock(comm, root),
    }
}

fn finish(comm: &Comm, request: weft_core::Request) -> Result<()> {
    comm.process().wait(request)?.into_result().map(drop)
}

/// Every rank raises a counter under an exclusive lock, which the dead must not keep.
fn count_under_lock(comm: &Comm, target: Rank) -> Result<()> {
    let window = Window::allocate(comm, 8, 8, Placement::default())?;
    let (place, mut one) = (Place { rank: Some(target), displacement: 0, count: 1, datatype: LONG }, [1i64]);
    let counted = window.lock(target, LockKind::Exclusive, false).and_then(|()| {
        // SAFETY: the operand outlives the epoch.
        let added = window.accumulate(&unsafe { Buffer::over(&mut one) }, &Op::builtin(Builtin::Sum), None, place);
        added.and(window.flush(target)).and(window.unlock(target))
    });
    let fenced = window.fence(Default::default());
    if counted.is_ok() && fenced.is_ok() && comm.rank() == target {
        // SAFETY: the window has these bytes, and every epoch has ended.
        assert_eq!(unsafe { window.own_part().base.cast::<i64>().read() }, i64::from(comm.size()));
    }
    // SAFETY: it is not used again.
    unsafe { window.free() }.and(counted).and(fenced)
}

fn play(seed: u64, world: &Comm) -> Result<Vec<Outcome>> {
    const WORKED: u32 = 1 << 31;
    let (mut comm, buffers, mut outcomes) = (world.clone(), Buffers::default(), Vec::new());
    for round in 0..ROUNDS {
        let rng = &mut Rng::with_seed(seed * ROUNDS + round);
        let (pieces, overlaps, shrinks_anyway) = (rng.u8(..3), rng.u8(..4) == 0, rng.u8(..8) == 0);
        let earlier = overlaps.then(|| comm.start_agree(0, drop)).transpose()?;
        let worked = revoking(&comm, (0..pieces).try_for_each(|_| work(&comm, rng, &buffers)));
        worked.clone().err().filter(|error| !error.class().is_fault()).map_or(Ok(()), Err)?;
        let own = !(1 << world.rank().0) & if worked.is_ok() { !0 } else { !WORKED };
        let agreed = comm.agree_on_flag(own)?;
        earlier.map(|request| comm.process().wait(request)).transpose()?;
        assert_eq!(agreed.flag & own, agreed.flag, "the decision leaves out this rank's flag");
        let has_new_deaths = agreed.outcome.is_err();
        let failed = comm.failed()?;
        let has_abstained = |peer: &Peer| agreed.flag & 1 << peer.index() != 0;
        assert!(comm.group().peers().filter(has_abstained).all(|peer| failed.contains(peer) && has_new_deaths));
        if has_new_deaths || agreed.flag & WORKED == 0 || shrinks_anyway {
            comm = comm.shrink()?.expect("it is an intracommunicator");
        }
        outcomes.push(Outcome { flag: agreed.flag, has_new_deaths, members: job_ranks(&comm) });
    }
    (0..50).for_each(|_| rank::pause());
    assert!(buffers.0.borrow().iter().flatten().all(|value| *value == RETURNED), "a buffer was written too late");
    Ok(outcomes)
}

/// The job of a seed, with deaths that are spread over the steps that it takes without any. Half of them come soon after
/// another, and half strike the ranks that would be the roots of agreements.
fn draw(seed: u64) -> Job {
    let rng = &mut Rng::with_seed(seed ^ 0xdead);
    let most = if rng.u8(..8) == 0 { 12 } else { 6 };
    let ranks = rng.u32(2..=most);
    let mut job = Job::random(seed, ranks).set("WEFT_FT", "on").set("WEFT_LOG", "off");
    let run = job.attempt(|world| play(seed, world));
    let steps = run.steps;
    run.results();
    let (mut step, strikes_roots) = (rng.u64(..steps), rng.bool());
    for death in 0..rng.u32(1..=3).min(ranks - 1) {
        job.deaths.push((step, if strikes_roots { death } else { rng.u32(..ranks) }));
        step = if rng.bool() { step + rng.u64(..300) } else { rng.u64(..steps) };
    }
    Job { step_limit: 2_000_000 + 20 * steps, ..job }
}

#[test]
fn survivors_never_hang_and_always_agree() {
    let mut shrunken = 0;
    // In the last, a team ends on a backend that wakes nobody, between two of the deadlock detector's questions.
    for seed in seeds(120).chain([4101]) {
        let job = draw(seed);
        let run = job.attempt(|world| play(seed, world));
        assert_eq!(run.failure, None, "with SIM_SEED={seed}");
        let mut survivors = Vec::new();
        for (rank, end) in (0..).zip(run.ends) {
            match end {
                End::Returned(outcomes) => survivors.push((rank, outcomes)),
                End::Killed => {}
                other => panic!("with SIM_SEED={seed}: rank {rank} ended with {other:?}"),
            }
        }
        for (rank, outcomes) in &survivors {
            assert_eq!(*outcomes, survivors[0].1, "with SIM_SEED={seed}, on rank {rank}");
            assert!(outcomes.iter().all(|outcome| outcome.members.contains(rank)), "with SIM_SEED={seed}");
        }
        shrunken += usize::from(survivors[0].1.iter().any(|outcome| outcome.members.len() < job.nodes.len()));
    }
    assert!(2 * shrunken >= seeds(120).count() / 2, "only {shrunken} jobs lost a rank before their last round");
}

#[test]
fn an_agreement_without_deaths_takes_a_logarithmic_number_of_steps() {
    const DELAY: u64 = 100_000;
    let mut job = Job::plain(1, (0..127).collect()).set("WEFT_PROGRESS", "caller");
    job.far.iter_mut().for_each(|fabric| fabric.delay = DELAY);
    let times = job.run(|world| {
        let began = world.barrier().map(|()| rank::now())?;
        world.agree_on_flag(1).map(|_| (began, rank::now()))
    });
    let last = |time: fn(&(u64, u64)) -> u64| times.iter().map(time).max().unwrap();
    // Each message takes up to that delay, and the tree has six levels below its root.
    assert!(last(|it| it.1) - last(|it| it.0) <= 13 * DELAY);
}
