//! What follows from the code, and is committed.

use std::fs;

use cbindgen::{Builder, Config, DocumentationStyle, Language, RenameRule, Style};
use weft_conformance::{Rule, cases};

fn path(file: &str) -> String {
    format!("{}/../../{file}", env!("CARGO_MANIFEST_DIR"))
}

/// The header of one kind of plugin, which `manual` describes, and whose `table` is in the first of the `sources`.
fn header(kind: &str, manual: &str, table: &str, sources: &[&str]) -> String {
    let mut config = Config { language: Language::C, ..Config::default() };
    let (guard, source) = (format!("WEFT_{}_H", kind.to_uppercase()), sources[0]);
    let article = if kind == "backend" { "a" } else { "an" };
    config.header = Some(format!(
        "/* The C table between Weft's core and {article} {kind}; {manual} has its rules.\n \
         * Written by cbindgen from {source}. To renew it: UPDATE_HEADER=1 cargo test -p weft-conformance header */\n\
         #ifndef {guard}\n#define {guard}"
    ));
    config.trailer = Some(format!(
        "\n#ifdef __cplusplus\nextern \"C\"\n#endif\n\
         /* The one symbol that a plugin exports. The table must last for ever. */\n\
         __attribute__((visibility(\"default\"))) const Weft{table} *weft_{kind}_v1(void);\n\n#endif"
    ));
    config.includes.extend((kind != "backend").then(|| "weft_backend.h".into()));
    config.export.rename.insert("Status".into(), "WeftStatus".into());
    (config.no_includes, config.usize_is_size_t, config.cpp_compat) = (true, true, true);
    config.sys_includes = ["stdbool.h", "stddef.h", "stdint.h"].map(String::from).into();
    (config.style, config.documentation_style) = (Style::Type, DocumentationStyle::C99);
    (config.line_length, config.tab_width) = (120, 4);
    config.enumeration.rename_variants = RenameRule::QualifiedScreamingSnakeCase;
    config.export.include = vec!["Combine".into(), table.into()];
    // cbindgen does not see that an optional alias of a function is that function's pointer.
    config.export.exclude = vec!["Option_Combine".into()];
    config.export.rename.insert("Option_Combine".into(), "WeftCombine".into());
    for file in sources {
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
    let builder = sources.iter().fold(Builder::new().with_config(config), |builder, file| builder.with_src(path(file)));
    let mut text = Vec::new();
    builder.generate().unwrap().write(&mut text);
    String::from_utf8(text).unwrap()
}

#[test]
fn the_c_headers_match_the_tables() {
    for (kind, manual, table, sources) in [
        ("backend", "backend-contract.md", "Table", &["backends/src/table.rs", "backends/src/peer.rs"][..]),
        ("accelerator", "writing-an-accelerator.md", "AcceleratorTable", &["backends/src/accelerator/table.rs"]),
    ] {
        let (file, fresh) = (path(&format!("backends/include/weft_{kind}.h")), header(kind, manual, table, sources));
        if std::env::var_os("UPDATE_HEADER").is_some() {
            fs::write(&file, &fresh).unwrap();
        }
        assert!(fs::read_to_string(&file).unwrap() == fresh, "{file} is stale; its first lines say how to renew it");
    }
}

#[test]
fn the_manual_for_accelerators_states_every_rule() {
    let manual = fs::read_to_string(path("docs/writing-an-accelerator.md")).unwrap();
    for case in weft_conformance::accelerator::CASES {
        let row = format!("| `{}` | {} |", case.name, case.rule);
        assert!(manual.contains(&row), "docs/writing-an-accelerator.md lacks\n{row}");
    }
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
