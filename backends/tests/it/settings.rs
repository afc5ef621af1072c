use weft_backend::settings::*;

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
    assert_eq!(error, "WEFT_PROGRESS=\"threads\" is not valid; it takes: caller, thread");
    for size in ["-1", "1.5M", "K", "99999999999999G"] {
        assert!(Settings::new([("WEFT_EAGER_LIMIT", size)]).is_err(), "{size}");
    }
}

#[test]
fn an_unknown_name_gets_a_warning_with_the_nearest_real_one() {
    let settings = Settings::new([("WEFT_NETMODE", "ofi"), ("WEFT_X_MINE", "1")]).unwrap();
    assert_eq!(settings.warnings(), ["WEFT_NETMODE is not a setting and has no effect; the nearest is WEFT_NETMOD"]);
}
