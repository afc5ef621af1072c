//! The profile and the trace of a whole job, made from its ranks' records one at a time: by rank 0 in `MPI_Finalize`, or
//! by `mpiexec` after a failure.

use std::fs::File;
use std::io;

use super::Wishes;
use super::profile::Profile;
use super::record::Record;
use super::trace::Trace;

pub struct Report {
    profile: Option<Profile>,
    trace: Option<Trace>,
    /// When the first rank began, on its clock.
    origin: u64,
}

/// What a report has for the user to read.
pub struct Summary {
    pub profile: Option<String>,
    pub warning: Option<String>,
}

impl Report {
    /// Begins with what the `first` record asks for. That has the trace's path only if it is rank 0's.
    pub fn new(first: &Record) -> Self {
        Self::writing_to(first, File::create)
    }

    pub(crate) fn writing_to(first: &Record, open: impl FnOnce(String) -> io::Result<File>) -> Self {
        let path = Some(first.name(first.header.trace_path).to_owned()).filter(|path| !path.is_empty());
        Self {
            profile: Wishes::from_byte(first.header.wishes as u8).profile.then(Profile::default),
            trace: path.map(|path| Trace::new(path.clone(), open(path))),
            origin: first.header.began,
        }
    }

    /// Ranks come in order. `lead` is how far this one's clock is ahead of the first one's, wrapping around.
    pub fn add(&mut self, rank: u32, record: &Record, lead: u64) {
        self.profile.iter_mut().for_each(|profile| profile.add(rank, record));
        self.trace.iter_mut().for_each(|trace| trace.add(rank, record, self.origin.wrapping_add(lead)));
    }

    /// `name_sites` gives, for each stack in the words of `launch::stack`, the place where the program called MPI.
    pub fn finish(self, name_sites: impl FnOnce(&[&str]) -> Vec<String>) -> Summary {
        Summary {
            profile: self.profile.map(|profile| profile.render(name_sites)),
            warning: self.trace.and_then(Trace::finish),
        }
    }
}
