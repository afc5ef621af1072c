//! One program of a job, and what its ranks will find: their variables, and the file that they run.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A name, and its value or `None` to unset it.
pub type Variable = (OsString, Option<OsString>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub command: Vec<OsString>,
    pub folder: PathBuf,
    /// Where `mpiexec` was run: the last place to look for the program.
    pub origin: PathBuf,
    pub environment: Vec<Variable>,
}

impl Program {
    /// The value that a rank gets: the program's own, else the one in `inherited`, else this process's.
    pub fn variable(&self, name: &str, inherited: &[Variable]) -> Option<OsString> {
        let set = inherited.iter().chain(&self.environment).rfind(|(known, _)| known == name);
        set.map_or_else(|| env::var_os(name), |(_, value)| value.clone())
    }

    /// Looks on the rank's PATH, then in its folder, then where `mpiexec` was run.
    pub fn locate(&self, inherited: &[Variable]) -> Option<PathBuf> {
        let name = self.command.first()?;
        let path = self.variable("PATH", inherited).filter(|_| !name.as_encoded_bytes().contains(&b'/'));
        let mut on_path = path.iter().flat_map(env::split_paths).map(|folder| self.folder.join(folder).join(name));
        let runnable = |file: &PathBuf| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok();
        let nearby = [&self.folder, &self.origin].map(|folder| folder.join(name));
        on_path.find(runnable).or_else(|| nearby.into_iter().find(|file| file.is_file()))
    }
}
