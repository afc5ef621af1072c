//! The map from ranks to machines, kept as blocks. Ranks that were dealt out in a pattern take a few words.

/// For each rank, a number that it shares with exactly the ranks on its machine.
#[derive(Clone, Debug, Default)]
pub struct NodeMap {
    blocks: Vec<Block>,
    ranks: u32,
}

/// From rank `start` until the next block's, `each` ranks are on the machine `first`, as many on the next, and so on.
#[derive(Clone, Copy, Debug)]
struct Block {
    start: u32,
    first: u32,
    each: u32,
}

impl Block {
    fn node_of(&self, rank: u32) -> u32 {
        self.first.wrapping_add((rank - self.start) / self.each)
    }
}

impl NodeMap {
    /// How many ranks it has.
    pub fn ranks(&self) -> u32 {
        self.ranks
    }

    /// Adds the next rank.
    pub fn push(&mut self, node: u32) {
        match self.blocks.last_mut() {
            Some(block) if block.node_of(self.ranks) == node => {}
            Some(block) if block.first == node && block.start + block.each == self.ranks => block.each += 1,
            _ => self.blocks.push(Block { start: self.ranks, first: node, each: 1 }),
        }
        self.ranks += 1;
    }

    /// The machine of a rank that it has.
    pub fn node_of(&self, rank: u32) -> u32 {
        self.blocks[self.blocks.partition_point(|block| block.start <= rank) - 1].node_of(rank)
    }

    /// The machine of each rank.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let ends = self.blocks.iter().skip(1).map(|next| next.start).chain([self.ranks]);
        self.blocks.iter().zip(ends).flat_map(|(block, end)| (block.start..end).map(|rank| block.node_of(rank)))
    }
}

impl FromIterator<u32> for NodeMap {
    fn from_iter<I: IntoIterator<Item = u32>>(nodes: I) -> Self {
        let mut map = Self::default();
        nodes.into_iter().for_each(|node| map.push(node));
        map
    }
}
