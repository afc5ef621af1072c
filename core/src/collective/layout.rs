//! Which table of collectives a communicator gets, by how its ranks lie on nodes. It is chosen at the first collective.

use std::sync::Arc;

use weft_backend::{Level, settings};

use super::nodes::Nodes;
use super::table::{self, Algorithm, Family, SETTINGS, Table};
use crate::{Comm, Rank};

pub struct Layout {
    pub table: &'static Table,
    /// Present with the parent table.
    pub nodes: Option<Arc<Nodes>>,
    /// How much use makes teams worth their set-up. `None`: there are to be none.
    pub teams_from: Option<u32>,
    forced: [Option<Algorithm>; SETTINGS.len()],
}

/// For the library's own small exchanges, which choose nothing.
pub static PLAIN: Layout =
    Layout { table: &table::FLAT, nodes: None, teams_from: None, forced: [None; SETTINGS.len()] };

impl Layout {
    pub fn of(comm: &Comm) -> Self {
        let (process, size) = (comm.process(), comm.size());
        let settings = process.settings();
        let (table, nodes) = match comm.remote_group() {
            Some(_) => (&table::INTER, None),
            None if !comm.group().is_of_one_job() => (&table::FLAT, None),
            None => match Nodes::of(comm) {
                nodes if nodes.roots.len() == 1 => (&table::NODE, None),
                nodes if nodes.roots.len() == size => (&table::FLAT, None),
                nodes => (&table::PARENT, Some(nodes)),
            },
        };
        if comm.rank() == Rank(0) {
            let (context, name) = (comm.context().0, table.name);
            let text = format_args!("communicator {context:#x}, of {size} ranks, has the {name} table of collectives");
            process.log(Level::Info, text);
        }
        // Set-up connects each member to all the others, so a larger team has more to earn back.
        let teams_from = match settings.text(&settings::TEAMS) {
            _ if size == 1 || comm.remote_group().is_some() => None,
            Some("off") => None,
            Some("always") => Some(1),
            _ => Some(12 + 2 * nodes.as_ref().map_or(size, |nodes| size.div_ceil(nodes.roots.len()))),
        };
        let forced = SETTINGS.map(|setting| settings.text(setting).and_then(Algorithm::named));
        Self { table, nodes, teams_from, forced }
    }

    #[inline]
    pub fn forced(&self, family: Family) -> Option<Algorithm> {
        self.forced[family as usize]
    }

    /// A bit for each `COLLECTIVE_` operation whose algorithm is not forced.
    pub fn free_operations(&self) -> u32 {
        let is_free = |family: &Family| u32::from(self.forced(*family).is_none());
        table::OFFLOADED.iter().enumerate().map(|(operation, family)| is_free(family) << operation).sum()
    }
}
