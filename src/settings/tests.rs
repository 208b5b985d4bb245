use super::*;

fn from_variables(variables: &[(&str, &str)]) -> Result<Settings> {
    let variables: Vec<_> =
        variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Settings::resolve(&Chosen::default(), &variables)
}

#[test]
fn variables_are_read_as_people_write_them() {
    for size in ["65536", "64k", "64K", "64KiB", " 64 kib "] {
        assert_eq!(from_variables(&[("VERBLINE_EAGER_LIMIT", size)]).unwrap().eager_limit, 65536);
    }
    for time in ["1.5", "1.5s", "1500ms", "1500000 us"] {
        let settings = from_variables(&[("VERBLINE_CLOSE_TIMEOUT", time)]).unwrap();
        assert_eq!(settings.close_timeout, Duration::from_millis(1500));
    }
    let settings = from_variables(&[
        ("VERBLINE_PROTOCOL", "Zero-Copy"),
        ("VERBLINE_FRAME_SHARING", "off"),
        ("VERBLINE_MAX_READS", ""),
    ])
    .unwrap();
    assert_eq!(
        (settings.protocol, settings.frame_sharing, settings.max_reads),
        (Protocol::ZeroCopy, false, 64)
    );
}

#[test]
fn a_bad_variable_is_named_with_its_range() {
    for (name, value, expected) in [
        ("VERBLINE_MAX_CREDITS", "3", "a whole number from 4 to 4096"),
        ("VERBLINE_MAX_CREDITS", "many", "a whole number from 4 to 4096"),
        ("VERBLINE_EAGER_LIMIT", "-1", "a size from 0 to 1GiB"),
        ("VERBLINE_EAGER_LIMIT", "99999999999999999g", "a size from 0 to 1GiB"),
        ("VERBLINE_SPIN_TIME", "-1s", "a time from 0s to 3600s"),
        ("VERBLINE_EXPOSURE", "type3", "one of auto, type2, type1, region"),
        ("VERBLINE_STATS", "2", "0 or 1"),
    ] {
        let error = from_variables(&[(name, value)]).unwrap_err();
        assert_eq!(error.to_string(), format!("{name} cannot be `{value}`: use {expected}"));
    }
}

#[test]
fn the_builder_wins_over_the_environment_and_is_checked_too() {
    let variables = [("VERBLINE_MAX_READS".into(), "5".into())];
    assert_eq!(
        Settings::resolve(&Builder::new().max_reads(9).chosen, &variables).unwrap().max_reads,
        9
    );
    let error = Settings::resolve(&Builder::new().max_reads(0).chosen, &variables).unwrap_err();
    assert_eq!(error.to_string(), "max_reads cannot be `0`: use a whole number from 1 to 65536");
}

#[test]
fn an_unknown_variable_gets_the_nearest_real_name() {
    assert_eq!(misspelling("VERBLINE_STATS"), None);
    assert!(
        misspelling("VERBLINE_EAGRE_LIMT").unwrap().ends_with("did you mean VERBLINE_EAGER_LIMIT?")
    );
    assert!(misspelling("VERBLINE_stats").unwrap().ends_with("did you mean VERBLINE_STATS?"));
}

#[test]
fn every_value_shown_can_be_set_again() {
    let defaults = from_variables(&[]).unwrap().describe();
    let variables: Vec<_> =
        defaults.iter().map(|(name, value)| (variable(name), value.clone())).collect();
    assert_eq!(Settings::resolve(&Chosen::default(), &variables).unwrap().describe(), defaults);
}

#[test]
fn a_setting_by_name_is_read_and_bounded_like_its_variable() {
    let builder = Builder::new().set("eager_limit", "64k").unwrap();
    assert_eq!(Settings::resolve(&builder.chosen, &[]).unwrap().eager_limit, 65536);
    let refusal = |name, value| Builder::new().set(name, value).unwrap_err().to_string();
    assert!(refusal("max_credits", "1").contains("from 4"));
    assert!(refusal("eager_limt", "1").contains("`eager_limit`"));
}

#[test]
fn each_variable_is_listed_with_its_range_and_default() {
    let variables = Builder::variables();
    let (_, help) = variables.iter().find(|(name, _)| name == "VERBLINE_EAGER_LIMIT").unwrap();
    assert!(help.ends_with("256 KiB. Takes a size from 0 to 1GiB. Default: 32KiB."), "{help}");
}

#[test]
fn the_manual_lists_the_settings_as_they_are() {
    let table = Settings::table();
    assert!(
        include_str!("../../docs/settings.md").contains(&table),
        "docs/settings.md needs these rows:\n{table}"
    );
}

#[test]
fn a_refused_value_cannot_break_its_line() {
    let error = from_variables(&[("VERBLINE_STATS", "é\n\x1b[2J")]).unwrap_err();
    assert_eq!(error.to_string(), "VERBLINE_STATS cannot be `é\\n\\u{1b}[2J`: use 0 or 1");
}

#[test]
fn a_key_is_the_same_from_a_file_and_from_a_variable() {
    for text in ["\u{feff}0123456789abcdef\r\n", "0123456789abcdef\x0b", "\u{a0}0123456789abcdef"] {
        let from_variable = from_variables(&[("VERBLINE_KEY", text)]).unwrap().key;
        let from_file = Secret::from_file(text.as_bytes()).unwrap();
        assert_eq!([from_variable.bytes(), from_file.bytes()], [b"0123456789abcdef"; 2]);
    }
}

#[test]
fn a_key_is_refused_rather_than_weakened() {
    let binary = String::from_utf8_lossy(&[0x80; 16]);
    assert!(from_variables(&[("VERBLINE_KEY", &binary)]).is_err());
    assert_eq!(Secret::from_file(&[0x80; 16]).unwrap().bytes(), [0x80; 16]);
    let cut_short = format!("{:2049}", "0123456789abcdef");
    assert!(Secret::from_file(cut_short.as_bytes()).is_none());
}
