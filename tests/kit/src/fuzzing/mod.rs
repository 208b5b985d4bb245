//! A harness for each parser. The tests here feed them damaged samples, and `fuzz/` hands them to
//! libFuzzer.

mod launcher;
mod live;
mod script;
mod settings;
mod shm;
#[cfg(test)]
mod tests;
mod values;
mod wire;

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
    wire::PRIVATE_DATA,
    wire::FRAME,
    settings::VARIABLES,
    settings::KEY_FILE,
    launcher::PMI,
    launcher::LAUNCHER,
    shm::SHARED_MEMORY,
    live::HANDSHAKE,
    live::FRAMES,
];

/// The first `N` bytes, with zeros for those that are missing.
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0))
}

fn texts(samples: &[&str]) -> Vec<Vec<u8>> {
    samples.iter().map(|&sample| sample.into()).collect()
}

/// Reads each line as `NAME=value`.
fn environment(bytes: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(bytes);
    let pairs = text.split('\n').filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

/// Returns false, so that it can stand for a harness's verdict.
fn check_refusal(error: impl std::error::Error) -> bool {
    let text = error.to_string();
    assert!(!text.contains(char::is_control), "an error is not one clean line: {text:?}");
    false
}
