//! Finds the functions that `weft-c` has: the public ones whose names start with `MPI`, and the fast paths, whose
//! names start with `try_MPI`. Those that a macro defines are found by the words `pub fn` in its arguments.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
};

use proc_macro2::TokenTree;
use syn::{Attribute, Ident, Item, Visibility};

use crate::function::Function;

#[derive(Default)]
pub struct Bodies {
    /// The Rust path of each body and fast path, by its name.
    paths: BTreeMap<String, String>,
    /// The names of those that are marked `#[inline(always)]`.
    inlined: BTreeSet<String>,
}

pub fn find(sources: &Path) -> io::Result<Bodies> {
    let mut bodies = Bodies::default();
    bodies.search(sources, "weft_c")?;
    Ok(bodies)
}

fn is_always_inline(attribute: &Attribute) -> bool {
    attribute.path().is_ident("inline") && attribute.parse_args::<Ident>().is_ok_and(|word| word == "always")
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
                let file = syn::parse_file(&fs::read_to_string(&path)?);
                let file = file.map_err(|cause| io::Error::other(format!("{}: {cause}", path.display())))?;
                file.items.into_iter().try_for_each(|item| self.read(item, &module))?;
            }
        }
        Ok(())
    }

    fn read(&mut self, item: Item, module: &str) -> io::Result<()> {
        match item {
            Item::Fn(function) if matches!(function.vis, Visibility::Public(_)) => {
                let name = function.sig.ident.to_string();
                self.inlined.extend(function.attrs.iter().any(is_always_inline).then(|| name.clone()));
                self.add(name, module)
            }
            Item::Macro(call) => {
                let tokens: Vec<_> = call.mac.tokens.into_iter().collect();
                tokens.windows(3).try_for_each(|words| match words {
                    [TokenTree::Ident(a), TokenTree::Ident(b), TokenTree::Ident(name)] if a == "pub" && b == "fn" => {
                        self.add(name.to_string(), module)
                    }
                    _ => Ok(()),
                })
            }
            _ => Ok(()),
        }
    }

    fn add(&mut self, name: String, module: &str) -> io::Result<()> {
        if !name.trim_start_matches("try_").starts_with("MPI") {
            return Ok(());
        }
        match self.paths.insert(name.clone(), format!("{module}::{name}")) {
            Some(other) => Err(io::Error::other(format!("{name} is written twice: {other}, and in {module}"))),
            None => Ok(()),
        }
    }

    /// A large-count form shares the body of the small one, unless it has its own.
    pub fn of(&self, function: &Function) -> Option<&str> {
        self.paths.get(&function.name).or_else(|| self.paths.get(&function.stem)).map(String::as_str)
    }

    /// What is tried before the body, with the arguments unchecked.
    pub fn attempt(&self, function: &Function) -> Option<&str> {
        self.paths.get(&format!("try_{}", function.name)).map(String::as_str)
    }

    /// Whether it is on a fast path, where even a jump counts.
    pub fn is_inlined(&self, function: &Function) -> bool {
        self.inlined.contains(&function.name)
    }

    /// The MPI name of each body and fast path.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.paths.keys().map(|name| name.trim_start_matches("try_"))
    }
}
