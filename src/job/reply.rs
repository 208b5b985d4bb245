//! The text of PMI-1: a reply is one line of `key=value` words, and the first names the command.

use std::fmt::Write;

/// A reply that reports success.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Reply<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Reply<'a> {
    /// Parses a line without its newline. Anything but a successful `command` gives `None`.
    pub fn parse(line: &'a [u8], command: &str) -> Option<Self> {
        let text = str::from_utf8(line).ok().filter(|text| !text.contains(char::is_control))?;
        let words = text.split(' ').filter(|word| !word.is_empty());
        let reply = Self(words.map(|word| word.split_once('=')).collect::<Option<_>>()?);
        // Hydra leaves `rc` out of some replies that cannot fail.
        let succeeded = reply.0.iter().all(|&(key, value)| key != "rc" || value == "0");
        (reply.0.first() == Some(&("cmd", command)) && succeeded).then_some(reply)
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|field| field.0 == key).map(|field| field.1)
    }
}

/// A value can hold no space, newline or equals sign, so bytes travel in hexadecimal.
pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

pub(super) fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let (pairs, []) = text.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_replies_of_hydra_and_slurm_are_understood() {
        let value =
            |line: &'static str, command, key| Reply::parse(line.as_bytes(), command)?.get(key);
        assert_eq!(value("cmd=barrier_out tag=0", "barrier_out", "tag"), Some("0"));
        assert_eq!(value("cmd=my_kvsname rc=0 kvsname=7.0", "my_kvsname", "kvsname"), Some("7.0"));
        let older_hydra = "cmd=get_result rc=0 msg=success value=ff ";
        assert_eq!(value(older_hydra, "get_result", "value"), Some("ff"));
    }

    #[test]
    fn a_failure_or_another_command_is_no_reply() {
        for line in [
            "",
            "cmd=get_result rc=1",
            "cmd=get_result rc=-1 msg=key_not_found value=unknown",
            "cmd=get_result rc=0 rc=1",
            "cmd=get_result rc=",
            "cmd=get_result stray",
            "cmd=get_result value=\0",
            "cmd=put_result rc=0",
            "rc=0 cmd=get_result",
        ] {
            assert_eq!(Reply::parse(line.as_bytes(), "get_result"), None, "{line:?}");
        }
    }

    proptest! {
        #[test]
        fn every_field_is_found_whatever_the_spacing(
            fields in btree_map("[d-q_]{1,12}", ("[!-~]{0,40}", " {1,3}"), 0..8),
        ) {
            let words = fields.iter().map(|(key, (value, gap))| format!("{gap}{key}={value}"));
            let line = format!("cmd=any{}", words.collect::<String>());
            let reply = Reply::parse(line.as_bytes(), "any").expect("the line is well formed");
            for (key, (value, _)) in &fields {
                prop_assert_eq!(reply.get(key), Some(value.as_str()));
            }
            prop_assert_eq!(reply.get("absent"), None);
        }

        #[test]
        fn no_code_but_zero_is_a_success(code in any::<i32>(), rest in "( [d-q]{1,5}=[!-~]{0,9}){0,3}") {
            let line = format!("cmd=any{rest} rc={code}");
            prop_assert_eq!(Reply::parse(line.as_bytes(), "any").is_some(), code == 0);
        }

        #[test]
        fn a_damaged_line_is_refused_or_holds_only_words_that_can_be_sent_back(
            damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        ) {
            let mut line = b"cmd=my_kvsname rc=0 kvsname=kvs_14075_0_1069864884_node".to_vec();
            damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut line) = byte);
            if let Some(reply) = Reply::parse(&line, "my_kvsname") {
                prop_assert!(line.starts_with(b"cmd=my_kvsname "));
                prop_assert!(reply.0.iter().all(|(_, value)| !value.contains([' ', '\n', '\0'])));
            }
        }

        #[test]
        fn random_bytes_are_no_reply(line in vec(any::<u8>(), 0..200)) {
            prop_assert_eq!(Reply::parse(&line, "get_result"), None);
        }

        #[test]
        fn bytes_survive_hexadecimal(bytes in vec(any::<u8>(), 0..300)) {
            prop_assert_eq!(from_hex(&to_hex(&bytes)), Some(bytes));
        }

        #[test]
        fn only_pairs_of_digits_are_hexadecimal(text in "[0-9a-f+gé]{0,6}") {
            let valid = text.len() % 2 == 0 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
            prop_assert_eq!(from_hex(&text).map(|bytes| to_hex(&bytes)), valid.then_some(text));
        }
    }
}
