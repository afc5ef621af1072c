//! Finds the functions that `weft-c` has: each line of its sources that starts with `pub fn MPI`.

use std::{collections::BTreeMap, fs, io, path::Path};

use crate::function::Function;

/// The Rust path of each body, by its MPI name.
pub struct Bodies(BTreeMap<String, String>);

pub fn find(sources: &Path) -> io::Result<Bodies> {
    let mut bodies = Bodies(BTreeMap::new());
    bodies.search(sources, "weft_c")?;
    Ok(bodies)
}

impl Bodies {
    fn search(&mut self, folder: &Path, parent: &str) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let module = if stem == "mod" || stem == "lib" { parent.to_owned() } else { format!("{parent}::{stem}") };
            if path.is_dir() {
                self.search(&path, &module)?;
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                for line in fs::read_to_string(&path)?.lines().filter(|line| line.starts_with("pub fn MPI")) {
                    let name = line["pub fn ".len()..].split(['(', '<']).next().unwrap_or_default();
                    if let Some(other) = self.0.insert(name.to_owned(), format!("{module}::{name}")) {
                        return Err(io::Error::other(format!("{name} is written twice: {other}, and in {module}")));
                    }
                }
            }
        }
        Ok(())
    }

    /// A large-count form shares the body of the small one, unless it has its own.
    pub fn of(&self, function: &Function) -> Option<&str> {
        self.0.get(&function.name).or_else(|| self.0.get(function.stem)).map(String::as_str)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}
