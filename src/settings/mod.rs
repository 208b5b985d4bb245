//! Every setting, declared once. The builder's methods, the `VERBLINE_*` variables and the table
//! in `docs/settings.md` all follow from the list below.

#[cfg(feature = "__testing")]
pub mod internals;
#[cfg_attr(feature = "__testing", allow(missing_docs))]
mod key;
mod value;

use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use self::key::{Key, Secret};
use self::value::{Bytes, Choice, Count, Kind, Packets, Seconds, Switch, Text, Timeout};
pub use self::value::{Exposure, Protocol, Transport};
use crate::error::{Error, Result};
use crate::peer::Name;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const PEER_TIMEOUT: Duration = Duration::from_secs(10);
/// A launcher ends the job when a rank dies, so silence is more likely a switch that restarts.
const SUPERVISED_PEER_TIMEOUT: Duration = Duration::from_secs(300);

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:ident($argument:ty): $type:ty = $default:expr, $kind:expr;)*) => {
        /// The values in force.
        #[derive(Clone, Debug)]
        #[allow(missing_docs)]
        pub struct Settings {
            $(pub $name: $type,)*
            pub supervised: bool,
            /// Whether the program or the environment chose these. A default gives way to a peer
            /// that may be alive, where a choice does not.
            pub has_connect_deadline: bool,
            pub has_close_deadline: bool,
            pub has_credit_limit: bool,
            chosen: Vec<&'static str>,
        }

        /// The values that the program chose.
        #[derive(Clone, Debug, Default)]
        struct Chosen {
            $($name: Option<$type>,)*
            supervised: bool,
        }

        impl Builder {
            $(
                $(#[doc = $help])+
                pub fn $name(mut self, value: $argument) -> Self {
                    self.chosen.$name = Some(value.into());
                    self
                }
            )*

            /// Chooses a setting by its method's name, with the value written as in its variable.
            pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
                match name {
                    $(stringify!($name) => self.chosen.$name = Some(parse(name, &$kind, value)?),)*
                    _ => return Err(unknown(name)),
                }
                Ok(self)
            }

            /// Each setting's variable, with its help, range and default in a few sentences.
            pub fn variables() -> Vec<(String, String)> {
                vec![$((
                    variable(stringify!($name)),
                    format!("{} Takes {}. Default: {}.", concat!($($help),+).trim(), $kind.expected(), or_none($kind.show(&$default))),
                ),)*]
            }
        }

        impl Settings {
            const NAMES: &[&str] = &[$(stringify!($name),)*];

            fn resolve(chosen: &Chosen, variables: &[(String, String)]) -> Result<Self> {
                let given = Chosen { $($name: pick(stringify!($name), &$kind, chosen.$name.clone(), variables)?,)* ..*chosen };
                Ok(Self {
                    supervised: given.supervised,
                    has_connect_deadline: given.connect_timeout.is_some(),
                    has_close_deadline: given.close_timeout.is_some(),
                    has_credit_limit: given.max_credits.or(given.spare_credits).is_some(),
                    chosen: [$(given.$name.as_ref().map(|_| stringify!($name)),)*].into_iter().flatten().collect(),
                    $($name: given.$name.unwrap_or($default),)*
                })
            }

            /// Whether the program or the environment gave this one its value.
            pub(crate) fn is_chosen(&self, name: &str) -> bool {
                debug_assert!(Self::NAMES.contains(&name));
                self.chosen.contains(&name)
            }

            /// Each setting's name and value, as its variable would be written.
            pub fn describe(&self) -> Vec<(&'static str, String)> {
                vec![$((stringify!($name), $kind.show(&self.$name)),)*]
            }

            #[cfg(test)]
            fn table() -> String {
                [$(format!(
                    "| `{}` | {} | {} |{} |\n",
                    variable(stringify!($name)), $kind.show(&$default), $kind.expected(), concat!($($help),+),
                ),)*].concat()
            }
        }
    };
}

settings! {
    /// What carries the traffic. `auto` is shared memory to peers on this host, and verbs to the
    /// others. Forcing one that is absent is an error.
    transport(Transport): Transport = Transport::Auto, Choice(Transport::ALL);
    /// Uses only the RDMA device with this name. By default each peer's messages take the best that
    /// reaches it, and large transfers all.
    device(&str): String = String::new(), Text;
    /// The traffic class of the connections that this endpoint starts. On RoCE it is four times the DSCP.
    traffic_class(usize): usize = 0, Count(0..=255);
    /// Their service level. 0 leaves it to the route.
    service_level(usize): usize = 0, Count(0..=15);
    /// Which path messages take. `auto` goes by `eager_limit`.
    protocol(Protocol): Protocol = Protocol::Auto, Choice(Protocol::ALL);
    /// The longest message that `auto` sends eagerly. Unless you set it, an adapter with no windows
    /// raises it by what a registration costs there, up to 256 KiB.
    eager_limit(usize): usize = 32 * KIB, Bytes(0..=GIB);
    /// In a large message of several pieces, the shortest that is read in place and not packed.
    in_place_size(usize): usize = 16 * KIB, Bytes(1..=GIB);
    /// The least that one rail takes of a transfer. Messages and gets use other rails from half of this
    /// on, and puts from four times it.
    stripe_size(usize): usize = 128 * KIB, Bytes(4 * KIB..=GIB);
    /// How a large message is opened to its receiver. `auto` takes the first that works of
    /// `type2`, `type1` and `region`.
    exposure(Exposure): Exposure = Exposure::Auto, Choice(Exposure::ALL);
    /// Whether SoftRoCE binds a window behind a fence. Without it binds go as on an adapter, and a
    /// lost packet can fail the queue pair.
    fence_binds(bool): bool = true, Switch;
    /// Whether large messages from a peer on this host are read from its memory, where the kernel
    /// allows. If not, they are copied twice, through shared memory, and so are puts to this
    /// endpoint's regions and gets from them.
    single_copy(bool): bool = true, Switch;
    /// Whether non-blocking sends in a burst may wait to share a frame.
    frame_sharing(bool): bool = true, Switch;
    /// The longest frame to send inline, if the device allows as much.
    inline_size(usize): usize = 220, Bytes(0..=KIB);
    /// The longest frame on verbs. A connection takes the smaller of its two ends' sizes. Above 10 Gb/s
    /// the defaults of this, the next four and `max_reads` follow the port's rate.
    frame_size(usize): usize = 4 * KIB, Packets(Bytes(4 * KIB..=32 * KIB));
    /// Slots in each connection's send queue.
    send_queue_depth(usize): usize = 31, Count(8..=4096);
    /// Send buffers, which all connections on a device share.
    send_buffers(usize): usize = 96, Count(4..=65536);
    /// The most receive buffers that one connection's credit limit grows to. Unless this or `spare_credits` is set, shared memory has 127 from the start.
    max_credits(usize): usize = 31, Count(4..=4096);
    /// Receive buffers that all credit limits together may add to their first four.
    spare_credits(usize): usize = 192, Count(0..=MIB);
    /// Memory windows, or per-transfer regions, in use at once on a device.
    max_windows(usize): usize = 256, Count(2..=65536);
    /// RDMA reads in flight, over all connections.
    max_reads(usize): usize = 64, Count(1..=65536);
    /// The caller's memory that is pinned at once. The locked-memory limit lowers it.
    max_pinned(usize): usize = GIB, Bytes(64 * KIB..=1024 * GIB);
    /// Of that, the memory that stays registered for its next transfer.
    cache_size(usize): usize = 512 * MIB, Bytes(0..=1024 * GIB);
    /// Registrations that stay for their next transfer, on each device. 0 turns the cache off.
    cache_entries(usize): usize = 1024, Count(0..=65536);
    /// Payload held for messages that arrive before their receive. Past it, senders keep the data.
    unexpected_budget(usize): usize = 64 * MIB, Bytes(0..=1024 * GIB);
    /// Whether the adapter does the atomics on this endpoint's regions, if it can. If not, the
    /// endpoint does them when it polls.
    adapter_atomics(bool): bool = true, Switch;
    /// The job key. Only a peer that proves it has the same can connect. Nothing is encrypted.
    key(&str): Secret = Secret::default(), Key;
    /// A file that holds the job key, in place of `key`.
    key_file(&str): String = String::new(), Text;
    /// Connections from others that may be in their handshake at once. More are refused, and try again.
    max_handshakes(usize): usize = 256, Count(2..=65536);
    /// Queue pairs to keep open. Past it the idle ones are closed, least recently used first, and reopen
    /// when they are needed. One that a receive or a transfer waits on is not idle.
    max_connections(usize): usize = 1024, Count(1..=16 * MIB);
    /// How long to keep trying to reach a peer. Unless you set it, a rank of a job or an MPI that
    /// is only stopped or busy has no deadline.
    connect_timeout(Duration): Duration = Duration::from_secs(30), Seconds(Duration::from_millis(1)..=24 * HOUR);
    /// A connection outlives outages that are well short of this, and within it a silent host or link
    /// fails its peer. Unless you set it, a rank of a job or an MPI has 5 minutes. 0 sends no probes:
    /// only a send notices then, and gets 10 s more.
    peer_timeout(Duration): Duration = PEER_TIMEOUT, Timeout(Duration::from_secs(1)..=24 * HOUR);
    /// How long closing waits for a peer that takes nothing. Unless you set it, a peer that lives has no
    /// deadline for a send that was reported complete, or for any send of a job or an MPI.
    close_timeout(Duration): Duration = Duration::from_secs(10), Seconds(Duration::from_millis(1)..=24 * HOUR);
    /// How long a wait polls after the last activity before it sleeps.
    spin_time(Duration): Duration = Duration::from_millis(2), Seconds(Duration::ZERO..=HOUR);
    /// Whether the service thread moves data at full speed while the program computes.
    progress_thread(bool): bool = false, Switch;
    /// After this long with operations waiting and none ending, what they wait for is printed to
    /// standard error. 0 is never.
    stall_report(Duration): Duration = Duration::ZERO, Seconds(Duration::ZERO..=24 * HOUR);
    /// Whether closing prints the counters to standard error, on a line that starts `verbline stats:`.
    stats(bool): bool = false, Switch;
}

/// Chooses the settings of an [`Endpoint`](crate::Endpoint).
///
/// A setting that the program leaves alone is taken from the environment: `eager_limit` from
/// `VERBLINE_EAGER_LIMIT`, and so on. `docs/settings.md` lists defaults and ranges, which
/// [`Builder::open`] checks.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) name: Option<Name>,
    pub(crate) listen: SocketAddr,
    pub(crate) private: bool,
    chosen: Chosen,
}

impl Builder {
    pub(crate) fn new() -> Self {
        let listen = (Ipv6Addr::UNSPECIFIED, 0).into();
        Self { name: None, listen, private: false, chosen: Chosen::default() }
    }

    /// Names the endpoint. By default it is rank 0 of a random group.
    pub fn name(mut self, name: Name) -> Self {
        self.name = Some(name);
        self
    }

    /// Listens on this address only. By default it listens on every IPv4 and IPv6 address.
    ///
    /// If a [`device`](Builder::device) is named too, connections also start from this address.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen = address;
        self
    }

    /// Listens on this port, of verbs and of shared memory. By default it takes any free one.
    pub fn port(mut self, port: u16) -> Self {
        self.listen.set_port(port);
        self
    }

    /// Lets only those connect who were given the endpoint's [`Address`](crate::Address), which then
    /// holds a random secret. No lookup finds it, and a peer does not learn the secret by being
    /// connected to. A job key is still required, if there is one.
    pub fn private(mut self, private: bool) -> Self {
        self.private = private;
        self
    }

    /// Says that a launcher ends this process if a peer dies. A peer that is only stopped or busy
    /// then has no deadline: connecting waits for it, and so does closing, for every send. The
    /// default of [`peer_timeout`](Builder::peer_timeout) becomes 5 minutes.
    ///
    /// A [`connect_timeout`](Builder::connect_timeout) or [`close_timeout`](Builder::close_timeout)
    /// that is set still applies. A [`Job`](crate::Job) is always supervised.
    pub fn supervised(mut self, supervised: bool) -> Self {
        self.chosen.supervised = supervised;
        self
    }

    /// What the cache holds depends on heap addresses, which no seed replays, so a simulation has
    /// none unless it asks.
    #[cfg(feature = "__testing")]
    pub(crate) fn simulated_settings(&self) -> Result<Settings> {
        self.clone().cache_entries(self.chosen.cache_entries.unwrap_or(0)).settings()
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        let variables: Vec<(String, String)> = std::env::vars_os()
            .map(|(name, value)| {
                (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
            })
            .filter(|(name, _)| name.starts_with(PREFIX))
            .collect();
        for warning in variables.iter().filter_map(|(name, _)| misspelling(name)) {
            crate::warn(format_args!("{warning}"));
        }
        self.settings_from(&variables)
    }

    pub(crate) fn settings_from(&self, variables: &[(String, String)]) -> Result<Settings> {
        let mut settings = Settings::resolve(&self.chosen, variables)?;
        if settings.supervised && !settings.is_chosen("peer_timeout") {
            settings.peer_timeout = SUPERVISED_PEER_TIMEOUT;
        }
        // An empty key is more likely a command that failed than a wish to let everyone in.
        let is_empty =
            |(name, text): &&(String, String)| *name == variable("key") && text.trim().is_empty();
        if let Some((name, _)) = variables
            .iter()
            .find(is_empty)
            .filter(|_| settings.key_file.is_empty() && self.chosen.key.is_none())
        {
            let expected = format!("{}, or unset it", Key.expected()).into();
            return Err(Error::Setting { name: name.as_str().into(), value: "".into(), expected });
        }
        // As for any one setting, what the program chose comes before the environment.
        match (settings.key.bytes(), &*settings.key_file) {
            (_, "") => {}
            _ if self.chosen.key.is_some() && self.chosen.key_file.is_none() => {}
            ([_, ..], path) if self.chosen.key.is_some() || self.chosen.key_file.is_none() => {
                let expected = "either that or `key`, not both".into();
                return Err(Error::Setting {
                    name: "key_file".into(),
                    value: path.into(),
                    expected,
                });
            }
            (_, path) => settings.key = Secret::read(path)?,
        }
        Ok(settings)
    }

    /// Whether the program or the environment names a job key.
    pub(crate) fn has_key(&self) -> bool {
        let has_file =
            std::env::var(variable("key_file")).is_ok_and(|path| !path.trim().is_empty());
        let has_variable = has_file || std::env::var_os(variable("key")).is_some();
        has_variable || self.chosen.key.is_some() || self.chosen.key_file.is_some()
    }
}

const PREFIX: &str = "VERBLINE_";

fn variable(name: &str) -> String {
    format!("{PREFIX}{}", name.to_uppercase())
}

fn or_none(value: String) -> String {
    if value.is_empty() { "none".into() } else { value }
}

/// The program's value, else the environment's, checked.
fn pick<K: Kind>(
    name: &str,
    kind: &K,
    chosen: Option<K::Value>,
    variables: &[(String, String)],
) -> Result<Option<K::Value>> {
    if let Some(value) = chosen {
        return if kind.allows(&value) {
            Ok(Some(value))
        } else {
            Err(refuse(name, kind, &kind.show(&value)))
        };
    }
    let name = variable(name);
    // A shell's `NAME=` means unset.
    let found = variables.iter().find(|(key, text)| *key == name && !text.trim().is_empty());
    found.map(|(_, text)| parse(&name, kind, text)).transpose()
}

fn parse<K: Kind>(name: &str, kind: &K, text: &str) -> Result<K::Value> {
    kind.parse(text.trim())
        .filter(|value| kind.allows(value))
        .ok_or_else(|| refuse(name, kind, text))
}

fn refuse(name: &str, kind: &impl Kind, value: &str) -> Error {
    Error::Setting {
        name: name.into(),
        value: kind.quote(value).into(),
        expected: kind.expected().into(),
    }
}

fn unknown(name: &str) -> Error {
    let distance = |known: &&&str| strsim::damerau_levenshtein(known, &name.to_lowercase());
    let nearest = Settings::NAMES.iter().min_by_key(distance).unwrap_or(&"");
    Error::Setting {
        name: "a setting's name".into(),
        value: name.into(),
        expected: format!("a known one, such as `{nearest}`").into(),
    }
}

fn misspelling(name: &str) -> Option<String> {
    let known = Settings::NAMES.iter().map(|name| variable(name));
    let nearest =
        known.min_by_key(|known| strsim::damerau_levenshtein(known, &name.to_uppercase()))?;
    (nearest != name)
        .then(|| format!("{name} is not a setting and is ignored: did you mean {nearest}?"))
}

#[cfg(test)]
mod tests;
