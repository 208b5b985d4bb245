//! What a stream costs on each simulated adapter, and how much of a modelled link it fills.
//!
//! `cargo bench --bench adapters`. Every figure is a count or a virtual time, so it is the same on
//! any machine. `docs/performance.md` has the model's assumptions.

#[path = "../tests/adapters/stream.rs"]
mod stream;

use verbline::{Endpoint, testing};
use verbline_kit::{Profile, Simulation};

use self::stream::{LINKS, Pair, REGISTRATION, SIZES};

fn main() {
    println!("Percent of a modelled link that one connection fills, from registered memory.");
    println!("Gb/s  µs{}", SIZES.map(|size| format!("{size:8}")).concat());
    for link in LINKS {
        let sim = Simulation::new(1);
        let pair = Pair::new(&sim, Profile::Mlx5, link, Endpoint::builder());
        let fills = SIZES.map(|size| format!("{:8.1}", 100.0 * pair.stream(size, true).fill));
        println!("{:4}{:4}{}", link.0, link.1, fills.concat());
    }

    println!(
        "\nFor each message, at sender and receiver, where a registration takes {REGISTRATION:?}."
    );
    println!("profile             memory         size   system calls  work requests");
    testing::insist_on_caching(true);
    for profile in Profile::ALL {
        for (memory, is_registered) in [("registered", true), ("cached", false)] {
            for size in [4 << 10, 64 << 10, 1 << 20] {
                let sim = Simulation::new(1);
                let pair =
                    Pair::new(&sim, profile, LINKS[1], Endpoint::builder().cache_entries(1024));
                let figures = pair.stream(size, is_registered);
                let columns = [figures.system_calls, figures.work_requests]
                    .map(|[a, b]| format!("{a:8.2}{b:7.2}"));
                println!("{:20}{memory:11}{size:8}{}", profile.name(), columns.concat());
            }
        }
    }
}
