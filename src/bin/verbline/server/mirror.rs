//! The server's part in a self-test: it sends each message back, and exposes one region.

use anyhow::{Result, ensure};
use verbline::{Envelope, Filter, Permission, Protocol};

use crate::connection::{Connection, Message, tag};

/// The longest message, which is also what the plan asks the server to make room for.
pub const MAX_LEN: usize = 4 << 20;
pub const REGION_LEN: usize = 256 << 10;
/// The tag that is answered with the region's bytes.
pub const DUMP: u64 = 1 << 32;

/// Odd tags are sent by zero-copy and even ones eagerly, in both directions.
pub fn envelope(tag: u64) -> Envelope {
    Envelope::new(tag).protocol(if tag % 2 == 1 { Protocol::ZeroCopy } else { Protocol::Eager })
}

/// Returns when the client's next message is part of the conversation again.
pub fn reflect(conn: Connection) -> Result<()> {
    let (endpoint, filter) = (conn.endpoint(), Filter::any().source(conn.peer));
    let region = endpoint.expose(REGION_LEN, Permission::ReadWrite)?;
    conn.send(&Message::Exposed { key: region.key().to_bytes(), slots: 1 })?;
    loop {
        conn.watch.check()?;
        let mut found = Ok(None);
        conn.persist(|slice| {
            found = endpoint.probe(filter, Some(slice));
            !matches!(found, Ok(None))
        })?;
        let Some(status) = found?.filter(|status| status.tag != tag::CONTROL) else {
            return Ok(());
        };
        ensure!(status.len <= MAX_LEN, conn.confused());
        let (_, mut bytes) = conn.reclaim(endpoint.irecv(filter, vec![0; status.len]))?;
        if status.tag == DUMP {
            bytes.resize(REGION_LEN, 0);
            region.read(0, &mut bytes)?;
        }
        let back = status.data.into_iter().fold(envelope(status.tag), Envelope::data);
        conn.complete(endpoint.isend(conn.peer, back, bytes))?;
    }
}
