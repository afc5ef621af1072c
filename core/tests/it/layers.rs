//! Each module of the core imports only those that `lib.rs` declares before it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::{Item, UseTree};

/// The modules in order, and the module that each name at the root comes from.
fn read_root(source: &str) -> (Vec<String>, HashMap<String, String>) {
    fn leaves(tree: &UseTree) -> Vec<String> {
        match tree {
            UseTree::Path(path) => leaves(&path.tree),
            UseTree::Group(group) => group.items.iter().flat_map(leaves).collect(),
            UseTree::Name(name) => vec![name.ident.to_string()],
            _ => panic!("the root renames nothing, and names all that it exports"),
        }
    }
    let (mut layers, mut homes) = (Vec::new(), HashMap::new());
    for item in syn::parse_file(source).unwrap().items {
        match item {
            Item::Mod(module) => layers.push(module.ident.to_string()),
            Item::Use(syn::ItemUse { tree: UseTree::Path(path), .. }) => {
                homes.extend(leaves(&path.tree).into_iter().map(|name| (name, path.ident.to_string())));
            }
            _ => {}
        }
    }
    homes.extend(layers.iter().map(|layer| (layer.clone(), layer.clone())));
    (layers, homes)
}

/// The names that the code looks up at the root, which is `depth` times `super` away. Modules of tests are passed over.
fn names_from_root(code: TokenStream, depth: usize) -> Vec<String> {
    let tokens: Vec<TokenTree> = code.into_iter().filter(|token| token.to_string() != ":").collect();
    let is = |place: usize, word: &str| matches!(&tokens[place], TokenTree::Ident(name) if name == word);
    let mut names = Vec::new();
    for (place, token) in tokens.iter().enumerate() {
        let follows_root =
            place > 0 && is(place - 1, "crate") || place >= depth && (1..=depth).all(|it| is(place - it, "super"));
        match token {
            TokenTree::Ident(name) if follows_root => names.push(name.to_string()),
            TokenTree::Group(list) if follows_root => {
                let list: Vec<TokenTree> = list.stream().into_iter().collect();
                names.extend(
                    list.split(|token| token.to_string() == ",").filter_map(|path| Some(path.first()?.to_string())),
                );
            }
            TokenTree::Group(_) if place > 0 && is(place - 1, "tests") => {}
            TokenTree::Group(group) => names.extend(names_from_root(group.stream(), depth)),
            _ => {}
        }
    }
    names
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// The modules above its own that a file imports.
fn imports_from_above(root: &str, file: &Path, source: &str) -> Vec<String> {
    let (layers, homes) = read_root(root);
    let parts: Vec<_> = file.with_extension("").iter().map(|part| part.to_str().unwrap().to_owned()).collect();
    let own = layers.iter().position(|layer| *layer == parts[0]).expect("each file belongs to a module");
    let names = names_from_root(source.parse().unwrap(), parts.iter().filter(|part| *part != "mod").count());
    names.iter().filter_map(|name| homes.get(name)).filter(|home| layers[own + 1..].contains(home)).cloned().collect()
}

#[test]
fn no_module_imports_one_above_it() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = fs::read_to_string(top.join("lib.rs")).unwrap();
    let is_test = |file: &Path| file.with_extension("").iter().any(|part| part == "tests" || part == "fuzz");
    let mut faults = Vec::new();
    for path in files(&top) {
        let file = path.strip_prefix(&top).unwrap();
        if file != "lib.rs" && !is_test(file) {
            let above = imports_from_above(&root, file, &fs::read_to_string(&path).unwrap());
            faults.extend(above.iter().map(|module| format!("{} imports {module}", file.display())));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_import_from_above_is_found_however_it_is_written() {
    let root = "mod low; mod middle; mod high; pub use high::{Thing, Other}; pub use low::Small;";
    let check = |source| imports_from_above(root, Path::new("middle/part.rs"), source);
    for source in [
        "use crate::high::Thing;",
        "use crate::{Small, Thing};",
        "fn f() { crate::Other::new() }",
        "use super::super::high;",
    ] {
        assert_eq!(check(source), ["high"], "{source}");
    }
    assert!(check("use crate::{low, Small}; use super::high; mod tests { use crate::Thing; }").is_empty());
}
