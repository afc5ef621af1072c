//! Learns how many sends a program starts to one peer in a row. Where a send is costly, all but the last of such a burst
//! are held back, and then leave with it in one message. Those that are too long for that leave with no poll between them.
//!
//! A wrong guess leaves messages to the program's next wait, or to the progress thread if that comes first. So bursts are
//! held only once they have repeated, and while they come so often that the sends saved outweigh that thread's looks.

use std::time::Duration;

/// A send continues a burst if it follows the last one this soon, with no wait between.
const GAP: Duration = Duration::from_micros(25);
/// Holding pays if it saves a send this often.
const WORTH_A_SEND: Duration = Duration::from_micros(50);
/// Both are longer by this for each byte, which is about what a byte takes through a socket.
const NANOSECONDS_A_BYTE: u64 = 1;
/// How many bursts in a row must have had one length.
const REPEATS: u8 = 3;

/// What to do with a send that is being started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forecast {
    Last,
    /// It leaves now, and another will follow at once.
    Another,
    /// It waits for the next to join it.
    Hold,
}

#[derive(Default)]
pub struct Bursts {
    /// When the current burst began, and when its latest send was started, after how many waits.
    began: Duration,
    latest: (Duration, u64),
    sends: u32,
    /// The time that their bytes take.
    transit: Duration,
    /// The length of the last burst, and how many in a row have had it and come often enough.
    expected: u32,
    repeats: u8,
}

impl Bursts {
    /// Notes a send that is being started. True if another is expected to follow at once.
    pub fn expect_another(&mut self, now: Duration, waits: u64, length: usize) -> bool {
        let (latest, waits_then) = std::mem::replace(&mut self.latest, (now, waits));
        if now.saturating_sub(latest) > GAP + self.transit || waits != waits_then {
            let worth = WORTH_A_SEND * self.sends.saturating_sub(1) + std::mem::take(&mut self.transit);
            let pays = now.saturating_sub(self.began) <= worth;
            self.repeats =
                if pays && self.sends == self.expected { REPEATS.min(self.repeats + 1) } else { pays.into() };
            (self.began, self.expected, self.sends) = (now, self.sends, 0);
        }
        self.sends = self.sends.saturating_add(1);
        self.transit += Duration::from_nanos(length as u64 * NANOSECONDS_A_BYTE);
        self.repeats == REPEATS && self.sends < self.expected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which sends of the last burst are held, if bursts of these lengths begin `period` microseconds apart.
    fn held(lengths: &[u64], period: u64) -> Vec<bool> {
        held_with(0, lengths, period)
    }

    /// The same, with so many bytes in each send.
    fn held_with(bytes: usize, lengths: &[u64], period: u64) -> Vec<bool> {
        let (mut bursts, mut answers) = (Bursts::default(), Vec::new());
        for (waits, length) in (1..).zip(lengths) {
            let at = |send| Duration::from_micros(waits * period + send);
            answers = (0..*length).map(|send| bursts.expect_another(at(send), waits, bytes)).collect();
        }
        answers
    }

    #[test]
    fn all_but_the_last_of_a_frequent_burst_are_held_once_it_has_repeated() {
        assert_eq!(held(&[3; 3], 20), [false; 3]);
        assert_eq!(held(&[3; 4], 20), [true, true, false]);
        assert_eq!(held(&[3, 3, 3, 5], 20), [true, true, false, false, false]);
    }

    #[test]
    fn long_sends_may_come_as_much_more_rarely_as_their_bytes_take() {
        assert_eq!(held_with(100_000, &[3; 4], 350), [true, true, false]);
        assert_eq!(held_with(100_000, &[3; 9], 450), [false; 3]);
    }

    #[test]
    fn single_sends_rare_bursts_and_those_that_vary_are_not_held() {
        assert_eq!(held(&[1; 9], 20), [false]);
        assert_eq!(held(&[3; 9], 200), [false; 3]);
        assert_eq!(held(&[3, 3, 3, 3, 2, 3], 20), [false; 3]);
    }
}
