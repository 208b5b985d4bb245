//! Where an endpoint listens.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;

use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, IntoBytes};

use crate::error::{Error, PeerError, Result};
use crate::peer::{Name, RawName};

/// All that is needed to reach an endpoint. Any process may pass it on, as bytes or as text.
///
/// Both forms hold the secret of a [`private`](crate::Builder::private) endpoint, and `Debug` hides it.
///
/// ```
/// use verbline::{Address, Name};
///
/// let address = Address::new(Name::new(0xab, 3), "192.0.2.1:18515".parse()?);
/// assert_eq!(address.to_string(), "ab/3@192.0.2.1:18515");
/// assert_eq!(Address::from_bytes(&address.to_bytes())?, address);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    name: Name,
    /// At least one, and at most [`MAX_SOCKETS`].
    sockets: Vec<SocketAddr>,
    /// A bit for each socket whose port is slower than the endpoint's best.
    slow: u8,
    local: Option<Local>,
    secret: Option<Secret>,
}

/// What a peer must know to connect to a private endpoint. An MPI has 64 bytes for a whole address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Secret(pub [u8; 12]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl Secret {
    /// The low 96 bits of `number`.
    pub fn new(number: u128) -> Self {
        Self(std::array::from_fn(|place| number.to_le_bytes()[place]))
    }

    fn number(self) -> u128 {
        self.0.iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte))
    }
}

/// Where an endpoint listens for peers that can share memory with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Local {
    /// The same for all such peers, and for no others.
    pub domain: u64,
    pub port: u16,
}

/// One place where an endpoint listens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Socket {
    pub address: SocketAddr,
    /// Whether the endpoint has a faster port.
    pub is_slow: bool,
}

/// Reads a value off the front of `bytes`.
#[inline]
pub(crate) fn take<T: FromBytes>(bytes: &mut &[u8]) -> Option<T> {
    let (value, rest) = T::read_from_prefix(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

/// An address lists this many of its host's IP addresses at most.
const MAX_SOCKETS: usize = 8;
const FORMAT: u8 = 1;
/// Set in the count of sockets if a [`Local`] comes before them.
const HAS_LOCAL: u8 = 0x80;
/// Set there if a [`Secret`] follows the name.
const HAS_SECRET: u8 = 0x40;
/// Set in the family of a slow socket.
const IS_SLOW: u8 = 0x80;

impl Address {
    /// The endpoint with this name that listens at `socket`. If that is an address of this host,
    /// shared memory is tried first.
    pub fn new(name: Name, socket: SocketAddr) -> Self {
        Self { name, sockets: vec![socket], slow: 0, local: None, secret: None }
    }

    pub(crate) fn with_sockets(name: Name, mut sockets: Vec<Socket>) -> Option<Self> {
        sockets.truncate(MAX_SOCKETS);
        Self::checked(name, &sockets, None, None)
    }

    pub(crate) fn rated_sockets(&self) -> impl Iterator<Item = Socket> {
        let rate =
            |(&address, bit): (_, u8)| Socket { address, is_slow: self.slow >> bit & 1 != 0 };
        self.sockets.iter().zip(0..).map(rate)
    }

    pub(crate) fn with_local(self, local: Option<Local>) -> Self {
        Self { local, ..self }
    }

    pub(crate) fn with_secret(self, secret: Option<Secret>) -> Self {
        Self { secret, ..self }
    }

    pub(crate) fn secret(&self) -> Option<Secret> {
        self.secret
    }

    /// What may be logged, or told to a peer.
    pub(crate) fn public(&self) -> Self {
        self.clone().with_secret(None)
    }

    /// Blames the endpoint at this address.
    pub(crate) fn error(&self, cause: PeerError) -> Error {
        Error::Peer { name: Some(self.name), address: Some(self.sockets[0].into()), cause }
    }

    pub(crate) fn local(&self) -> Option<Local> {
        self.local
    }

    /// The endpoint's name.
    pub fn name(&self) -> Name {
        self.name
    }

    /// Where it listens. There is at least one entry, and the best comes first. An endpoint
    /// that has only shared memory gives a loopback address.
    pub fn sockets(&self) -> &[SocketAddr] {
        &self.sockets
    }

    /// Encodes the address: 14 bytes, 12 for a secret, 10 for shared memory, and 7 for each IPv4 or
    /// 19 for each IPv6 socket. An IPv6 scope is left out, since it means nothing on another host.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.to_bytes_within(usize::MAX)
    }

    /// Like [`Address::to_bytes`], but leaves out the last sockets if they would take it past
    /// `limit` bytes. The first is always kept, for which 43 bytes are enough, or 55 with a secret.
    pub fn to_bytes_within(&self, limit: usize) -> Vec<u8> {
        let mut bytes = vec![FORMAT, 0];
        bytes.extend(RawName::from(self.name).as_bytes());
        if let Some(Secret(secret)) = self.secret {
            bytes[1] |= HAS_SECRET;
            bytes.extend(secret);
        }
        if let Some(Local { domain, port }) = self.local {
            bytes[1] |= HAS_LOCAL;
            bytes.extend(domain.to_le_bytes().iter().chain(&port.to_le_bytes()));
        }
        for (index, Socket { address: socket, is_slow }) in self.rated_sockets().enumerate() {
            let before = bytes.len();
            match socket {
                SocketAddr::V4(v4) => bytes.extend([4].iter().chain(&v4.ip().octets())),
                SocketAddr::V6(v6) => bytes.extend([6].iter().chain(&v6.ip().octets())),
            }
            bytes[before] |= if is_slow { IS_SLOW } else { 0 };
            bytes.extend(socket.port().to_le_bytes());
            if index > 0 && bytes.len() > limit {
                bytes.truncate(before);
                break;
            }
            bytes[1] += 1;
        }
        bytes
    }

    /// Decodes [`Address::to_bytes`]. Zeros may follow, as padding to a fixed size.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).ok_or(Error::Argument(
            "these bytes are not a Verbline address: pass on all that `Address::to_bytes` gave",
        ))
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let [FORMAT, count]: [u8; 2] = take(&mut bytes)? else { return None };
        let name = take::<RawName>(&mut bytes)?.into();
        let (mut local, mut secret) = (None, None);
        if count & HAS_SECRET != 0 {
            secret = Some(Secret(take(&mut bytes)?));
        }
        if count & HAS_LOCAL != 0 {
            let domain = take::<U64>(&mut bytes)?.get();
            local = Some(Local { domain, port: take::<U16>(&mut bytes)?.get() });
        }
        let mut sockets = Vec::new();
        for _ in 0..count & !(HAS_LOCAL | HAS_SECRET) {
            let family = take::<u8>(&mut bytes)?;
            let ip = match family & !IS_SLOW {
                4 => take::<[u8; 4]>(&mut bytes)?.into(),
                6 => Ipv6Addr::from(take::<[u8; 16]>(&mut bytes)?).into(),
                _ => return None,
            };
            let address = SocketAddr::new(ip, take::<U16>(&mut bytes)?.get());
            sockets.push(Socket { address, is_slow: family & IS_SLOW != 0 });
        }
        let padded = bytes.iter().all(|&byte| byte == 0);
        Self::checked(name, &sockets, local, secret).filter(|_| padded)
    }

    /// No endpoint lists more sockets than fit, so none is dropped here.
    fn checked(
        name: Name,
        rated: &[Socket],
        local: Option<Local>,
        secret: Option<Secret>,
    ) -> Option<Self> {
        let slow = rated.iter().rfold(0, |bits, socket| bits << 1 | u8::from(socket.is_slow));
        let sockets = rated.iter().map(|socket| socket.address).collect();
        (1..=MAX_SOCKETS).contains(&rated.len()).then_some(Self {
            name,
            sockets,
            slow,
            local,
            secret,
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.trim().split_once('@')?;
        let (group, rank) = name.split_once('/')?;
        let name = Name::new(u64::from_str_radix(group, 16).ok()?, rank.parse().ok()?);
        let (mut sockets, mut local, mut secret) = (rest, None, None);
        if let Some((before, after)) = sockets.split_once(",secret:") {
            let number = u128::from_str_radix(after, 16).ok().filter(|_| after.len() == 24)?;
            (sockets, secret) = (before, Some(Secret::new(number)));
        }
        if let Some((before, after)) = sockets.split_once(",shm:") {
            let (domain, port) = after.split_once(':')?;
            let (domain, port) = (u64::from_str_radix(domain, 16).ok()?, port.parse().ok()?);
            (sockets, local) = (before, Some(Local { domain, port }));
        }
        let socket = |text: &str| {
            let slow = text.strip_prefix("slow:");
            Some(Socket { address: slow.unwrap_or(text).parse().ok()?, is_slow: slow.is_some() })
        };
        let sockets: Vec<_> = sockets.split(',').map(socket).collect::<Option<_>>()?;
        Self::checked(name, &sockets, local, secret)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        for (index, Socket { address, is_slow }) in self.rated_sockets().enumerate() {
            let before = if index == 0 { '@' } else { ',' };
            write!(f, "{before}{}{address}", if is_slow { "slow:" } else { "" })?;
        }
        if let Some(Local { domain, port }) = self.local {
            write!(f, ",shm:{domain:x}:{port}")?;
        }
        self.secret.iter().try_for_each(|secret| write!(f, ",secret:{:024x}", secret.number()))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or(Error::Argument("this text is not a Verbline address: write GROUP/RANK@IP:PORT, with the group in hexadecimal and at most 8 of IP:PORT"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ninth_socket_is_refused_and_not_dropped() {
        let text = |count| format!("1/2@{}", vec!["192.0.2.1:1"; count].join(","));
        let mut bytes = text(8).parse::<Address>().unwrap().to_bytes();
        assert!(text(9).parse::<Address>().is_err());
        bytes[1] += 1;
        bytes.extend([4, 192, 0, 2, 1, 1, 0]);
        assert!(Address::from_bytes(&bytes).is_err());
    }
}
