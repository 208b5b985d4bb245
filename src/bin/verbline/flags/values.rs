//! Values that several subcommands take: times, percentages, and a host with its port.

use std::time::Duration;

use crate::plan::MAX_DURATION;

pub fn seconds(text: &str) -> Result<Duration, String> {
    let time = text
        .strip_suffix('s')
        .unwrap_or(text)
        .parse()
        .ok()
        .and_then(|time| Duration::try_from_secs_f64(time).ok());
    time.filter(|time| (Duration::from_millis(1)..=MAX_DURATION).contains(time))
        .ok_or_else(|| format!("use a number of seconds from 0.001 to {}", MAX_DURATION.as_secs()))
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("use a number from 0 to 100")
}

/// The host and the port of `HOST[:PORT]` and `--port` together.
pub fn host_and_port(
    host: Option<String>,
    port: Option<u16>,
) -> Result<(Option<String>, Option<u16>), &'static str> {
    let (host, port) = match host.as_deref().and_then(split_port) {
        Some((_, own)) if port.is_some_and(|port| port != own) => {
            return Err("HOST names one port and --port another: give only one");
        }
        Some((name, own)) => (Some(name.into()), Some(own)),
        None => (host, port),
    };
    if host.is_some() && port == Some(0) {
        return Err("a client cannot connect to port 0: give the server's port");
    }
    Ok((host, port))
}

/// Splits `node1:18515` or `[2001:db8::1]:18515`, and leaves a bare IPv6 address alone.
fn split_port(host: &str) -> Option<(&str, u16)> {
    let (name, port) = host.rsplit_once(':')?;
    (name.ends_with(']') || !name.contains(':')).then_some((name, port.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_split_from_any_host_but_a_bare_ipv6_address() {
        assert_eq!(split_port("node1:7"), Some(("node1", 7)));
        assert_eq!(split_port("[2001:db8::1]:7"), Some(("[2001:db8::1]", 7)));
        for host in ["node1", "2001:db8::1", "::1", "[2001:db8::1]"] {
            assert_eq!(split_port(host), None, "{host}");
        }
    }
}
