//! The checks of RDMA devices: their files, ports, addresses and MTUs.

use std::fs::{self, File};
use std::io::ErrorKind;

use crate::adapters::{Adapter, Port};
use crate::check::Check;
use crate::flags::Fabric;
use crate::output::list;
use crate::sysfs::{entries, read};

pub fn check(adapters: &[Adapter], fabric: &Fabric) -> Vec<Check> {
    let names = list(adapters.iter().map(|adapter| &adapter.name));
    let wanted = fabric.device_name();
    let is_wanted = |adapter: &&Adapter| wanted.as_ref().is_none_or(|name| *name == adapter.name);
    let chosen: Vec<&Adapter> = adapters.iter().filter(is_wanted).collect();
    if adapters.is_empty() {
        return vec![no_device()];
    } else if chosen.is_empty() {
        let detail = format!("no RDMA device is named `{}`", wanted.unwrap_or_default());
        return vec![Check::failed("devices", detail, format!("give -d one of {names}"))];
    }
    let (chosen, unsupported): (Vec<_>, Vec<_>) =
        chosen.into_iter().partition(|it| it.has_connections);
    if chosen.is_empty() {
        let detail =
            format!("{} is not supported, as it has no connected queue pairs", unsupported[0].name);
        let cure = "use InfiniBand, RoCE or iWARP, or on EFA libfabric's `efa` provider";
        return vec![Check::failed("devices", detail, cure)];
    }
    let mut checks = vec![Check::ok("devices", names), permissions(&chosen)];
    let ports =
        chosen.iter().flat_map(|adapter| adapter.ports.iter().map(move |port| (adapter, port)));
    let ports: Vec<_> = ports
        .filter(|(_, port)| fabric.ib_port.is_none_or(|number| number == port.number))
        .map(|(adapter, port)| check_port(&format!("{} port {}", adapter.name, port.number), port))
        .collect();
    // A spare port with no cable is no fault, as long as another works.
    let one_works = ports.iter().any(|checks| !checks.iter().any(Check::has_failed));
    let judge = |check: Check| if one_works { check.at_most_a_warning() } else { check };
    checks.extend(ports.into_iter().flatten().map(judge));
    checks
}

fn no_device() -> Check {
    // The interface of the default route is the likeliest to be wanted.
    let routes = read("/proc/net/route").unwrap_or_default();
    let default = routes.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        fields.next().filter(|_| fields.next() == Some("00000000")).map(String::from)
    });
    let is_up = |(name, path): (String, std::path::PathBuf)| {
        (name != "lo" && read(path.join("operstate"))? != "down").then_some(name)
    };
    let interface = default.or_else(|| entries("/sys/class/net").into_iter().find_map(is_up));
    Check::failed(
        "devices",
        "no RDMA device found, so only shared memory works",
        format!(
            "load your adapter's driver, such as `sudo modprobe mlx5_ib`, or set up SoftRoCE with `sudo modprobe rdma_rxe && sudo rdma link add rxe0 type rxe netdev {}`",
            interface.as_deref().unwrap_or("IFACE")
        ),
    )
}

fn permissions(adapters: &[&Adapter]) -> Check {
    const NAME: &str = "permissions";
    let nodes = entries::<String>("/sys/class/infiniband_verbs");
    let mut files = Vec::new();
    for Adapter { name, .. } in adapters {
        match nodes.iter().find(|(_, path)| read(path.join("ibdev")).as_ref() == Some(name)) {
            Some((node, _)) => files.push(format!("/dev/infiniband/{node}")),
            None => {
                let detail = format!("{name} has no device file for programs");
                return Check::failed(NAME, detail, "`sudo modprobe ib_uverbs`");
            }
        }
    }
    files.push("/dev/infiniband/rdma_cm".into());
    let error = |file: &String| File::options().read(true).write(true).open(file).err();
    let failing = |kind: Option<ErrorKind>| -> Vec<_> {
        let fails = |file: &&String| {
            error(file).is_some_and(|error| kind.is_none_or(|kind| kind == error.kind()))
        };
        files.iter().filter(fails).cloned().collect()
    };
    let (missing, closed) = (failing(Some(ErrorKind::NotFound)), failing(None));
    if !missing.is_empty() {
        let cure = "`sudo modprobe -a ib_uverbs rdma_ucm`, or start the container with `--device /dev/infiniband`";
        return Check::failed(NAME, format!("there is no {}", list(missing)), cure);
    }
    if !closed.is_empty() {
        let cure = format!(
            "`sudo chmod a+rw {}`, and install rdma-core, whose udev rules keep that",
            closed.join(" ")
        );
        return Check::failed(NAME, format!("this user cannot open {}", list(closed)), cure);
    }
    if fs::read_dir("/etc/libibverbs.d").is_err() && std::env::var_os("RDMAV_DRIVERS").is_none() {
        let cure = "`sudo apt-get install ibverbs-providers`, or `sudo dnf install libibverbs`";
        return Check::warning(NAME, "/etc/libibverbs.d lists no driver for programs", cure);
    }
    Check::ok(NAME, format!("{} can be opened", list(files)))
}

fn check_port(place: &str, port: &Port) -> Vec<Check> {
    let interface = port.interfaces.first().map_or("IFACE", String::as_str);
    if !port.is_active() {
        let cure = match (port.is_infiniband(), port.state.as_str()) {
            (true, "INIT") => {
                "start a subnet manager on one host with `sudo systemctl start opensm`".into()
            }
            (true, _) => "check its cable and its switch port, and watch `ibstat`".into(),
            (false, _) => {
                format!("`sudo ip link set {interface} up`, and if it stays down check its cable")
            }
        };
        return vec![Check::failed("port", format!("{place} is {}", port.state), cure)];
    }
    let rate = port.rate.as_ref().map_or(String::new(), |rate| format!(", {rate}"));
    let state = Check::ok("port", format!("{place} is ACTIVE, {}{rate}", port.link_layer));
    vec![state, gids(place, port, interface), mtu(place, port, interface)]
}

fn gids(place: &str, port: &Port, interface: &str) -> Check {
    const NAME: &str = "gids";
    let addresses = port.addresses();
    if addresses.is_empty() {
        let first = if port.interfaces.is_empty() && port.is_infiniband() {
            "sudo modprobe ib_ipoib && "
        } else {
            ""
        };
        let cure = format!("`{first}sudo ip address add ADDRESS/PREFIX dev {interface}`");
        return Check::failed(NAME, format!("{place} has no IP address to connect by"), cure);
    }
    match port.list_routable_gids() {
        gids if !gids.is_empty() && !port.is_infiniband() => {
            Check::ok(NAME, format!("{place} has {gids}"))
        }
        // InfiniBand's and iWARP's GIDs are not IP addresses.
        _ => Check::ok(NAME, format!("{place} is reached at {}", list(addresses))),
    }
}

fn mtu(place: &str, port: &Port, interface: &str) -> Check {
    const NAME: &str = "mtu";
    let Some(frame) = port.mtu().filter(|_| port.is_roce()) else {
        return Check::skipped(
            NAME,
            format!("{place} is not RoCE, and its fabric agrees on one by itself"),
        );
    };
    let cure =
        format!("`sudo ip link set {interface} mtu 4200`, and as much on every host and switch");
    match crate::adapters::roce_packet(frame) {
        Some(4096) => Check::ok(
            NAME,
            format!("{place} sends packets of 4096 B, as {interface} has MTU {frame}"),
        ),
        Some(packet) => {
            let detail = format!(
                "{place} sends packets of {packet} B and not 4096, as {interface} has MTU {frame}"
            );
            Check::warning(NAME, detail, cure)
        }
        None => Check::failed(
            NAME,
            format!("{interface} has MTU {frame}, too small for any packet"),
            cure,
        ),
    }
}
