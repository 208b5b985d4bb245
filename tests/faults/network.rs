//! A guest's network, rebuilt so that faults happen beyond its adapter, as they do in a fabric.
//!
//! ```text
//! rxe0 on port0 --cable-- down0 [router] eth0 ==== eth0 [router] down0 --cable-- port0, rxe0
//! ```
//!
//! SoftRoCE fails a queue pair when its own interface refuses a packet, which no adapter does. So
//! packets are lost and delayed in a router, which is a network namespace of the same guest.
//! The tests of rails also have rxe1, straight on the second wire.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::Once;
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::guest::{self, run};
use crate::{PATIENCE, kernel};

pub const DEVICE: &str = "rxe0";
pub const SECOND_DEVICE: &str = "rxe1";
/// Room for RoCE's largest packet, 4096 bytes and its headers.
const MTU: u32 = 4200;
const IN_ROUTER: &str = "nsenter --net=/run/netns/router";

pub fn address(side: u32) -> IpAddr {
    Ipv4Addr::new(198, 51, 100, 4 * side as u8 + 1).into()
}

fn gateway(side: u32) -> IpAddr {
    Ipv4Addr::new(198, 51, 100, 4 * side as u8 + 2).into()
}

fn in_router(line: &str) {
    run(&format!("{IN_ROUTER} {line}"));
}

/// Waits for something that has no event of its own.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

pub struct Network {
    side: u32,
}

impl Network {
    pub fn of(side: u32) -> Self {
        Self { side }
    }

    /// Builds the network, or mends what the last test did to it, and makes the devices anew.
    pub fn renew(&self, has_two_rails: bool) {
        static BUILT: Once = Once::new();
        if fs::remove_file(Self::removal_marker()).is_err() {
            run(&format!("rdma link delete {DEVICE}"));
        }
        if kernel::has_device(SECOND_DEVICE) {
            run(&format!("rdma link delete {SECOND_DEVICE}"));
        }
        until("the device has gone", || !kernel::has_device(DEVICE));
        BUILT.call_once(|| self.build());
        self.shape("");
        self.set_mtu(MTU);
        run("ip link set port0 up");
        self.set_address(true);
        run(&format!("rdma link add {DEVICE} type rxe netdev port0"));
        self.set_cable(true);
        if has_two_rails {
            self.silence(SECOND_DEVICE, false);
            run(&format!("rdma link add {SECOND_DEVICE} type rxe netdev eth1"));
        }
    }

    fn build(&self) {
        let (side, other) = (self.side, 3 - self.side);
        run("ip netns add router");
        run("ip link set eth0 netns router");
        run(&format!("ip link add port0 up mtu {MTU} type veth peer down0 mtu {MTU} netns router"));
        // A queue hides from the sender that the cable's other end is down.
        run("tc qdisc add dev port0 root netem limit 100000");
        fs::write("/proc/sys/net/ipv4/neigh/port0/retrans_time_ms", "100").unwrap();
        for line in [
            "ip link set eth0 up".into(),
            format!("ip address add 192.0.2.{side}/24 dev eth0"),
            format!("ip address add {}/30 dev down0", gateway(side)),
            format!("ip route add {} via 192.0.2.{other}", address(other)),
            format!("ip neighbour add 192.0.2.{other} lladdr 52:54:00:00:00:0{other} dev eth0"),
            "tc qdisc add dev eth0 root netem".into(),
        ] {
            in_router(&line);
        }
        let forward = ["sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward"];
        assert!(guest::command(IN_ROUTER).args(forward).status().unwrap().success());
    }

    /// Treats the packets that leave this side as `netem` is told here, and no longer as before.
    pub fn shape(&self, netem: &str) {
        // These two stay as they were unless they are named.
        let plain = "limit 100000 delay 1us reorder 0% duplicate 0%";
        in_router(format!("tc qdisc change dev eth0 root netem {plain} {netem}").trim_end());
    }

    /// Drops all that this side sends through a device, or stops doing so.
    pub fn silence(&self, device: &str, is_silent: bool) {
        let loss = if is_silent { "loss 100%" } else { "loss 0%" };
        match device {
            DEVICE => self.shape(loss),
            _ => run(&format!("tc qdisc replace dev eth1 root netem limit 100000 {loss}")),
        }
    }

    /// The packets that this side's router has dropped.
    pub fn dropped(&self) -> u64 {
        let mut show = guest::command(&format!("{IN_ROUTER} tc -s -j qdisc show dev eth0"));
        let rows: serde_json::Value =
            serde_json::from_slice(&show.output().unwrap().stdout).unwrap();
        rows[0]["drops"].as_u64().unwrap()
    }

    /// One of SoftRoCE's counters.
    pub fn count(&self, name: &str) -> u64 {
        let file = format!("/sys/class/infiniband/{DEVICE}/ports/1/hw_counters/{name}");
        fs::read_to_string(file).unwrap().trim().parse().unwrap()
    }

    pub fn set_mtu(&self, mtu: u32) {
        run(&format!("ip link set port0 mtu {mtu}"));
    }

    /// Plugs the cable in or pulls it, and waits until the adapter's port says so.
    pub fn set_cable(&self, plugged: bool) {
        if plugged {
            in_router("ip link set down0 arp on up");
        } else {
            // The interface refuses packets while its carrier goes, so they must not get that far.
            // They wait for an answer to ARP, as they would afterwards anyway.
            in_router("ip link set down0 arp off");
            run("ip neighbour flush dev port0");
            in_router("ip link set down0 down");
        }
        let state = format!("/sys/class/infiniband/{DEVICE}/ports/1/state");
        until("the port follows", || {
            fs::read_to_string(&state).unwrap().contains("ACTIVE") == plugged
        });
    }

    pub fn set_address(&self, present: bool) {
        let verb = if present { "replace" } else { "delete" };
        run(&format!("ip address {verb} {}/30 dev port0", address(self.side)));
        if present {
            let (to, via) = (address(3 - self.side), gateway(self.side));
            run(&format!("ip route replace {to} via {via}"));
        }
    }

    /// Starts to remove the device. That ends only when every process has closed it.
    pub fn remove_device(&self) {
        fs::write(Self::removal_marker(), "").unwrap();
        guest::start(&format!("rdma link delete {DEVICE}"));
    }

    pub fn is_removed(&self) -> bool {
        Self::removal_marker().exists()
    }

    fn removal_marker() -> &'static Path {
        Path::new("/run/removed")
    }
}
