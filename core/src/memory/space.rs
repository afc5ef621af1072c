//! The free space of one arena. It keeps its books outside the arena, where no stray write of a peer can reach them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Free ranges of addresses, no two of which touch.
#[derive(Default)]
pub struct Space {
    /// From start to end.
    by_address: BTreeMap<usize, usize>,
    /// Length and start.
    by_length: BTreeSet<(usize, usize)>,
}

impl Space {
    /// Takes `length` aligned bytes from the smallest range that is sure to hold them, or from a tighter one that does.
    pub fn take(&mut self, length: usize, alignment: usize) -> Option<usize> {
        const TIGHT_TRIES: usize = 8;
        let roomy = length.checked_add(alignment)?;
        let tight = self.by_length.range((length, 0)..(roomy, 0)).take(TIGHT_TRIES);
        let holds = |(room, start): &&(usize, usize)| start.next_multiple_of(alignment) - start + length <= *room;
        let &(room, start) = tight.chain(self.by_length.range((roomy, 0)..)).find(holds)?;
        let address = start.next_multiple_of(alignment);
        self.remove(start..start + room);
        self.insert(start..address);
        self.insert(address + length..start + room);
        Some(address)
    }

    pub fn give(&mut self, mut range: Range<usize>) {
        if let Some((&start, &end)) =
            self.by_address.range(..range.start).next_back().filter(|(_, end)| **end == range.start)
        {
            self.remove(start..end);
            range.start = start;
        }
        if let Some(&end) = self.by_address.get(&range.end) {
            self.remove(range.end..end);
            range.end = end;
        }
        self.insert(range);
    }

    /// Removes whatever it has of `range`. Returns how many bytes that were.
    pub fn subtract(&mut self, range: Range<usize>) -> usize {
        let mut removed = 0;
        while let Some((&start, &end)) =
            self.by_address.range(..range.end).next_back().filter(|(_, end)| **end > range.start)
        {
            self.remove(start..end);
            self.insert(start..range.start);
            self.insert(range.end..end);
            removed += end.min(range.end) - start.max(range.start);
        }
        removed
    }

    /// The range that has `address`.
    pub fn around(&self, address: usize) -> Option<Range<usize>> {
        let (&start, &end) = self.by_address.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }

    /// The first address of each range, in ascending order.
    pub fn starts(&self) -> impl Iterator<Item = usize> {
        self.by_address.keys().copied()
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.by_address.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: Range<usize>) {
        self.by_address.remove(&range.start);
        self.by_length.remove(&(range.len(), range.start));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn fuzz_subtracting_matches_a_set_of_addresses(cuts in prop::collection::vec((0..200usize, 1..40usize), 0..20)) {
            let (mut space, mut model) = (Space::default(), BTreeSet::from_iter(10..190));
            space.give(10..190);
            for (start, length) in cuts {
                let removed = (start..start + length).filter(|address| model.remove(address)).count();
                prop_assert_eq!(space.subtract(start..start + length), removed);
                prop_assert!((0..240).all(|address| space.around(address).is_some() == model.contains(&address)));
            }
        }

        #[test]
        fn fuzz_blocks_never_overlap_and_all_space_comes_back(
            steps in prop::collection::vec((1..300usize, 0..8u32, any::<prop::sample::Index>(), any::<bool>()), 0..60)
        ) {
            let (whole, mut space) = (1000..5000, Space::default());
            space.give(whole.clone());
            let mut taken: Vec<Range<usize>> = Vec::new();
            for (length, shift, which, frees) in steps {
                if frees && !taken.is_empty() {
                    space.give(taken.swap_remove(which.index(taken.len())));
                } else if let Some(start) = space.take(length, 1 << shift) {
                    prop_assert!(start % (1 << shift) == 0 && start >= whole.start && start + length <= whole.end);
                    prop_assert!(taken.iter().all(|other| other.end <= start || start + length <= other.start));
                    taken.push(start..start + length);
                }
            }
            taken.into_iter().for_each(|range| space.give(range));
            prop_assert_eq!(space.take(whole.len(), 1), Some(whole.start));
        }
    }
}
