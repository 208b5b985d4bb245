//! A failure's words with the driver's own code, which is what a vendor asks for first.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::sync::hold;

/// Errors carry `&'static str`, so each text is kept for good. Drivers have few codes.
const MOST_KEPT: usize = 1024;

pub(super) fn with_code(words: &'static str, label: &str, code: i64) -> &'static str {
    static KEPT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let text = match code {
        0 => return words,
        ..0 => format!("{words}, {label} {code}"),
        _ => format!("{words}, {label} {code:#x}"),
    };
    let mut kept = hold(&KEPT);
    if !kept.contains(&*text) && kept.len() < MOST_KEPT {
        kept.insert(text.clone().leak());
    }
    kept.get(&*text).copied().unwrap_or(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_shown_and_its_text_is_kept_once() {
        let texts = [0x81, 0x81, 0, -2].map(|code| with_code("failed", "code", code));
        assert_eq!(texts, ["failed, code 0x81", "failed, code 0x81", "failed", "failed, code -2"]);
        assert!(std::ptr::eq(texts[0], texts[1]));
    }
}
