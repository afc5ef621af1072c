//! Many ranks in few processes: rank 0 is one instance, the hub, and each other process opens as many as it can afford.

use std::time::Duration;

use crate::case::Verdict;
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::usage::{Usage, descriptor_limit, spare_memory};

/// For each process, whatever they cost.
const FEWEST: u32 = 2;
/// What a connection may come to take, in the hub's process and in the peer's.
const DESCRIPTORS_PER_PEER: u64 = 8;

impl Stage<'_> {
    /// Opens the hub and up to `peers` other ranks, all of one job.
    pub fn join_crowd(&self, peers: u32) -> Verdict<Vec<Endpoint<'_>>> {
        let (processes, mut ends) = (self.size - 1, Vec::new());
        if self.rank == 0 {
            ends.push(self.open(self.identity_of(0, peers + 1))?);
        } else {
            let memory = (spare_memory() as u64 / 8).min(self.scaled(256 << 20, 2 << 30)) / u64::from(processes);
            let deadline = self.venue.now() + self.scaled(Duration::from_millis(300), Duration::from_secs(5));
            for rank in (self.rank..=peers).step_by(processes as usize) {
                // Counting descriptors takes a time that grows with their number.
                if ends.len() >= FEWEST as usize && (ends.len() < 64 || ends.len() % 8 == 0) {
                    let Usage { resident, descriptors, .. } = Usage::now();
                    let needed = (descriptors + DESCRIPTORS_PER_PEER * ends.len() as u64)
                        .max(DESCRIPTORS_PER_PEER * u64::from(rank));
                    if resident > memory || needed > descriptor_limit() * 3 / 4 || self.venue.now() > deadline {
                        break;
                    }
                }
                ends.push(self.open(self.identity_of(rank, peers + 1))?);
            }
        }
        self.introduce(&mut ends)?;
        let opened = ends[0].places() - 1;
        if self.rank == 0 && opened < peers {
            self.remark(format_args!("there was memory, time and descriptors for {opened} of {peers} peers"));
        }
        Ok(ends)
    }
}
