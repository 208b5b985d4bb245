//! The families of adapter that the simulator imitates, and how they differ.

use verbline::Exposure;
use verbline::testing::internals::device::adapter::WindowKind::{self, Type1, Type2};

/// A family of adapters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// SoftRoCE on Linux 6.1, whose largest transfer is 8 MiB.
    Rxe,
    /// ConnectX: deep queues and both kinds of window.
    Mlx5,
    /// Has type 1 windows only.
    Type1Only,
    /// Has type 2 windows only.
    Type2Only,
    /// Has no windows and no atomics.
    NoWindows,
    /// Claims and allocates windows, but a type 2 bind fails, and a type 1 window opens nothing.
    UnbindableWindows,
    /// No inline sends, atomics or windows. A read's target needs remote write access, a write completes
    /// before it is placed, a send before earlier reads, the connector must send first, and events report no read depth.
    Iwarp,
    /// Short transfers, few reads, few windows and small queues.
    Tiny,
}

/// What a family can do.
#[derive(Clone, Copy, Debug)]
pub(super) struct Abilities {
    pub max_queue_depth: u32,
    pub max_cq_entries: u32,
    pub max_transfer: usize,
    pub max_reads: u8,
    pub max_inline: u32,
    pub windows: &'static [WindowKind],
    pub max_windows: usize,
    pub windows_work: bool,
    pub atomics: bool,
    pub iwarp: bool,
    pub is_software: bool,
}

impl Profile {
    /// Every family.
    pub const ALL: [Self; 8] = [
        Self::Rxe,
        Self::Mlx5,
        Self::Type1Only,
        Self::Type2Only,
        Self::NoWindows,
        Self::UnbindableWindows,
        Self::Iwarp,
        Self::Tiny,
    ];

    /// Its name in the names of tests.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rxe => "rxe",
            Self::Mlx5 => "mlx5",
            Self::Type1Only => "type1_only",
            Self::Type2Only => "type2_only",
            Self::NoWindows => "no_windows",
            Self::UnbindableWindows => "unbindable_windows",
            Self::Iwarp => "iwarp",
            Self::Tiny => "tiny",
        }
    }

    /// The ways of exposing memory that work, best first.
    pub fn exposures(self) -> Vec<Exposure> {
        let abilities = self.abilities();
        [(Type2, Exposure::Type2), (Type1, Exposure::Type1)]
            .into_iter()
            .filter(|(kind, _)| abilities.windows_work && abilities.windows.contains(kind))
            .map(|(_, exposure)| exposure)
            .chain([Exposure::Region])
            .collect()
    }

    /// The longest single read.
    pub fn max_transfer(self) -> usize {
        self.abilities().max_transfer
    }

    /// Whether the adapter does 64-bit atomics.
    pub fn has_atomics(self) -> bool {
        self.abilities().atomics
    }

    pub(super) fn abilities(self) -> Abilities {
        let usual = Abilities {
            max_queue_depth: 32768,
            max_cq_entries: (1 << 22) - 1,
            max_transfer: 1 << 30,
            max_reads: 16,
            max_inline: 828,
            windows: &[Type1, Type2],
            max_windows: 1 << 24,
            windows_work: true,
            atomics: true,
            iwarp: false,
            is_software: false,
        };
        match self {
            Self::Rxe => Abilities {
                max_cq_entries: 32767,
                max_transfer: 8 << 20,
                max_reads: 128,
                max_inline: 256,
                is_software: true,
                ..usual
            },
            Self::Mlx5 => usual,
            Self::Type1Only => Abilities { windows: &[Type1], max_inline: 64, ..usual },
            Self::Type2Only => Abilities { windows: &[Type2], max_inline: 96, ..usual },
            Self::NoWindows => Abilities { windows: &[], max_windows: 0, atomics: false, ..usual },
            Self::UnbindableWindows => Abilities { windows_work: false, ..usual },
            Self::Iwarp => Abilities {
                max_cq_entries: 65535,
                max_reads: 8,
                max_inline: 0,
                windows: &[],
                atomics: false,
                iwarp: true,
                ..usual
            },
            Self::Tiny => Abilities {
                max_queue_depth: 32,
                max_cq_entries: 255,
                max_transfer: 24 << 10,
                max_reads: 2,
                max_inline: 32,
                max_windows: 8,
                ..usual
            },
        }
    }
}
