//! Brings every rank's record to rank 0, one at a time, once all have reached their end.

use std::io::{self, Write};

use weft_backend::Level;

use crate::datatype::Buffer;
use crate::recording::{Record, Report, Summary, name_sites, now};
use crate::{Context, Envelope, Mode, Pattern, Process, Rank, Result, Tag, error};

/// Round trips to compare the clock of another machine with rank 0's. The quickest one counts.
const CLOCK_TRIPS: usize = 16;

impl Process {
    /// Ends the recording, prints the profile and writes the trace. Every rank calls it, after the last barrier.
    pub(crate) fn publish_record(&self) -> Result<()> {
        let Some(recorder) = self.take_recorder() else { return Ok(()) };
        let (record, trace) = recorder.finish();
        if self.own().index() == 0 {
            self.report(&record, Report::writing_to(&record, |_| trace.ok_or(io::ErrorKind::NotFound.into())))?;
        } else {
            self.hand_in(&record)?;
        }
        recorder.mark_published();
        Ok(())
    }

    fn report(&self, own: &Record, mut report: Report) -> Result<()> {
        report.add(0, own, 0);
        for rank in 1..self.job().size() {
            let lead = self.clock_lead(rank)?;
            // Unasked, all ranks would send at once.
            self.tell_number(rank, 0)?;
            let record = Record::from_bytes(&self.hear(rank, self.hear_number(rank)? as usize)?);
            report.add(rank, &record.ok_or_else(|| error!(Other, "the profile of rank {rank} is damaged"))?, lead);
        }
        let Summary { profile, warning } = report.finish(name_sites);
        // Neither a closed standard error nor a full disk may end the program.
        let _ = io::stderr().write_all(profile.unwrap_or_default().as_bytes());
        warning.inspect(|warning| self.log(Level::Warn, format_args!("{warning}")));
        Ok(())
    }

    fn hand_in(&self, record: &Record) -> Result<()> {
        for _ in 0..self.clock_trips(0) {
            self.hear_number(0)?;
            self.tell_number(0, now())?;
        }
        self.hear_number(0)?;
        let bytes = record.to_bytes();
        self.tell_number(0, bytes.len() as u64)?;
        self.tell(0, bytes)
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
        let envelope = Envelope { context: Context::FAREWELL, source: Rank(self.own().index()), tag: Tag(1), check: 0 };
        // SAFETY: the send is over before the bytes are dropped.
        let buffer = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), bytes.len()) };
        let send = self.post_send(self.own().sibling(rank), envelope, &buffer, Mode::Standard);
        self.block_on(async { send.await.into_result().map(drop) })
    }

    fn hear(&self, rank: u32, room: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; room];
        // SAFETY: the receive is over before the bytes are used.
        let buffer = unsafe { Buffer::from_raw(bytes.as_mut_ptr(), room) };
        let receive = self
            .post_receive(Pattern { context: Context::FAREWELL, source: Some(Rank(rank)), tag: Some(Tag(1)) }, &buffer);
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
