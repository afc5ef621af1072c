//! A step of point-to-point messages, and the model of matching: a receive that names or reports a sender gets that
//! sender's oldest message which fits it and which no earlier receive has got.

use fastrand::Rng;
use weft_core::{Comm, Mode, Rank, Request, Result, Source, Status, Tag};

use super::play::{Player, over};

/// Each step has its own tags.
pub const TAGS: i32 = 3;
const LONGEST: usize = 20_000;

pub fn length(rng: &mut Rng) -> usize {
    let most = [0, 8, 8, 120, 120, 1200, 6000, LONGEST][rng.usize(..8)];
    rng.usize(..=most)
}

pub fn payload(label: u64, length: usize) -> Vec<u8> {
    let mut period = [0; 251];
    Rng::with_seed(label).fill(&mut period);
    period.repeat(length / period.len() + 1)[..length].into()
}

#[derive(Clone, Copy, Debug)]
struct Message {
    from: u32,
    to: u32,
    tag: i32,
    length: usize,
    label: u64,
}

/// A source and a tag; `None` is a wildcard.
type Pattern = (Option<u32>, Option<i32>);

#[derive(Default)]
struct Part {
    /// Both in the order of sending.
    sends: Vec<Message>,
    arrivals: Vec<Message>,
    receives: Vec<Pattern>,
}

pub struct Exchange {
    parts: Vec<Part>,
    /// All post their receives first, and may block in sends; or all start their sends first, and may block in receives.
    receives_first: bool,
    /// Receives may accept anything, since a barrier keeps later messages away.
    fenced: bool,
}

fn take(waiting: &mut Vec<Message>, from: u32, tag: Option<i32>) -> Option<Message> {
    let fits = |message: &Message| message.from == from && tag.is_none_or(|tag| tag == message.tag);
    Some(waiting.remove(waiting.iter().position(fits)?))
}

impl Exchange {
    pub fn random(rng: &mut Rng, size: u32) -> Self {
        let mut parts: Vec<Part> = (0..size).map(|_| Part::default()).collect();
        let (popular, fenced) = (rng.u32(..size), rng.u8(..3) == 0);
        for _ in 0..rng.u32(1..=size + 16) {
            let (from, to) = (rng.u32(..size), if rng.u32(..size.max(6)) < 3 { popular } else { rng.u32(..size) });
            let message = Message { from, to, tag: rng.i32(0..TAGS), length: length(rng), label: rng.u64(..) };
            parts[from as usize].sends.push(message);
            parts[to as usize].arrivals.push(message);
        }
        // Receives go from narrow to wide, so that each finds a message in whatever order those arrive.
        for Part { arrivals, receives, .. } in &mut parts {
            let mut waiting = arrivals.clone();
            for _ in 0..rng.usize(..=waiting.len()) {
                let Message { from, tag, .. } = waiting[rng.usize(..waiting.len())];
                let tag = rng.bool().then_some(tag);
                take(&mut waiting, from, tag);
                receives.push((Some(from), tag));
            }
            rng.shuffle(&mut waiting);
            let by_tag = if fenced { rng.usize(..=waiting.len()) } else { waiting.len() };
            receives.extend(waiting.iter().enumerate().map(|(place, it)| (None, (place < by_tag).then_some(it.tag))));
        }
        Self { parts, receives_first: rng.bool(), fenced }
    }

    pub fn play(&self, player: &mut Player<'_>, comm: &Comm, first_tag: i32) -> Result<()> {
        let Part { sends, arrivals, receives } = &self.parts[comm.rank().0 as usize];
        let send_all = |player: &mut Player<'_>| {
            sends.iter().try_for_each(|message| send(player, comm, message, first_tag, self.receives_first))
        };
        if !self.receives_first {
            send_all(player)?;
        }
        let room = arrivals.iter().map(|message| message.length).max().unwrap_or(0);
        let (mut rooms, mut begun) = (vec![vec![0; room]; receives.len()], Vec::new());
        for ((from, tag), room) in receives.iter().zip(&mut rooms) {
            let (from, tag) =
                (from.map_or(Source::Any, |from| Source::Rank(Rank(from))), tag.map(|tag| Tag(first_tag + tag)));
            begun.push(receive(player, comm, room, from, tag, !self.receives_first)?);
        }
        if self.receives_first {
            send_all(player)?;
        }
        let mut waiting = arrivals.clone();
        for ((&(from, tag), begun), room) in receives.iter().zip(begun).zip(&rooms) {
            let status = begun.or_else(|request| player.wait(request))?;
            let Source::Rank(Rank(sender)) = status.source else { panic!("{status:?} has no source") };
            let due = take(&mut waiting, from.unwrap_or(sender), tag).expect("the reported sender has a message");
            assert_eq!((sender, status.tag, status.bytes), (due.from, Some(Tag(first_tag + due.tag)), due.length));
            assert!(room[..due.length] == payload(due.label, due.length), "the data of {due:?}");
            assert!(room[due.length..] == vec![0; room.len() - due.length], "what lies behind {due:?}");
        }
        if self.fenced { comm.barrier() } else { Ok(()) }
    }
}

fn send(player: &mut Player<'_>, comm: &Comm, message: &Message, first_tag: i32, may_block: bool) -> Result<()> {
    let (mut bytes, to, tag) =
        (payload(message.label, message.length), Some(Rank(message.to)), Tag(first_tag + message.tag));
    let mode = [Mode::Standard, Mode::Standard, Mode::Synchronous, Mode::Buffered][player.rng.usize(..4)];
    let request = match player.rng.u8(..4) {
        0 => comm.persistent_send(&over(&mut bytes), to, tag, mode).and_then(|it| start(player, it))?,
        1 | 2 if may_block || mode == Mode::Buffered => {
            // A send that reads its buffer after it is complete delivers this.
            return comm.send(&over(&mut bytes), to, tag, mode).map(|()| bytes.fill(0xff));
        }
        _ => comm.start_send(&over(&mut bytes), to, tag, mode)?,
    };
    player.outstanding.push((request, Box::new(move || bytes.fill(0xff))));
    Ok(())
}

pub fn start(player: &Player<'_>, persistent: Request) -> Result<Request> {
    player.process.start_persistent(persistent).map(|()| persistent)
}

/// Gives the status, or the request that will.
fn receive(
    player: &mut Player<'_>,
    comm: &Comm,
    room: &mut [u8],
    from: Source,
    tag: Option<Tag>,
    may_block: bool,
) -> Result<Result<Status, Request>> {
    let buffer = over(room);
    let agreed = |probed: Status, received: Status| {
        assert_eq!(probed, received, "a probe and its receive");
        Ok(Ok(received))
    };
    match player.rng.u8(..if may_block { 6 } else { 3 }) {
        0 | 1 => comm.start_receive(&buffer, from, tag).map(Err),
        2 => start(player, comm.persistent_receive(&buffer, from, tag)?).map(Err),
        3 => comm.receive(&buffer, from, tag).into_result().map(Ok),
        4 => {
            let probed = comm.try_probe(from, tag)?.map_or_else(|| comm.probe(from, tag), Ok)?;
            agreed(probed, comm.receive(&buffer, probed.source, probed.tag).into_result()?)
        }
        _ => {
            let (message, probed) =
                comm.try_probe_matched(from, tag)?.map_or_else(|| comm.probe_matched(from, tag), Ok)?;
            agreed(probed, player.wait(player.process.start_receive_matched(message, &buffer)?)?)
        }
    }
}
