//! Which communicators this rank has, and which it has lately freed.

use std::collections::VecDeque;

use hashbrown::HashMap;

use crate::{Context, Group};

/// How many freed communicators are remembered, to tell their late messages from early ones.
const REMEMBERED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Not yet created on this rank.
    Early,
    Open,
    /// Freed. It still matches the receives that were posted before.
    Freed,
}

#[derive(Default)]
pub struct Roster {
    /// Whom the ranks of each open communicator name.
    open: HashMap<Context, Group>,
    freed: VecDeque<Context>,
}

impl Roster {
    #[inline]
    pub(super) fn open(&mut self, context: Context, targets: Group) {
        self.open.insert(context, targets);
    }

    #[inline]
    pub(super) fn free(&mut self, context: Context) {
        self.open.remove(&context);
        if self.freed.len() == REMEMBERED {
            self.freed.pop_front();
        }
        self.freed.push_back(context);
    }

    pub(super) fn stage(&self, context: Context) -> Stage {
        match self.targets(context) {
            Some(_) => Stage::Open,
            None if self.freed.contains(&context.communicator()) => Stage::Freed,
            None => Stage::Early,
        }
    }

    pub fn targets(&self, context: Context) -> Option<&Group> {
        self.open.get(&context.communicator())
    }

    pub fn iter(&self) -> impl Iterator<Item = (Context, &Group)> {
        self.open.iter().map(|(context, targets)| (*context, targets))
    }
}
