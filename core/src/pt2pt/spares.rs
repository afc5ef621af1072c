//! The memory of early messages that have been received, kept for the next ones.
//!
//! `free` gives the pages of a few long messages back to the kernel, and to fault them in again takes several times as
//! long as to copy the messages.

use smallvec::SmallVec;

/// `malloc` reuses smaller blocks well enough.
const LEAST: usize = 8 << 10;
/// What is kept, in all.
const MOST: usize = 1 << 20;

/// The youngest is last.
#[derive(Default)]
pub struct Spares(Vec<Vec<u8>>);

impl Spares {
    /// An empty vector with room for `length` bytes, and at most twice that if it is a spare one.
    pub fn take(&mut self, length: usize) -> Option<Vec<u8>> {
        let fits = |spare: &Vec<u8>| (length..=length.saturating_mul(2)).contains(&spare.capacity());
        let mut room = self.0.iter().rposition(fits).map_or_else(Vec::new, |place| self.0.remove(place));
        room.try_reserve_exact(length).ok().map(|()| room)
    }

    #[inline]
    pub fn copy(&mut self, data: &[u8]) -> SmallVec<[u8; 32]> {
        let Some(mut room) = (data.len() >= LEAST).then(|| self.take(data.len())).flatten() else {
            return SmallVec::from_slice(data);
        };
        room.extend_from_slice(data);
        room.into()
    }

    #[inline]
    pub fn keep(&mut self, data: SmallVec<[u8; 32]>) {
        if (LEAST..=MOST).contains(&data.capacity()) {
            let mut spare = data.into_vec();
            spare.clear();
            self.0.push(spare);
            while self.0.iter().map(Vec::capacity).sum::<usize>() > MOST {
                self.0.remove(0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_used_again_for_a_message_of_about_its_size_and_only_so_much_is_kept() {
        let mut spares = Spares::default();
        let first = spares.copy(&[1; 4 * LEAST]);
        let place = first.as_ptr();
        spares.keep(first);
        assert_ne!(spares.copy(&[2; LEAST]).as_ptr(), place);
        let again = spares.copy(&[3; 3 * LEAST]);
        assert!(again.as_ptr() == place && again[..] == [3; 3 * LEAST]);
        (0..100).for_each(|_| spares.keep(vec![0; MOST / 8].into()));
        assert_eq!(spares.0.len(), 8);
    }
}
