//! Relays the ranks' output in whole lines. An unfinished one goes too if the rank has flushed it on purpose, as it does
//! with a prompt or a progress bar, and not because a buffer of its own was full.

use std::collections::HashMap;
use std::io::{self, PipeReader};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use super::Report;
use super::lines::{Lines, Relay};
use crate::mpiexec::protocol::{FromProxy, Stream};

/// How long an unfinished line waits for its end. Rank 0's is shown first, since that is the one to prompt.
const PAUSE_OF_RANK_0: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_millis(250);
/// No run-time library has a smaller buffer for a pipe, and C's are multiples of it.
const BUFFER: usize = 4096;
const PIECE: usize = 1 << 16;

/// Takes a place in `window` for each piece. `is_alone` says that the job has one rank.
pub fn output(
    pipes: Vec<(u32, Stream, PipeReader)>,
    is_alone: bool,
    window: SyncSender<()>,
    report: Report,
) -> io::Result<Relay> {
    let (authors, pipes): (Vec<_>, Vec<_>) =
        pipes.into_iter().map(|(rank, stream, pipe)| ((rank, stream), pipe)).unzip();
    Relay::start(pipes, move |mut lines| {
        // For each source, whether the last byte that was sent left a line open.
        let mut open = vec![false; authors.len()];
        let mut emit = |index: usize, bytes: Vec<u8>, has_ended: bool| {
            let send = |bytes| {
                if window.send(()).is_ok() {
                    report(FromProxy::Output { rank: authors[index].0, stream: authors[index].1, bytes });
                }
            };
            if let Some(last) = bytes.last() {
                open[index] = *last != b'\n';
                send(bytes);
            }
            if has_ended && std::mem::take(&mut open[index]) {
                send(Vec::new());
            }
        };
        let mut due: HashMap<usize, Instant> = HashMap::new();
        while let Some(ready) = lines.wait(due.values().min().map(|time| time.duration_since(Instant::now()))) {
            for index in ready {
                let ((text, came), rank) = (read(&mut lines, index, PIECE), authors[index].0);
                let is_flushed = came.is_some_and(|came| is_alone || came < BUFFER || rank == 0 && came % BUFFER != 0);
                if !text.is_empty() || !is_flushed {
                    due.remove(&index);
                }
                if is_flushed && !lines.rests[index].is_empty() {
                    due.entry(index).or_insert(Instant::now() + if rank == 0 { PAUSE_OF_RANK_0 } else { PAUSE });
                }
                emit(index, text, came.is_none());
            }
            let now = Instant::now();
            let mut overdue: Vec<_> = due.extract_if(|_, time| *time <= now).collect();
            overdue.sort_by_key(|(_, time)| *time);
            overdue.into_iter().for_each(|(index, _)| emit(index, std::mem::take(&mut lines.rests[index]), false));
        }
        for index in 0..authors.len() {
            if let held @ 1.. = lines.held(index) {
                emit(index, read(&mut lines, index, held).0, false);
            }
            emit(index, std::mem::take(&mut lines.rests[index]), true);
        }
    })
}

fn read(lines: &mut Lines<PipeReader>, index: usize, most: usize) -> (Vec<u8>, Option<usize>) {
    lines.read(index, |pipe, text| {
        text.reserve(most);
        rustix::io::read(pipe, rustix::buffer::spare_capacity(text))
    })
}
