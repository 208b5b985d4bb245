//! The listener's side of a handshake: LACK or LNAK, and then the connector's CACK or CNAK.

use std::time::Duration;

use super::attempts::{ANSWER_TIME, Attempt};
use super::handshake::{Answer, Session};
use super::missed::MISSED;
use super::peers::Unreached;
use super::proof::Transcript;
use super::{Change, Connections, Opening};
use crate::address::Address;
use crate::device::{Device, LinkId, Loss, PrivateData};
use crate::error::PeerError;
use crate::protocol::env::Env;
use crate::protocol::wire::{Hello, Purpose, Record, Unreadable, Violation};

impl<W> Connections<W> {
    pub fn on_request(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        rail: u8,
        request: &PrivateData,
    ) {
        let hello = match Hello::decode(request, self.version) {
            Ok(hello @ Hello { purpose: Purpose::Connect | Purpose::Lookup, .. }) => hello,
            Err(Unreadable::Version(theirs)) => {
                note!(Warn, "a peer {}", PeerError::Version { ours: self.version, theirs });
                return env.device.deny(link, &Hello::denial().encode(self.version));
            }
            Ok(_) | Err(Unreadable::Stranger) => {
                note!(Info, "refused a connection that does not speak Verbline's protocol");
                env.counters.protocol_errors += 1;
                return env.device.close(link);
            }
        };
        let prover = self.key.prover(self.address.secret());
        if !prover.admits_request(request) {
            match self.address.secret() {
                Some(_) => {
                    note!(Warn, "refused a peer that lacks this endpoint's address or job key")
                }
                None => note!(Warn, "refused a peer that does not share this endpoint's job key"),
            }
            env.counters.protocol_errors += 1;
            return env.device.deny(link, &Hello::denial().encode(self.version));
        }
        // A nonce is used once, so this is a recording. It must not take one place after another.
        let is_repeated = prover.is_keyed()
            && self.attempts.values().any(|(_, said, _)| said.request == *request);
        if self.callers >= env.settings.max_handshakes || is_repeated {
            env.counters.handshakes_refused += 1;
            return env.device.close(link);
        }
        let decision = match hello.purpose {
            Purpose::Connect => self.answer(env, hello),
            _ => (!env.is_closed).then_some((Purpose::Identity, 0, Attempt::Refused)),
        };
        let Some((purpose, epoch, attempt)) = decision else { return env.device.close(link) };
        let answer = Hello { epoch, rail, ..self.hello(purpose) };
        let answer = prover.seal_answer(request, answer.encode(self.version));
        let said = Transcript { request: *request, answer };
        let limit = match attempt {
            Attempt::Refused | Attempt::Warned(_) => ANSWER_TIME,
            // A connector that is stopped now will take this link for its connection when it goes on.
            _ if prover.is_keyed() && env.outwaits_silence() => Duration::MAX,
            _ => env.settings.connect_timeout.max(ANSWER_TIME),
        };
        self.track(env, link, attempt, (said, prover), limit);
        if let Err(loss) = env.device.accept(link, &answer) {
            if let Loss::Local(error) = &loss {
                note!(Warn, "refused a connection: {error}");
            }
            self.on_attempt_lost(env, link, Unreached::Lost(loss));
        }
    }

    /// Decides on a request to connect. `None` refuses it without a word.
    fn answer(
        &mut self,
        env: &mut Env<impl Device>,
        hello: Hello,
    ) -> Option<(Purpose, u32, Attempt)> {
        if hello.expects != Hello::digest(self.address.name()) || hello.name == self.address.name()
        {
            return Some((Purpose::Identity, 0, Attempt::Refused));
        }
        let mut session = Session { incarnation: hello.incarnation, epoch: hello.epoch };
        // An unknown peer gets its record at CACK, so that a request alone leaves nothing behind.
        match self.names.get(&hello.name) {
            None if env.is_closed => return None,
            None => {}
            Some(&key) => {
                let peer = &mut self.peers[key];
                if peer.leaving && peer.waiting.is_empty() {
                    return None;
                }
                if peer.has_missed(session) {
                    env.counters.lnaks_sent += 1;
                    return Some((Purpose::Lnak, MISSED, Attempt::Warned(key)));
                }
                env.counters.head_to_head += u64::from(peer.handshake.dialing().is_some());
                let Answer::Lack { epoch } = peer.handshake.on_request(session) else {
                    env.counters.lnaks_sent += 1;
                    self.limit_attempt(env, key);
                    return Some((Purpose::Lnak, 0, Attempt::Refused));
                };
                session.epoch = epoch;
                self.stand_by(env, key);
            }
        }
        self.answered += 1;
        Some((
            Purpose::Lack,
            session.epoch,
            Attempt::Accepted { name: hello.name, session, order: self.answered },
        ))
    }

    /// Handles the first record on a link that we answered. Returns whether it became a connection.
    #[cold]
    pub fn on_first_record(
        &mut self,
        env: &mut Env<impl Device>,
        link: LinkId,
        record: Record<'_>,
    ) -> Result<bool, Violation> {
        let (rail, address, name, session, order) = match (record, self.attempts.get(link)) {
            (Record::Cnak, Some(&(Attempt::Warned(key), ..))) => {
                self.on_missed_heard(key);
                return Ok(false);
            }
            (Record::Cnak, _) => return Ok(false),
            (
                Record::Cack { rail, proof, address },
                Some(&(Attempt::Accepted { name, session, order }, said, ref prover)),
            ) => {
                if !prover.admits_cack(&said, rail, address, &proof) {
                    return Err("a CACK without proof of the job key");
                }
                (rail, address, name, session, order)
            }
            _ => return Err("a frame before the handshake ended"),
        };
        let address = Address::from_bytes(address)
            .ok()
            .filter(|address| address.name() == name)
            .ok_or("a CACK with a bad address")?;
        let key = self.find_or_add(&address);
        // If it has missed messages since our LACK, the end of this connection will tell it so.
        if !self.peers[key].handshake.admits(session, order) || self.peers[key].has_missed(session)
        {
            return Ok(false);
        }
        self.untrack(env, link);
        let peer = &mut self.peers[key];
        peer.address = address.with_secret(peer.address.secret());
        peer.leaving |= env.is_closed;
        self.changes.push_back(Change::Opened(Opening {
            peer: key,
            link,
            session,
            order,
            rail,
            cack: None,
        }));
        Ok(true)
    }
}
