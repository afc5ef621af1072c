use std::path::{Path, PathBuf};
use std::process::Command;

use weft_backend::registry::{Plugin, Registry};
use weft_backend::settings::Settings;

fn library(folder: &Path, name: &str, source: &str) -> PathBuf {
    let (c, library) = (folder.join("plugin.c"), folder.join(name));
    std::fs::write(&c, source).unwrap();
    let flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"];
    assert!(Command::new("cc").args(flags).args([&library, &c]).status().unwrap().success());
    library
}

/// A table that ends after `entries` of its calls, none of which is ever made.
fn table(version: u32, entries: usize) -> String {
    format!(
        "static void never(void) {{}}
         static const struct {{ unsigned size, version; const char *name, *release; int priority; void (*calls[{entries}])(void); }}
             table = {{sizeof table, {version}, \"tiny\", \"1.2\", 0, {{{}}}}};
         const void *weft_backend_v1(void) {{ return &table; }}",
        "never,".repeat(entries)
    )
}

#[test]
fn a_file_that_cannot_serve_is_named_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let text = folder.path().join("text.so");
    std::fs::write(&text, "not a library\n".repeat(20)).unwrap();
    let files = [
        (folder.path().join("absent.so"), "no such file"),
        (text, "invalid ELF header"),
        (library(folder.path(), "other.so", "int answer = 42;"), "no symbol weft_backend_v1"),
        (library(folder.path(), "future.so", &table(2, 8)), "has version 2, and this Weft needs version 1"),
        (library(folder.path(), "short.so", &table(1, 5)), "lacks the required entry `poll`"),
    ];
    for (file, cause) in files {
        let error = Plugin::load(&file).err().unwrap().to_string();
        assert!(error.contains(file.to_str().unwrap()) && error.contains(cause), "{error}");
    }
}

#[test]
fn a_table_with_only_the_required_entries_is_found_by_name_in_any_case() {
    let folder = tempfile::tempdir().unwrap();
    library(folder.path(), "libweft_tiny.so", &table(1, 8));
    let path = format!(":/nowhere:{}", folder.path().display());
    let registry = Registry::new(&Settings::new([("WEFT_BACKEND_PATH", path.as_str())]).unwrap());
    let plugin = registry.find("Tiny").unwrap();
    assert_eq!((plugin.name().as_str(), plugin.release().as_str()), ("tiny", "1.2"));
    assert!(plugin.table().put.is_none() && plugin.table().team_destroy.is_none());
    let error = registry.find("tinz").err().unwrap().to_string();
    assert!(error.contains("no backend named \"tinz\"") && error.contains("tiny"), "{error}");
}
