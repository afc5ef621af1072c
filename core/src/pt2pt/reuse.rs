//! Tells a send buffer that the program keeps rewriting from one that it leaves alone.
//!
//! Where the CPU does the copying, a peer that reads a buffer in place keeps its lines in its cache. That makes the
//! next transfer cheap if they have not changed, and makes the program's next writes wait for the peer if they do. The
//! answer here only picks the method, so a wrong guess costs time and nothing else.

use crate::datatype::Buffer;

const REMEMBERED: usize = 32;
const SAMPLES: usize = 4;

/// The addresses of recent send buffers, each with a digest of a few of its words.
#[derive(Default)]
pub struct Reuse([(usize, u64); REMEMBERED]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// Not sent lately.
    Unknown,
    Unchanged,
    /// It held something else when it was last sent. So, in effect, does noncontiguous data, which is packed anew.
    Rewritten,
}

impl Reuse {
    /// Notes that this buffer is being sent.
    pub fn history(&mut self, buffer: &Buffer) -> History {
        let (Some(base), Some(last)) = (buffer.contiguous(), buffer.len().checked_sub(8)) else {
            return History::Rewritten;
        };
        let digest = (0..SAMPLES).fold(0u64, |digest, sample| {
            let mut word = [0; 8];
            // A header or a trailer may be all that changes, so the samples lie between the ends.
            buffer.pack(last * (2 * sample + 1) / (2 * SAMPLES), &mut word);
            (digest ^ u64::from_ne_bytes(word)).wrapping_mul(MIXER).rotate_left(32)
        });
        let place = ((base.addr() as u64).wrapping_mul(MIXER) >> 32) as usize % REMEMBERED;
        let (address, before) = std::mem::replace(&mut self.0[place], (base.addr(), digest));
        match (address == base.addr(), before == digest) {
            (false, _) => History::Unknown,
            (true, true) => History::Unchanged,
            (true, false) => History::Rewritten,
        }
    }
}

const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_rewritten_only_if_it_changed_since_it_was_last_sent() {
        let (mut reuse, mut bytes) = (Reuse::default(), vec![0u8; 20_001]);
        let answers = [0, 0, 1, 2, 2].map(|value| {
            bytes.fill(value);
            // SAFETY: the vector outlives the buffer.
            reuse.history(&unsafe { Buffer::from_raw(bytes.as_mut_ptr(), bytes.len()) })
        });
        use History::*;
        assert_eq!(answers, [Unknown, Unchanged, Rewritten, Rewritten, Unchanged]);
    }
}
