//! Message sizes as people type them.

use std::collections::BTreeSet;
use std::iter;
use std::str::FromStr;

pub const MAX_SIZE: usize = 1 << 30;
pub const MAX_SIZES: usize = 64;

/// The sizes of one run, smallest first.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes(pub Vec<usize>);

/// Reads a list of sizes and ranges. `4k-1M`, `4k:1M` and `4k..1M` double from the first size, and
/// end with the last.
impl FromStr for Sizes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut sizes = BTreeSet::new();
        for item in text.split(',') {
            if text.contains(',') && matches!(item.as_bytes(), [b'0', b'0'..=b'9', ..]) {
                return Err("a comma separates sizes: write 1024, and not 1,024".into());
            }
            let range = item.split_once("..").or(item.split_once(['-', ':']));
            let (first, last) = range.unwrap_or((item, item));
            let (first, last) = (parse(first)?, parse(last)?);
            if first > last {
                return Err("a range starts with its smaller size, as in 4k-1M".into());
            }
            let doubled = iter::successors(Some(first), |size| Some((2 * size).max(1)));
            sizes.extend(doubled.take_while(|&size| size < last).chain([last]));
        }
        match sizes.len() {
            ..=MAX_SIZES => Ok(Self(sizes.into_iter().collect())),
            count => Err(format!("that is {count} sizes: use {MAX_SIZES} at most")),
        }
    }
}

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
    fn a_range_doubles_and_a_list_is_sorted() {
        let sizes = |text: &str| text.parse().map(|Sizes(sizes)| sizes);
        for text in ["1k-4k", "1k:4KiB", "1024..4k", "4k, 1k-2k,2k"] {
            assert_eq!(sizes(text), Ok(vec![1024, 2048, 4096]), "{text}");
        }
        assert_eq!(sizes("0-2,3-20"), Ok(vec![0, 1, 2, 3, 6, 12, 20]));
        for text in ["", "8,", "4k-1k", "1-2-4", "1,024", "1-2G", "1-1G,3-1G,5-1G"] {
            assert!(sizes(text).is_err(), "{text}");
        }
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
