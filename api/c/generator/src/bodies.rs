//! Finds the functions that `weft-c` has: each line of its sources that starts with `pub fn MPI`, and the fast
//! paths, which start with `pub unsafe fn try_MPI`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
};

use crate::function::Function;

#[derive(Default)]
pub struct Bodies {
    /// The Rust path of each body, by its MPI name.
    paths: BTreeMap<String, String>,
    /// The names of those that are marked `#[inline(always)]`.
    inlined: BTreeSet<String>,
    /// The Rust path of each fast path, by its MPI name.
    attempts: BTreeMap<String, String>,
}

pub fn find(sources: &Path) -> io::Result<Bodies> {
    let mut bodies = Bodies::default();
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
                let text = fs::read_to_string(&path)?;
                for line in text.lines().filter_map(|line| line.strip_prefix("pub unsafe fn try_MPI")) {
                    let name = format!("MPI{}", line.split('(').next().unwrap_or_default());
                    self.attempts.insert(name.clone(), format!("{module}::try_{name}"));
                }
                for (above, line) in
                    text.lines().zip(text.lines().skip(1)).filter(|(_, line)| line.starts_with("pub fn MPI"))
                {
                    let name = line["pub fn ".len()..].split(['(', '<']).next().unwrap_or_default();
                    self.inlined.extend((above == "#[inline(always)]").then(|| name.to_owned()));
                    if let Some(other) = self.paths.insert(name.to_owned(), format!("{module}::{name}")) {
                        return Err(io::Error::other(format!("{name} is written twice: {other}, and in {module}")));
                    }
                }
            }
        }
        Ok(())
    }

    /// A large-count form shares the body of the small one, unless it has its own.
    pub fn of(&self, function: &Function) -> Option<&str> {
        self.paths.get(&function.name).or_else(|| self.paths.get(function.stem)).map(String::as_str)
    }

    /// What is tried before the body, with the arguments unchecked.
    pub fn attempt(&self, function: &Function) -> Option<&str> {
        self.attempts.get(&function.name).map(String::as_str)
    }

    /// Whether it is on a fast path, where even a jump counts.
    pub fn is_inlined(&self, function: &Function) -> bool {
        self.inlined.contains(&function.name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.paths.keys().map(String::as_str)
    }
}
