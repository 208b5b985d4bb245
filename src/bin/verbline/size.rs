//! Message sizes as people type them.

use crate::plan::MAX_SIZE;

/// Reads `65536`, `64k`, `64K` or `64KiB`. As in perftest, every unit is a power of two.
pub fn parse(text: &str) -> Result<usize, String> {
    bytes(text).filter(|&size| size <= MAX_SIZE).ok_or_else(|| {
        format!("use a whole size up to {}, such as 65536, 64k or 1MiB", show(MAX_SIZE))
    })
}

/// Reads an amount of memory, which may be larger than any message.
pub fn parse_memory(text: &str) -> Result<usize, &'static str> {
    bytes(text).filter(|&size| size > 0).ok_or("use a whole size, such as 512M or 16GiB")
}

fn bytes(text: &str) -> Option<usize> {
    let text = text.trim();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale: Option<usize> = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    digits.parse::<usize>().ok()?.checked_mul(scale?)
}

/// Writes a size in the largest unit that divides it.
pub fn show(size: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|&(shift, _)| size != 0 && size.trailing_zeros() >= shift) {
        Some((shift, unit)) => format!("{} {unit}", size >> shift),
        None => format!("{size} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_binary() {
        for text in ["65536", "65536B", "64k", "64K", "64KB", "64KiB", "64 kib"] {
            assert_eq!(parse(text), Ok(65536), "{text}");
        }
        assert_eq!(parse("3M"), Ok(3 << 20));
        assert_eq!(parse("1GiB"), Ok(1 << 30));
    }

    #[test]
    fn what_is_shown_reads_back() {
        for size in [0, 1, 1023, 1024, 1025, 1536 << 10, MAX_SIZE] {
            assert_eq!(parse(&show(size)), Ok(size));
        }
    }
}
