//! A harness for each parser. The tests here feed them damaged samples, and `fuzz/` hands them to
//! libFuzzer. The harness of a private parser lies beside it.

mod live;
mod script;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use self::live::conversations;

/// One way to feed bytes to the library.
pub struct Harness {
    /// Its name for `FUZZ_TARGET`.
    pub name: &'static str,
    /// Panics if the library misbehaves, and says whether it took the input for a good one.
    pub run: fn(&[u8]) -> bool,
    /// Good inputs to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
}

/// Every harness.
pub const HARNESSES: &[Harness] = &[
    values::ADDRESS_BYTES,
    values::ADDRESS_TEXT,
    values::REGION_KEY,
    crate::protocol::fuzzing::GREETING,
    crate::protocol::fuzzing::FRAME,
    crate::settings::fuzzing::VARIABLES,
    crate::settings::fuzzing::KEY_FILE,
    crate::job::fuzzing::PMI,
    crate::job::fuzzing::LAUNCHER,
    crate::device::SHARED_MEMORY,
    live::HANDSHAKE,
    live::FRAMES,
];

/// The first `N` bytes, with zeros for those that are missing.
pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0))
}

pub(crate) fn texts(samples: &[&str]) -> Vec<Vec<u8>> {
    samples.iter().map(|&sample| sample.into()).collect()
}

/// Reads each line as `NAME=value`.
pub(crate) fn environment(bytes: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(bytes);
    let pairs = text.split('\n').filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

/// Returns false, so that it can stand for a harness's verdict.
pub(crate) fn check_refusal(error: impl std::error::Error) -> bool {
    let text = error.to_string();
    assert!(!text.contains(char::is_control), "an error is not one clean line: {text:?}");
    false
}
