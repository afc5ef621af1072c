//! Which bytes of a region have been given. Ranks may write the same bytes, so adding up lengths cannot find the holes.

/// One bit for each byte.
pub(super) struct Coverage(Vec<u64>);

impl Coverage {
    pub fn new(len: usize) -> Self {
        // The spare word ends the last block.
        Self(vec![0; len / 64 + 1])
    }

    #[inline]
    pub fn add(&mut self, start: usize, len: usize) {
        let end = start + len;
        let (head, tail) = (u64::MAX << (start % 64), !(u64::MAX << (end % 64)));
        match &mut self.0[start / 64..=end / 64] {
            [first, between @ .., last] => {
                *first |= head;
                between.fill(u64::MAX);
                *last |= tail;
            }
            only => only[0] |= head & tail,
        }
    }

    /// The first byte from `start` on whose bit differs from those of `skipped`.
    fn next(&self, start: usize, skipped: u64) -> Option<usize> {
        let (mut index, mut word) = (start / 64, (self.0[start / 64] ^ skipped) & u64::MAX << (start % 64));
        while word == 0 {
            index += 1;
            word = self.0.get(index)? ^ skipped;
        }
        Some(index * 64 + word.trailing_zeros() as usize)
    }

    /// The covered blocks, as (start, length), in ascending order.
    pub fn blocks(&self) -> impl Iterator<Item = (isize, usize)> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.next(end, 0)?;
            end = self.next(start, u64::MAX)?;
            Some((start as isize, end - start))
        })
    }
}

#[test]
fn overlapping_blocks_do_not_hide_a_hole() {
    let mut coverage = Coverage::new(256);
    [(3, 61), (3, 61), (64, 1), (66, 2), (100, 156), (90, 20)]
        .into_iter()
        .for_each(|(start, len)| coverage.add(start, len));
    assert_eq!(coverage.blocks().collect::<Vec<_>>(), [(3, 62), (66, 2), (90, 166)]);
}
