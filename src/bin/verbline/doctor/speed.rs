//! The checks of what leaves a host working, but slow: where its adapters sit, and their traffic class.

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::adapters::Adapter;
use crate::check::Check;
use crate::flags::Fabric;
use crate::output::list;
use crate::sysfs::read;

pub fn check(adapters: &[&Adapter], fabric: &Fabric) -> Vec<Check> {
    let is_active = |adapter: &&Adapter| adapter.ports.iter().any(|port| port.is_active());
    let active: Vec<&Adapter> = adapters.iter().copied().filter(is_active).collect();
    let classes = active.iter().flat_map(|adapter| traffic_classes(adapter, fabric));
    numa(&active)
        .into_iter()
        .chain(active.iter().copied().filter_map(pcie))
        .chain(classes)
        .collect()
}

fn attribute(adapter: &Adapter, file: &str) -> Option<String> {
    read(format!("/sys/class/infiniband/{}/{file}", adapter.name))
}

/// Reads a list such as `0-15,32-47`.
fn processors(text: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::count()))
    };
    text.split(',').filter_map(range).flatten().collect()
}

/// A software device has no node, and nor has an adapter in a host with only one.
fn numa(adapters: &[&Adapter]) -> Option<Check> {
    const NAME: &str = "numa";
    let place = |adapter: &&Adapter| {
        let node: usize = attribute(adapter, "device/numa_node")?.parse().ok()?;
        Some((adapter.name.clone(), node, processors(&attribute(adapter, "device/local_cpulist")?)))
    };
    let places: Vec<_> = adapters.iter().filter_map(place).collect();
    let &(_, node, _) = places.first()?;
    let allowed = sched_getaffinity(Pid::from_raw(0)).ok()?;
    let is_far = |cpu: &usize| {
        allowed.is_set(*cpu) == Ok(true) && !places.iter().any(|(.., near)| near.contains(cpu))
    };
    let nodes = list(places.iter().map(|(name, node, _)| format!("{name} is on NUMA node {node}")));
    Some(match (0..CpuSet::count()).filter(is_far).count() {
        0 => Check::ok(
            NAME,
            format!("{nodes}, so every processor of this process is near an adapter"),
        ),
        far => Check::warning(
            NAME,
            format!("{nodes}, and this process may run on {far} processor(s) of another node"),
            format!(
                "start it with `numactl --cpunodebind={node} --membind={node}`, or have the launcher bind its ranks there"
            ),
        ),
    })
}

fn pcie(adapter: &Adapter) -> Option<Check> {
    const NAME: &str = "pcie";
    // A virtual function has a width of 0 and an unknown speed.
    let number = |file: &str| {
        let text = attribute(adapter, &format!("device/{file}"))?;
        text.split(' ').next()?.parse::<f64>().ok().filter(|&number| number > 0.0)
    };
    let (width, speed) = (number("current_link_width")?, number("current_link_speed")?);
    let (widest, fastest) = (number("max_link_width")?, number("max_link_speed")?);
    let link = format!("{} has {width} lanes at {speed} GT/s", adapter.name);
    if width >= widest && speed >= fastest {
        return Some(Check::ok(NAME, format!("{link}, which is its most")));
    }
    let share = 100.0 * width * speed / (widest * fastest);
    Some(Check::warning(
        NAME,
        format!("{link}, {share:.0}% of the {widest} lanes at {fastest} GT/s that it can take"),
        format!(
            "move it to a slot of {widest} lanes at {fastest} GT/s, or reseat it and check the slot's settings in the firmware: `sudo lspci -vv` shows each end's LnkCap"
        ),
    ))
}

fn traffic_classes(adapter: &Adapter, fabric: &Fabric) -> Vec<Check> {
    const NAME: &str = "traffic class";
    let is_roce =
        |port: &&crate::adapters::Port| port.is_active() && !port.is_infiniband() && !port.is_iwarp;
    let check = |number: u8| {
        let class = |text: String| text.rsplit('=').next()?.parse::<u8>().ok();
        let default =
            format!("/sys/kernel/config/rdma_cm/{}/ports/{number}/default_roce_tos", adapter.name);
        let sources = [
            // NVIDIA's own driver can overrule every connection.
            (
                attribute(adapter, &format!("tc/{number}/traffic_class")).and_then(class),
                "its driver forces",
            ),
            (fabric.traffic_class(), "the settings choose"),
            (read(default).and_then(class), "default_roce_tos gives"),
        ];
        let place = format!("{} port {number}", adapter.name);
        match sources.into_iter().find_map(|(class, why)| Some((class.filter(|&it| it != 0)?, why)))
        {
            Some((class, why)) => Check::ok(
                NAME,
                format!("{place} sends in class {class} (DSCP {}), which {why}", class / 4),
            ),
            None if adapter.model.is_none() => Check::ok(NAME, format!("{place} sends in class 0")),
            None => Check::warning(
                NAME,
                format!(
                    "{place} sends in class 0, and many RoCE fabrics are lossless for another class only"
                ),
                "if yours is, set VERBLINE_TRAFFIC_CLASS to four times its DSCP on every host, such as `export VERBLINE_TRAFFIC_CLASS=104` for DSCP 26",
            ),
        }
    };
    adapter.ports.iter().filter(is_roce).map(|port| check(port.number)).collect()
}
