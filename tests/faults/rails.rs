//! Two rails, of which one fails under load. Side 1 has the fault.

use std::thread;
use std::time::Instant;

use verbline::{Endpoint, Peer};

use crate::Side;
use crate::network::{DEVICE, SECOND_DEVICE, until};
use crate::traffic::{Traffic, outages};

/// Runs traffic on both rails for as long as side 1 is in `faults`, which gets a look at the rails.
fn meanwhile(side: &Side, faults: impl FnOnce(&Watcher<'_>) + Send) {
    // Most operations of a round are then striped.
    let (endpoint, peer) = side.open_with(Side::builder().stripe_size(16 << 10), 0);
    side.board.meet("open");
    let mut traffic = Traffic::start(&endpoint, peer, 0).unwrap();
    let watcher = Watcher { endpoint: &endpoint, peer };
    thread::scope(|scope| {
        let faults = scope.spawn(|| {
            watcher.await_bytes(SECOND_DEVICE);
            (side.number == 1).then(|| faults(&watcher));
        });
        traffic.run_until(|_| faults.is_finished());
    });
    side.figure(format_args!("{} bytes checked, {}", traffic.bytes, outages(&endpoint)));
    drop(traffic);
    endpoint.close().unwrap();
}

struct Watcher<'a> {
    endpoint: &'a Endpoint,
    peer: Peer,
}

impl Watcher<'_> {
    /// What the rail has moved, if it is up.
    fn moved(&self, device: &str) -> Option<u64> {
        assert_eq!(self.endpoint.failed_peers(), []);
        let rails = self.endpoint.rails(self.peer);
        rails.iter().find(|rail| rail.device == device && rail.is_up).map(|rail| rail.bytes)
    }

    fn await_bytes(&self, device: &str) {
        until("the rail is up", || self.moved(device).is_some());
        let before = self.moved(device);
        until("the rail carries bytes", || self.moved(device) > before);
    }

    /// Returns once the connection goes on with the `other` rail alone.
    fn await_leaving(&self, device: &str, other: &str) {
        until("the rail is left", || self.moved(device).is_none() && self.moved(other).is_some());
    }
}

/// The second rail is a side link's, and the first that of the frames.
pub fn each_rail_is_left_when_it_fails_and_used_when_it_returns(side: &Side) {
    meanwhile(side, |watcher| {
        for (device, other) in [(SECOND_DEVICE, DEVICE), (DEVICE, SECOND_DEVICE)] {
            side.network.silence(device, true);
            let start = Instant::now();
            watcher.await_leaving(device, other);
            let left = start.elapsed();
            watcher.await_bytes(other);
            side.network.silence(device, false);
            let start = Instant::now();
            watcher.await_bytes(device);
            side.figure(format_args!(
                "{device}: left in {left:.1?}, used in {:.1?}",
                start.elapsed()
            ));
        }
    });
}

pub fn a_removed_adapter_is_a_rail_that_does_not_return(side: &Side) {
    meanwhile(side, |watcher| {
        side.network.remove_device();
        let start = Instant::now();
        watcher.await_leaving(DEVICE, SECOND_DEVICE);
        side.figure(format_args!("left in {:.1?}", start.elapsed()));
        watcher.await_bytes(SECOND_DEVICE);
    });
}
