//! The hints that tune collective access. A value that makes no sense is ignored, as the standard asks.

use bytemuck::{Pod, Zeroable};

/// The value that a program gave for a key.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The same on every rank: they are rank 0's.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Hints {
    pub region_bytes: usize,
    pub aggregators: usize,
    gathers: usize,
}

fn value<T: std::str::FromStr>(lookup: Lookup<'_>, key: &str) -> Option<T> {
    lookup(key)?.trim().to_ascii_lowercase().parse().ok()
}

pub(super) fn wants_pointer_in_file(lookup: Lookup<'_>) -> bool {
    value::<String>(lookup, "weft_shared_pointer").is_some_and(|place| place == "file")
}

impl Hints {
    pub fn new(is_local: bool, machines: usize, ranks: usize) -> Self {
        Self {
            region_bytes: if is_local { 1 << 20 } else { 16 << 20 },
            aggregators: ranks.min(4 * machines),
            gathers: 1,
        }
    }

    pub fn updated(self, lookup: Lookup<'_>, ranks: usize) -> Self {
        let positive = |key| value::<usize>(lookup, key).filter(|number| *number > 0);
        Self {
            region_bytes: positive("cb_buffer_size").map_or(self.region_bytes, |bytes| bytes.min(1 << 30)),
            aggregators: positive("cb_nodes").map_or(self.aggregators, |count| count.min(ranks)),
            gathers: value::<bool>(lookup, "collective_buffering").map_or(self.gathers, usize::from),
        }
    }

    pub fn gathers(self) -> bool {
        self.gathers != 0
    }

    pub fn pairs(self) -> [(&'static str, String); 3] {
        [
            ("cb_buffer_size", self.region_bytes.to_string()),
            ("cb_nodes", self.aggregators.to_string()),
            ("collective_buffering", self.gathers().to_string()),
        ]
    }
}
