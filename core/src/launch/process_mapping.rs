//! `PMI_process_mapping`, the map from ranks to machines, such as `(vector,[(0,2,4)]x2,1)`.
//!
//! A block is a machine's number, a triple of (first machine, machines, ranks on each), or `[blocks]xN` to repeat some.
//! The whole list repeats until every rank has a machine.

use super::NodeMap;

/// How deep `[…]xN` may nest.
const DEEPEST: u32 = 32;

/// Writes triples only, which every reader understands.
pub fn format_mapping(nodes: &[u32]) -> String {
    let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
    for run in nodes.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, machines, each)) if *first + *machines == run[0] && *each == run.len() => *machines += 1,
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    let blocks: Vec<_> = blocks.iter().map(|(first, machines, each)| format!("({first},{machines},{each})")).collect();
    format!("(vector,{})", blocks.join(","))
}

/// The machine of each of `size` ranks.
pub fn parse_mapping(text: &str, size: u32) -> Option<NodeMap> {
    let mut parser = Parser { rest: text.strip_prefix("(vector,")?, nodes: NodeMap::default(), size };
    parser.blocks(0)?;
    parser.repeat(0, u32::MAX);
    (parser.rest == ")").then_some(parser.nodes)
}

struct Parser<'a> {
    rest: &'a str,
    /// Never longer than `size`, whatever the text says.
    nodes: NodeMap,
    size: u32,
}

impl Parser<'_> {
    fn blocks(&mut self, depth: u32) -> Option<()> {
        loop {
            self.block(depth)?;
            if self.skip(",").is_none() {
                return Some(());
            }
        }
    }

    fn block(&mut self, depth: u32) -> Option<()> {
        if depth < DEEPEST && self.skip("[").is_some() {
            let start = self.nodes.ranks();
            self.blocks(depth + 1)?;
            let times = self.count_after("]x")?;
            self.repeat(start, times);
        } else if self.skip("(").is_some() {
            let (first, machines, each) = (self.number()?, self.count_after(",")?, self.count_after(",")?);
            self.skip(")")?;
            self.extend(
                (first..first.checked_add(machines)?).flat_map(|node| std::iter::repeat_n(node, each as usize)),
            );
        } else {
            let node = self.number()?;
            self.extend([node].into_iter());
        }
        Some(())
    }

    fn extend(&mut self, nodes: impl Iterator<Item = u32>) {
        nodes.take((self.size - self.nodes.ranks()) as usize).for_each(|node| self.nodes.push(node));
    }

    /// Has the ranks from `start` on appear so many times in all.
    fn repeat(&mut self, start: u32, times: u32) {
        let once = self.nodes.ranks() - start;
        for rank in start + once..start.saturating_add(once.saturating_mul(times)).min(self.size) {
            self.nodes.push(self.nodes.node_of(rank - once));
        }
    }

    fn skip(&mut self, mark: &str) -> Option<()> {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest)
    }

    fn count_after(&mut self, mark: &str) -> Option<u32> {
        self.skip(mark).and_then(|()| self.number()).filter(|count| *count > 0)
    }

    fn number(&mut self) -> Option<u32> {
        let digits;
        (digits, self.rest) = self.rest.split_at(self.rest.find(|letter: char| !letter.is_ascii_digit())?);
        digits.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::format_mapping;

    fn parse_mapping(text: &str, size: u32) -> Option<Vec<u32>> {
        let map = super::parse_mapping(text, size)?;
        assert!(map.iter().eq((0..size).map(|rank| map.node_of(rank))));
        Some(map.iter().collect())
    }

    #[test]
    fn every_form_that_hydra_and_slurm_write_is_read() {
        for (text, nodes) in [
            ("(vector,(0,2,2))", &[0, 0, 1, 1, 0, 0][..]),
            ("(vector,0)", &[0]),
            ("(vector,[(0,2,1)]x2)", &[0, 1, 0, 1]),
            ("(vector,[(0,2,1)]x2,0)", &[0, 1, 0, 1, 0]),
            ("(vector,(0,1,2),1)", &[0, 0, 1]),
            ("(vector,0,(1,1,2))", &[0, 1, 1]),
            ("(vector,2,[0,[1]x2]x2,2)", &[2, 0, 1, 1, 0, 1, 1, 2]),
            ("(vector,[[(0,4000000000,4000000000)]x4000000000]x4000000000)", &[0, 0]),
        ] {
            assert_eq!(parse_mapping(text, nodes.len() as u32).as_deref(), Some(nodes), "{text}");
        }
        for text in ["", "(vector,)", "(vector,[0]x0)", "(vector,[0)", "(vector,(0,1))", "(vector,0"] {
            assert_eq!(parse_mapping(text, 1), None, "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_mapping_reads_back_as_written(nodes in prop::collection::vec(0..4u32, 1..40)) {
            prop_assert_eq!(parse_mapping(&format_mapping(&nodes), nodes.len() as u32), Some(nodes));
        }

        #[test]
        fn fuzz_mapping(text in r"\(vector(,\[?(\(([0-9]{0,10},?){0,4}\)|[0-9])(\]x[0-9]{0,10})?){0,3}\)", size in 0..50u32) {
            prop_assert!(parse_mapping(&text, size).is_none_or(|nodes| nodes.len() == size as usize));
        }
    }
}
