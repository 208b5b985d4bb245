//! Fuzzing harnesses for the settings and the key file.

use verbline::Endpoint;
use verbline::testing::internals::settings::{
    NAMES, PREFIX, Secret, misspelling, resolve, variable,
};

use super::{Harness, check_refusal, environment, texts};

pub(super) const VARIABLES: Harness = Harness {
    name: "settings",
    run: variables,
    samples: || {
        let defaults = resolve(&[]).expect("the defaults").describe();
        let lines =
            defaults.iter().map(|(name, value)| format!("{}={value}", variable(name)).into());
        let others = texts(&[
            "VERBLINE_KEY=0123456789abcdef",
            "VERBLINE_SPIN_TIME= 1500.5 µs\nVERBLINE_STATS=Yes\nVERBLINE_MAX_PINNED=64 kb",
        ]);
        lines.chain(others).collect()
    },
};

pub(super) const KEY_FILE: Harness = Harness {
    name: "key-file",
    run: |contents| {
        let Some(key) = Secret::from_file(contents) else { return false };
        assert!((16..=1024).contains(&key.bytes().len()));
        assert_eq!(format!("{key:?}"), "(hidden)");
        // The same key in a variable must let the two sides meet.
        if let Ok(text) = str::from_utf8(contents) {
            assert_eq!(Secret::from(text.trim()).bytes(), key.bytes());
        }
        true
    },
    samples: || {
        let longest = "k".repeat(1024);
        texts(&["0123456789abcdef\n", "\u{feff} a key with spaces in it\r\n", &longest])
    },
};

/// No file is opened, whatever `key_file` says.
fn variables(bytes: &[u8]) -> bool {
    let variables = environment(bytes);
    for (name, value) in variables.iter().take(2).filter(|(name, _)| name.len() < 64) {
        let setting = name.strip_prefix(PREFIX).unwrap_or(name).to_lowercase();
        let by_name = Endpoint::builder().set(&setting, value).map_or_else(check_refusal, |_| true);
        let alone = resolve(&[(name.clone(), value.clone())]);
        if NAMES.iter().any(|known| variable(known) == *name) {
            assert!(value.trim().is_empty() || by_name == alone.is_ok(), "{name}={value}");
        } else {
            assert!(misspelling(name).is_some());
        }
        if name == "VERBLINE_KEY" && value.len() > 8 {
            let hidden = resolve(&[(name.clone(), "x".into())]);
            assert!(alone.as_ref().err().is_none_or(|error| Some(error) == hidden.as_ref().err()));
        }
    }
    resolve(&variables).map_or_else(check_refusal, |settings| {
        let mut shown = settings.describe();
        shown.retain(|&(name, _)| name != "key");
        let again: Vec<_> =
            shown.iter().map(|(name, value)| (variable(name), value.clone())).collect();
        let again = resolve(&again).expect("what is shown can be set");
        assert!(again.describe().iter().filter(|(name, _)| *name != "key").eq(&shown));
        true
    })
}
