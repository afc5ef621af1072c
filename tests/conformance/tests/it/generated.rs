//! What follows from the code, and is committed.

use std::fs;

use cbindgen::{Builder, Config, DocumentationStyle, Language, RenameRule, Style};
use weft_conformance::{Rule, cases};

fn path(file: &str) -> String {
    format!("{}/../../{file}", env!("CARGO_MANIFEST_DIR"))
}

const OPENING: &str = "\
/* The C table between Weft's core and a backend; backend-contract.md has its rules.
 * Written by cbindgen from backends/src/table.rs. To renew it: UPDATE_HEADER=1 cargo test -p weft-conformance header */";

const ENTRY: &str = r#"
#ifdef __cplusplus
extern "C"
#endif
/* The one symbol that a plugin exports. The table must last for ever. */
__attribute__((visibility("default"))) const WeftTable *weft_backend_v1(void);

#endif"#;

fn header() -> String {
    let mut config = Config { language: Language::C, ..Config::default() };
    config.header = Some(format!("{OPENING}\n#ifndef WEFT_BACKEND_H\n#define WEFT_BACKEND_H"));
    config.trailer = Some(ENTRY.into());
    (config.no_includes, config.usize_is_size_t, config.cpp_compat) = (true, true, true);
    config.sys_includes = ["stdbool.h", "stddef.h", "stdint.h"].map(String::from).into();
    (config.style, config.documentation_style) = (Style::Type, DocumentationStyle::C99);
    (config.line_length, config.tab_width) = (120, 4);
    config.enumeration.rename_variants = RenameRule::QualifiedScreamingSnakeCase;
    config.export.include = vec!["Combine".into(), "Table".into()];
    // cbindgen does not see that an optional alias of a function is that function's pointer.
    config.export.exclude = vec!["Option_Combine".into()];
    config.export.rename.insert("Option_Combine".into(), "WeftCombine".into());
    for file in ["backends/src/table.rs", "backends/src/peer.rs"] {
        for line in fs::read_to_string(path(file)).unwrap().lines() {
            let words: Vec<&str> = line.split([' ', ':', '(']).collect();
            match words[..] {
                ["pub", "const", name, ..] => config.export.rename.insert(name.into(), format!("WEFT_{name}")),
                ["pub", "struct" | "enum" | "type", name, ..] => {
                    config.export.rename.insert(name.into(), format!("Weft{name}"))
                }
                _ => None,
            };
        }
    }
    let builder = Builder::new()
        .with_config(config)
        .with_src(path("backends/src/table.rs"))
        .with_src(path("backends/src/peer.rs"));
    let mut text = Vec::new();
    builder.generate().unwrap().write(&mut text);
    String::from_utf8(text).unwrap()
}

#[test]
fn the_c_header_matches_the_table() {
    let (file, fresh) = (path("backends/include/weft_backend.h"), header());
    if std::env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&file, &fresh).unwrap();
    }
    assert!(
        fs::read_to_string(&file).unwrap() == fresh,
        "weft_backend.h is stale; its first lines say how to renew it"
    );
}

#[test]
fn the_manual_states_every_rule_in_the_words_that_a_failure_prints() {
    let manual = fs::read_to_string(path("docs/backend-contract.md")).unwrap();
    for rule in Rule::ALL {
        let row = format!("| `{}` | {} |", rule.name(), rule.text());
        assert!(manual.contains(&row), "docs/backend-contract.md lacks\n{row}");
    }
}

#[test]
fn every_rule_has_a_case_and_every_name_picks_just_its_case() {
    let cases = cases();
    for rule in Rule::ALL {
        assert!(cases.iter().any(|case| case.rule == *rule), "{rule:?}");
    }
    for case in &cases {
        assert_eq!(cases.iter().filter(|other| other.name.contains(case.name)).count(), 1, "{}", case.name);
    }
}
