//! Defaults that follow the adapter: its rate, and what a registration costs on it.

use std::time::Duration;

use memmap2::MmapMut;

use super::ration::RESERVE;
use crate::device::PACKET;
use crate::device::adapter::{Access, Driver, Limits, NicId};
use crate::memory::Span;
use crate::settings::{Exposure, Settings};

/// The default of `send_queue_depth`, which fills 10 Gb/s.
const USUAL_DEPTH: usize = 31;
/// ConnectX takes 448 bytes for a slot with the default inline size, so this many fill 32 KiB. One
/// more would double that, and a quiet connection would pin more than 64 KiB.
const DEEPEST: usize = 73;
/// From this many Mb/s on, a packet leaves in less time than a core needs to post one, so a frame
/// takes two. A quiet connection's buffers then leave its queues half the room.
const TWO_PACKETS: u32 = 200_000;
/// Under a lower locked-memory limit, deep queues would take what transfers need.
const LEAST_LOCKED: usize = 8 << 20;

/// What a copy through frames costs beyond a read in place, as bytes in a nanosecond.
const COPY_RATE: u128 = 4;
/// Above this, pinning each page is most of a registration, and copies crowd the caches.
const MOST_EAGER: usize = 256 << 10;

/// A round trip is taken to be 5 µs, or 50 µs on links of up to 40 Gb/s.
fn bytes_in_flight(megabits: u32) -> usize {
    (megabits as usize * 5).max(megabits.min(40_000) as usize * 50) / 8
}

/// Raises the frame size and the queues that nobody has chosen, until one connection can fill the
/// fastest port.
pub(super) fn follow_rate(adapter: &Driver, settings: &mut Settings) {
    let limit = adapter.locked_memory_limit().unwrap_or(usize::MAX);
    let ports =
        adapter.addresses().into_iter().filter(|it| it.is_active && !adapter.is_software(it.nic));
    let Some(rate) = ports.map(|it| it.rate).max().filter(|_| limit >= LEAST_LOCKED) else {
        return;
    };
    if rate >= TWO_PACKETS && !settings.is_chosen("frame_size") {
        settings.frame_size = 2 * PACKET;
    }
    let frames = bytes_in_flight(rate).div_ceil(settings.frame_size);
    // Slots wait for their completions, and two are kept for control.
    let depth = (frames + frames / 8 + 4).min(DEEPEST * PACKET / settings.frame_size);
    if depth <= USUAL_DEPTH {
        return;
    }
    // Credits go back half a limit at a time, and the other half must cover the round trip.
    let credits = (2 * depth).next_power_of_two() - 1;
    let deepen = |settings: &mut Settings, name, field: fn(&mut Settings) -> &mut usize, value| {
        if !settings.is_chosen(name) {
            *field(settings) = usize::max(*field(settings), value);
        }
    };
    deepen(settings, "send_queue_depth", |it| &mut it.send_queue_depth, depth);
    // A frame keeps its buffer until it is acknowledged, and some are kept for other links.
    deepen(settings, "send_buffers", |it| &mut it.send_buffers, credits + 1 + RESERVE);
    deepen(settings, "max_credits", |it| &mut it.max_credits, credits);
    let spare = (4 * credits).min(limit / 8 / settings.buffer_size());
    deepen(settings, "spare_credits", |it| &mut it.spare_credits, spare);
    deepen(settings, "max_reads", |it| &mut it.max_reads, 2 * depth);
}

/// The reads in flight on one link, if its adapter allows as many: one for two packets of its queue.
pub(super) fn reads_per_link(settings: &Settings) -> u8 {
    (settings.send_queue_depth * settings.frame_size / PACKET / 2).clamp(16, 64) as u8
}

/// The longest message that is cheaper to copy than to register, where no window works. It is 0 if
/// the setting should stand.
pub(super) fn eager_limit(
    adapter: &mut Driver,
    nic: NicId,
    limits: &Limits,
    settings: &Settings,
) -> usize {
    // A software adapter makes a system call for each frame too.
    if adapter.is_software(nic)
        || settings.exposure != Exposure::Auto
        || settings.is_chosen("eager_limit")
    {
        return 0;
    }
    let ends = 1 + u128::from(limits.read_needs_remote_write);
    let cost = registration_cost(adapter, nic).unwrap_or_default();
    let even = (ends * cost.as_nanos() * COPY_RATE).min(MOST_EAGER as u128);
    even.checked_ilog2().map_or(0, |bits| 1 << bits)
}

/// The least of a few tries to register and release a message that is just above the usual limit.
fn registration_cost(adapter: &mut Driver, nic: NicId) -> Option<Duration> {
    let memory = MmapMut::map_anon(64 << 10).ok()?;
    let mut time = || {
        let start = adapter.now();
        // SAFETY: no remote access is granted.
        let region = unsafe {
            adapter.register(nic, Span::new(memory.as_ptr(), memory.len()), Access::Local)
        };
        adapter.deregister(region.ok()?.id);
        Some(adapter.now().since(start))
    };
    Some(time()?.min(time()?).min(time()?))
}
