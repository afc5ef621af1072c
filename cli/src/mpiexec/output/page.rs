//! One file that several ranks write to. Two ranks never share a line. While one has left a line open, as a prompt
//! does, the others' text waits, so that the line can still be finished whole.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use weft_core::launch::wire::LINE_LIMIT;

/// How long a whole line waits behind an open one, before that is ended for it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Page {
    open: Option<OpenLine>,
    /// In the order of arrival.
    waiting: VecDeque<Piece>,
    /// The ranks whose lines have been ended for them.
    interrupted: Vec<u32>,
    /// What is ready to be written.
    pub text: Vec<u8>,
}

struct OpenLine {
    rank: u32,
    /// It is redrawn, like a progress bar, or its stream has ended. Nothing is gained by waiting for it.
    is_dispensable: bool,
}

struct Piece {
    rank: u32,
    /// What begins each of its lines.
    prefix: String,
    /// Empty for the end of the rank's stream.
    bytes: Vec<u8>,
    since: Instant,
}

impl Piece {
    fn ends_a_line(&self) -> bool {
        self.bytes.contains(&b'\n')
    }
}

impl Page {
    pub fn add(&mut self, rank: u32, prefix: String, bytes: Vec<u8>, now: Instant) {
        self.waiting.push_back(Piece { rank, prefix, bytes, since: now });
        self.advance(now);
    }

    /// When time alone will let a line pass.
    pub fn due(&self) -> Option<Instant> {
        self.waiting.iter().find(|piece| piece.ends_a_line()).map(|piece| piece.since + PATIENCE)
    }

    /// Moves what may go now into `text`.
    pub fn advance(&mut self, now: Instant) {
        loop {
            self.pass();
            let Some(open) = &self.open else { return };
            let is_full = self.waiting.iter().map(|piece| piece.bytes.len()).sum::<usize>() > LINE_LIMIT;
            // Rank 0 is the one that prompts, and it waits for the answer.
            let prompt = self
                .waiting
                .iter()
                .position(|piece| piece.rank == 0 && !piece.bytes.is_empty())
                .filter(|_| open.is_dispensable);
            if !is_full && prompt.is_none() && !self.due().is_some_and(|due| open.is_dispensable || due <= now) {
                return;
            }
            self.end_line();
            prompt.and_then(|place| self.waiting.remove(place)).into_iter().for_each(|piece| self.write(piece));
        }
    }

    /// Lets all that waits go.
    pub fn flush(&mut self) {
        while self.waiting.iter().any(|piece| !piece.bytes.is_empty()) {
            self.end_line();
            self.pass();
        }
    }

    /// Adds whole lines that are no rank's, after all that waits.
    pub fn interject(&mut self, lines: &str) {
        self.flush();
        self.end_line();
        self.text.extend(lines.bytes());
    }

    fn end_line(&mut self) {
        if let Some(OpenLine { rank, .. }) = self.open.take() {
            self.text.push(b'\n');
            self.interrupted.push(rank);
        }
    }

    /// Writes pieces until only those of other ranks than that of an open line are left.
    fn pass(&mut self) {
        loop {
            // A rank that has a whole line goes before one that would only open another.
            let whole = || self.waiting.iter().find(|piece| piece.ends_a_line()).or(self.waiting.front());
            let Some(rank) = self.open.as_ref().map(|open| open.rank).or_else(|| Some(whole()?.rank)) else { return };
            let place = self.waiting.iter().position(|piece| piece.rank == rank);
            let Some(piece) = place.and_then(|place| self.waiting.remove(place)) else { return };
            self.write(piece);
        }
    }

    fn write(&mut self, Piece { rank, prefix, bytes, .. }: Piece) {
        if bytes.is_empty() {
            return self.open.iter_mut().for_each(|open| open.is_dispensable = true);
        }
        let was_interrupted = self.interrupted.extract_if(.., |other| *other == rank).count() > 0;
        // The end of that line has been written already.
        let bytes = bytes.strip_prefix(b"\n").filter(|_| was_interrupted).unwrap_or(&bytes);
        let mut is_open = self.open.is_some();
        if prefix.is_empty() {
            self.text.extend(bytes);
        } else {
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                self.text.extend(if std::mem::take(&mut is_open) { &[] } else { prefix.as_bytes() });
                self.text.extend(line);
            }
        }
        let last_line = bytes.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        self.open = (!last_line.is_empty()).then(|| OpenLine { rank, is_dispensable: last_line.contains(&b'\r') });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each piece has its rank, and the seconds after the start at which it comes.
    fn laid_out(pieces: &[(u32, u64, &str)]) -> String {
        let (mut page, start) = (Page::default(), Instant::now());
        for &(rank, seconds, text) in pieces {
            page.advance(start + Duration::from_secs(seconds));
            page.add(rank, format!("[{rank}] "), text.into(), start + Duration::from_secs(seconds));
        }
        String::from_utf8(page.text).unwrap()
    }

    #[test]
    fn others_wait_for_an_open_line_to_be_finished() {
        assert_eq!(laid_out(&[(0, 0, "a"), (1, 0, "d\n\n"), (0, 1, "b\n")]), "[0] ab\n[1] d\n[1] \n");
        assert_eq!(laid_out(&[(0, 0, "a"), (1, 0, "c"), (0, 9, "b\n"), (1, 9, "d\n")]), "[0] ab\n[1] cd\n");
    }

    #[test]
    fn a_whole_line_does_not_wait_long_nor_for_a_progress_bar_or_a_rank_that_has_ended() {
        assert_eq!(laid_out(&[(0, 0, "a"), (1, 0, "d\n"), (0, 3, "\nb")]), "[0] a\n[1] d\n[0] b");
        assert_eq!(laid_out(&[(0, 0, "\r1%"), (1, 0, "d\n")]), "[0] \r1%\n[1] d\n");
        assert_eq!(laid_out(&[(0, 0, "a"), (1, 0, "d\n"), (0, 0, "")]), "[0] a\n[1] d\n");
    }

    proptest! {
        #[test]
        fn no_line_has_two_authors_and_no_text_is_lost(pieces in prop::collection::vec((0..3u8, 0..2u64, "[x\n]{0,3}"), 0..30)) {
            let (mut page, mut now) = (Page::default(), Instant::now());
            for (rank, pause, text) in &pieces {
                now += Duration::from_secs(*pause);
                page.add((*rank).into(), String::new(), text.replace('x', &rank.to_string()).into(), now);
            }
            page.flush();
            let text = String::from_utf8(page.text).unwrap();
            prop_assert!(text.lines().all(|line| line.bytes().all(|byte| byte == line.as_bytes()[0])));
            prop_assert_eq!(text.replace('\n', "").len(), pieces.iter().map(|(.., text)| text.matches('x').count()).sum::<usize>());
        }
    }
}
