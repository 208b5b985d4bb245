//! Message sizes as people type them.

pub const MAX_SIZE: usize = 1 << 30;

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
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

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

    #[test]
    fn a_size_is_its_exact_product_or_is_refused() {
        let count = (any::<u64>(), 0..64_u32).prop_map(|(count, shift)| count >> shift);
        let unit = "(?i-u:b|[kmg](b|ib)?)?";
        proptest!(seeded::config(), |(count in count, gap in " ?", unit in unit)| {
            let letter = unit.to_ascii_lowercase().chars().next().unwrap_or('b');
            let exact = u128::from(count) << (10 * "bkmg".find(letter).unwrap());
            let (text, exact) = (format!("{count}{gap}{unit}"), usize::try_from(exact).ok());
            prop_assert_eq!(parse(&text).ok(), exact.filter(|&size| size <= MAX_SIZE));
            prop_assert_eq!(parse_memory(&text).ok(), exact.filter(|&size| size > 0));
        });
    }

    #[test]
    fn a_size_with_a_stray_character_is_refused() {
        proptest!(seeded::config(), |(text in "[0-9]{0,3}[-+.,_xeté٣\0][0-9]{0,3}(k|MiB)?")| {
            prop_assert!(parse(&text).is_err() && parse_memory(&text).is_err());
        });
    }
}
