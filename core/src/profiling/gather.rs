//! Brings every rank's record to rank 0, one rank and one piece at a time, once all have reached their end.

use std::io::{self, BufWriter, Write};

use weft_backend::Level;

use crate::datatype::Buffer;
use crate::process::lock;
use crate::process::shutdown::FAREWELL;
use crate::recording::profile::Table;
use crate::recording::{Recorder, State, now};
use crate::{Envelope, Mode, Pattern, Process, Rank, Result, Tag};

const PIECE: usize = 1 << 20;
/// Round trips to compare the clock of another machine with rank 0's. The quickest one counts.
const CLOCK_TRIPS: usize = 16;

impl Process {
    /// Ends the recording, prints the profile and writes the trace. Every rank calls it, after the last barrier.
    pub(crate) fn publish_record(&self) -> Result<()> {
        let Some(recorder) = self.engine().mail.recorder.take() else { return Ok(()) };
        let (state, elapsed) = (std::mem::take(&mut *lock(&recorder.state)), now() - recorder.began);
        if recorder.wishes.trace {
            self.gather_trace(&recorder, &state)?;
        }
        if recorder.wishes.profile {
            self.gather_profile(state.profile.to_text(elapsed))?;
        }
        Ok(())
    }

    fn gather_profile(&self, own: String) -> Result<()> {
        if self.own().index() != 0 {
            return self.tell(0, own.into_bytes());
        }
        let mut table = Table::default();
        table.add(&own);
        for rank in 1..self.job().size() {
            table.add(&String::from_utf8_lossy(&self.hear(rank, PIECE)?));
        }
        // A closed standard error must not end the program.
        let _ = io::stderr().write_all(table.render().as_bytes());
        Ok(())
    }

    fn gather_trace(&self, recorder: &Recorder, State { timeline, threads, .. }: &State) -> Result<()> {
        let Some(destination) = &recorder.file else {
            for _ in 0..self.clock_trips(0) {
                self.hear_number(0)?;
                self.tell_number(0, now())?;
            }
            let mut piece = Vec::new();
            for event in timeline.to_json(self.own().index(), threads.len() as u32, self.hear_number(0)?) {
                piece.extend([",\n", &event].concat().bytes());
                if piece.len() > PIECE / 2 {
                    self.tell(0, std::mem::take(&mut piece))?;
                }
            }
            // An empty piece is the last, so this one is made not to be.
            piece.push(b' ');
            self.tell(0, piece)?;
            self.tell(0, Vec::new())?;
            return self.tell_number(0, timeline.dropped);
        };

        // A full disk loses the trace, but the other ranks are still heard out, and the job ends well.
        let (mut file, mut written) = (BufWriter::new(&destination.file), Ok(()));
        let mut write =
            |bytes: &[u8]| written = std::mem::replace(&mut written, Ok(())).and_then(|()| file.write_all(bytes));
        for (index, event) in timeline.to_json(0, threads.len() as u32, recorder.began).enumerate() {
            write([if index == 0 { "{\"traceEvents\":[\n" } else { ",\n" }, &event].concat().as_bytes());
        }
        let mut dropped = timeline.dropped;
        for rank in 1..self.job().size() {
            self.tell_number(rank, recorder.began.wrapping_add(self.clock_lead(rank)?))?;
            while let piece @ [_, ..] = &self.hear(rank, PIECE)?[..] {
                write(piece);
            }
            dropped = dropped.saturating_add(self.hear_number(rank)?);
        }
        write(format!("\n],\"displayTimeUnit\":\"ns\",\"otherData\":{{\"dropped_events\":{dropped}}}}}\n").as_bytes());
        let path = &destination.path;
        match written.and_then(|()| file.flush()) {
            Err(cause) => self.log(Level::Warn, format_args!("WEFT_TRACE: cannot write {path}: {cause}")),
            Ok(()) if dropped > 0 => self.log(
                Level::Warn,
                format_args!("{path} lacks the last {dropped} events: raise WEFT_TRACE_EVENTS to keep them"),
            ),
            Ok(()) => {}
        }
        Ok(())
    }

    fn clock_trips(&self, rank: u32) -> usize {
        if self.node_of(self.own().sibling(rank)) == self.node_of(self.own()) { 0 } else { CLOCK_TRIPS }
    }

    /// How far that rank's clock is ahead of this one's, wrapping around.
    fn clock_lead(&self, rank: u32) -> Result<u64> {
        let mut quickest = (u64::MAX, 0);
        for _ in 0..self.clock_trips(rank) {
            let left = now();
            self.tell_number(rank, 0)?;
            let (theirs, trip) = (self.hear_number(rank)?, now() - left);
            quickest = quickest.min((trip, theirs.wrapping_sub(left + trip / 2)));
        }
        Ok(quickest.1)
    }

    fn tell(&self, rank: u32, mut bytes: Vec<u8>) -> Result<()> {
        let envelope = Envelope { context: FAREWELL, source: Rank(self.own().index()), tag: Tag(1), check: 0 };
        // SAFETY: the send is over before the bytes are dropped.
        let buffer = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), bytes.len()) };
        let send = self.post_send(self.own().sibling(rank), envelope, &buffer, Mode::Standard);
        self.block_on(async { send.await.into_result().map(drop) })
    }

    fn hear(&self, rank: u32, room: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; room];
        // SAFETY: the receive is over before the bytes are used.
        let buffer = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), room) };
        let receive =
            self.post_receive(Pattern { context: FAREWELL, source: Some(Rank(rank)), tag: Some(Tag(1)) }, &buffer);
        bytes.truncate(self.block_on(async { receive.await.into_result() })?.bytes);
        Ok(bytes)
    }

    fn tell_number(&self, rank: u32, number: u64) -> Result<()> {
        self.tell(rank, number.to_le_bytes().into())
    }

    fn hear_number(&self, rank: u32) -> Result<u64> {
        Ok(u64::from_le_bytes(self.hear(rank, size_of::<u64>())?.try_into().unwrap_or_default()))
    }
}
