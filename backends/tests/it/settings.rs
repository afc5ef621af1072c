use weft_backend::settings::*;
use weft_backend::tuning::Tuning;

#[test]
fn case_blanks_and_units_do_not_matter_and_empty_means_unset() {
    let typed =
        [("WEFT_PROGRESS", " Thread\r"), ("WEFT_SHM", "0"), ("WEFT_EAGER_LIMIT", "2 KiB"), ("WEFT_NETMOD", " ")];
    let settings = Settings::new(typed).unwrap();
    assert!(settings.is(&PROGRESS, "thread") && settings.is(&SHM, "off") && settings.is(&NETMOD, "auto"));
    assert_eq!(settings.number(&EAGER_LIMIT), Some(2048));
    assert!(settings.warnings().is_empty());
}

#[test]
fn a_bad_value_is_an_error_that_lists_the_good_ones() {
    let error = Settings::new([("WEFT_PROGRESS", "threads")]).unwrap_err().to_string();
    assert_eq!(error, "WEFT_PROGRESS=\"threads\" is not valid; it takes: auto, caller, thread");
    for size in ["-1", "1.5M", "K", "99999999999999G"] {
        assert!(Settings::new([("WEFT_EAGER_LIMIT", size)]).is_err(), "{size}");
    }
}

#[test]
fn a_tuning_reaches_only_the_backends_that_it_names() {
    let settings = Settings::new([("WEFT_TUNING", "OFI: Eager_Limit = 16K, pack_limit=0; ucx:piece=4096,")]).unwrap();
    assert_eq!(Tuning::of("ofi", &settings), Tuning([Some(16384), None, Some(0), None]));
    assert_eq!(Tuning::of("ucx", &settings).to_string(), "piece=4096");
    assert_eq!(Tuning::of("shm", &settings), Tuning::default());
    for bad in ["piece=4K", "ofi:peace=4K", "ofi:piece", "ofi:piece=much"] {
        assert!(Settings::new([("WEFT_TUNING", bad)]).is_err(), "{bad}");
    }
}

#[test]
fn an_unknown_name_gets_a_warning_with_the_nearest_real_one() {
    let settings = Settings::new([("WEFT_NETMODE", "ofi"), ("WEFT_X_MINE", "1")]).unwrap();
    assert_eq!(settings.warnings(), ["WEFT_NETMODE is not a setting and has no effect; the nearest is WEFT_NETMOD"]);
}

/// `UPDATE_DOCS=1 cargo test -p weft-backend` rewrites the page.
#[test]
fn the_manual_lists_every_setting_as_it_is_declared() {
    let mut page = String::from(
        "# Settings\n\n\
         <!-- Generated from backends/src/settings.rs by `UPDATE_DOCS=1 cargo test -p weft-backend`. -->\n\n\
         Settings are environment variables, and `weft info` shows their values. Letter case and surrounding blanks in a\n\
         keyword do not matter, and an empty value means unset. A bad value is an error, and an unknown `WEFT_` name gets a\n\
         warning with the nearest real one. Names that begin with `WEFT_X_` are free for backends outside Weft.\n\n\
         | Variable | Takes | Default | Meaning |\n|---|---|---|---|\n",
    );
    for Setting { name, kind, default, help } in ALL {
        page += &format!("| `{name}` | {kind} | {default} | {help} |\n");
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "docs/settings.md is stale: see its first comment");
}
