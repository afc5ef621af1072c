//! A binomial tree in which every subtree is a range of consecutive ranks, whichever rank is the root.
//!
//! An aligned block of ranks is held by the root if that is in it, and else by its first rank. So a reduction keeps the
//! order of the ranks, and gives the same bits for every root; a gather never has to rotate its blocks.

use std::ops::Range;

use super::powers_below;
use crate::collective::subgroup::Subgroup;

#[derive(Clone, Copy)]
pub struct Tree {
    rank: usize,
    size: usize,
    root: usize,
    /// The width of the largest block that this rank holds.
    width: usize,
}

impl Tree {
    #[inline]
    pub fn new(subgroup: &Subgroup<'_>, root: usize) -> Self {
        Self::seen_by(subgroup.rank, subgroup.size, root)
    }

    pub fn seen_by(rank: usize, size: usize, root: usize) -> Self {
        let width = match rank ^ root {
            0 => size.next_power_of_two(),
            apart => 1 << apart.ilog2().min(rank.trailing_zeros()),
        };
        Self { rank, size, root, width }
    }

    fn holder(&self, member: usize, width: usize) -> usize {
        if member ^ self.root < width { self.root } else { member & !(width - 1) }
    }

    fn block(&self, member: usize, width: usize) -> Range<usize> {
        let start = member & !(width - 1);
        start..self.size.min(start + width)
    }

    pub fn parent(&self) -> Option<usize> {
        (self.rank != self.root).then(|| self.holder(self.rank, 2 * self.width))
    }

    /// This rank and all below it.
    pub fn ranks(&self) -> Range<usize> {
        self.block(self.rank, self.width)
    }

    /// Each child with its ranks, from the smallest subtree to the largest.
    pub fn children(self) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> {
        let child = move |width| (self.holder(self.rank ^ width, width), self.block(self.rank ^ width, width));
        powers_below(self.width).map(child).filter(|(_, ranks)| !ranks.is_empty())
    }
}
