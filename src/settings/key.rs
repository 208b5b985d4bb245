//! The job key: a setting that is never shown, and the file that may hold it.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use super::value::Kind;
use crate::error::{Error, Result};

const LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;
const LONGEST_FILE: usize = 2 * *LENGTHS.end();
const HIDDEN: &str = "(hidden)";

/// Empty if there is none.
#[derive(Clone, Default)]
pub struct Secret(Vec<u8>);

impl Secret {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// White space around the key is dropped, as it is from a variable.
    pub(super) fn read(path: &str) -> Result<Self> {
        let refuse = |expected: String| Error::Setting {
            name: "key_file".into(),
            value: path.into(),
            expected: expected.into(),
        };
        let unreadable = |error| refuse(format!("a file that can be read, not this one ({error})"));
        // Opening a pipe that has no writer must not hang.
        let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path);
        let file = file.map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if !metadata.is_file() || metadata.permissions().mode() & 0o077 != 0 {
            return Err(refuse("a plain file that is closed to other users (`chmod 600`)".into()));
        }
        let mut bytes = Vec::new();
        file.take(LONGEST_FILE as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        Self::from_file(&bytes).ok_or_else(|| refuse(format!("a file with {}", Key.expected())))
    }

    pub fn from_file(bytes: &[u8]) -> Option<Self> {
        let key =
            str::from_utf8(bytes).map_or_else(|_| Self(bytes.trim_ascii().into()), Self::from);
        (bytes.len() <= LONGEST_FILE && Key.allows(&key)).then_some(key)
    }
}

/// An editor's byte order mark is dropped too, so that a file and a variable made from it agree.
impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(
            text.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}').into(),
        )
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Key.show(self))
    }
}

pub(super) struct Key;

impl Kind for Key {
    type Value = Secret;

    fn parse(&self, text: &str) -> Option<Secret> {
        // This stands for bytes of a variable that were not text. Such a key has lost its strength.
        (!text.contains(char::REPLACEMENT_CHARACTER)).then(|| text.into())
    }

    fn show(&self, value: &Secret) -> String {
        if value.0.is_empty() { String::new() } else { HIDDEN.into() }
    }

    fn quote<'a>(&self, _: &'a str) -> &'a str {
        HIDDEN
    }

    fn expected(&self) -> String {
        format!(
            "a secret of {} to {} bytes of text, such as `openssl rand -hex 16` gives",
            LENGTHS.start(),
            LENGTHS.end()
        )
    }

    fn allows(&self, value: &Secret) -> bool {
        LENGTHS.contains(&value.0.len())
    }
}
