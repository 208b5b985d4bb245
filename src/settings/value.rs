//! The kinds of value that a setting can have: how each is written, read and bounded.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

/// What carries an endpoint's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Shared memory to peers on this host, and verbs to the others.
    Auto,
    /// Verbs to every peer.
    Verbs,
    /// Shared memory only.
    Shm,
}

impl Transport {
    pub(super) const ALL: &[Self] = &[Self::Auto, Self::Verbs, Self::Shm];
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Verbs => "verbs",
            Self::Shm => "shm",
        })
    }
}

/// Which path a message takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Eager up to [`eager_limit`](crate::Builder::eager_limit), zero-copy above.
    Auto,
    /// Copied through bounce buffers, whatever its size.
    Eager,
    /// Read by the receiver from the sender's memory, whatever its size.
    ZeroCopy,
}

impl Protocol {
    pub(super) const ALL: &[Self] = &[Self::Auto, Self::Eager, Self::ZeroCopy];
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Eager => "eager",
            Self::ZeroCopy => "zero-copy",
        })
    }
}

/// How a sender opens a large message to its receiver. Read-only memory always takes a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exposure {
    /// The first of the others that works on the device.
    Auto,
    /// A type 2 memory window, which only that receiver can read.
    Type2,
    /// A type 1 memory window, which any connected peer with the key can read.
    Type1,
    /// A region registered for the one transfer, which any connected peer with the key can read.
    Region,
}

impl Exposure {
    pub(super) const ALL: &[Self] = &[Self::Auto, Self::Type2, Self::Type1, Self::Region];
}

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Type2 => "type2",
            Self::Type1 => "type1",
            Self::Region => "region",
        })
    }
}

pub(super) trait Kind {
    type Value;

    fn parse(&self, text: &str) -> Option<Self::Value>;
    fn show(&self, value: &Self::Value) -> String;
    /// The values allowed, in words that follow "use".
    fn expected(&self) -> String;
    fn allows(&self, _value: &Self::Value) -> bool {
        true
    }
    /// How an error repeats a value that was refused.
    fn quote<'a>(&self, text: &'a str) -> &'a str {
        text
    }
}

/// Splits `64 KiB` into `64` and `kib`.
fn split_unit(text: &str) -> (&str, String) {
    let (number, unit) =
        text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    (number.trim(), unit.to_lowercase())
}

pub(super) struct Count(pub RangeInclusive<usize>);

impl Kind for Count {
    type Value = usize;

    fn parse(&self, text: &str) -> Option<usize> {
        text.parse().ok()
    }

    fn show(&self, value: &usize) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        format!("a whole number from {} to {}", self.0.start(), self.0.end())
    }

    fn allows(&self, value: &usize) -> bool {
        self.0.contains(value)
    }
}

pub(super) struct Bytes(pub RangeInclusive<usize>);

impl Kind for Bytes {
    type Value = usize;

    fn parse(&self, text: &str) -> Option<usize> {
        let (number, unit) = split_unit(text);
        let scale: usize = match unit.as_str() {
            "" | "b" => 1,
            "k" | "kb" | "kib" => 1 << 10,
            "m" | "mb" | "mib" => 1 << 20,
            "g" | "gb" | "gib" => 1 << 30,
            _ => return None,
        };
        number.parse::<usize>().ok()?.checked_mul(scale)
    }

    fn show(&self, &value: &usize) -> String {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|&(shift, _)| value != 0 && value.trailing_zeros() >= shift) {
            Some((shift, unit)) => format!("{}{unit}", value >> shift),
            None => value.to_string(),
        }
    }

    fn expected(&self) -> String {
        format!("a size from {} to {}", self.show(self.0.start()), self.show(self.0.end()))
    }

    fn allows(&self, value: &usize) -> bool {
        self.0.contains(value)
    }
}

/// A size that is a multiple of its least.
pub(super) struct Packets(pub Bytes);

impl Kind for Packets {
    type Value = usize;

    fn parse(&self, text: &str) -> Option<usize> {
        self.0.parse(text)
    }

    fn show(&self, value: &usize) -> String {
        self.0.show(value)
    }

    fn expected(&self) -> String {
        format!("{}, in steps of {}", self.0.expected(), self.show(self.0.0.start()))
    }

    fn allows(&self, value: &usize) -> bool {
        self.0.allows(value) && value.is_multiple_of(*self.0.0.start())
    }
}

pub(super) struct Seconds(pub RangeInclusive<Duration>);

impl Kind for Seconds {
    type Value = Duration;

    fn parse(&self, text: &str) -> Option<Duration> {
        let (number, unit) = split_unit(text);
        let per_second = match unit.as_str() {
            "" | "s" => 1.0,
            "ms" => 1e3,
            "us" | "µs" => 1e6,
            "ns" => 1e9,
            _ => return None,
        };
        Duration::try_from_secs_f64(number.parse::<f64>().ok()? / per_second).ok()
    }

    fn show(&self, value: &Duration) -> String {
        if value.is_zero() { "0s".into() } else { format!("{value:?}") }
    }

    fn expected(&self) -> String {
        format!("a time from {} to {}", self.show(self.0.start()), self.show(self.0.end()))
    }

    fn allows(&self, value: &Duration) -> bool {
        self.0.contains(value)
    }
}

pub(super) struct Switch;

impl Kind for Switch {
    type Value = bool;

    fn parse(&self, text: &str) -> Option<bool> {
        match text.to_lowercase().as_str() {
            "1" | "on" | "true" | "yes" => Some(true),
            "0" | "off" | "false" | "no" => Some(false),
            _ => None,
        }
    }

    fn show(&self, &value: &bool) -> String {
        u8::from(value).to_string()
    }

    fn expected(&self) -> String {
        "0 or 1".into()
    }
}

pub(super) struct Choice<T: 'static>(pub &'static [T]);

impl<T: Copy + fmt::Display> Kind for Choice<T> {
    type Value = T;

    fn parse(&self, text: &str) -> Option<T> {
        self.0.iter().copied().find(|choice| choice.to_string().eq_ignore_ascii_case(text))
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        format!("one of {}", self.0.iter().map(T::to_string).collect::<Vec<_>>().join(", "))
    }
}

/// [`Seconds`], or 0 for never.
pub(super) struct Timeout(pub RangeInclusive<Duration>);

impl Kind for Timeout {
    type Value = Duration;

    fn parse(&self, text: &str) -> Option<Duration> {
        Seconds(self.0.clone()).parse(text)
    }

    fn show(&self, value: &Duration) -> String {
        Seconds(self.0.clone()).show(value)
    }

    fn expected(&self) -> String {
        format!("{}, or 0", Seconds(self.0.clone()).expected())
    }

    fn allows(&self, value: &Duration) -> bool {
        value.is_zero() || self.0.contains(value)
    }
}

pub(super) struct Text;

impl Kind for Text {
    type Value = String;

    fn parse(&self, text: &str) -> Option<String> {
        Some(text.into())
    }

    fn show(&self, value: &String) -> String {
        value.clone()
    }

    fn expected(&self) -> String {
        "a name".into()
    }
}
