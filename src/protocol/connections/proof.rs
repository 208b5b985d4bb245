//! Proving in the handshake that both sides know the job key, and the listener's secret if it has
//! one. `docs/security.md` has the argument.
//!
//! Each step carries a truncated HMAC-SHA-256 of all that has been said so far. With neither, those
//! bytes are zeros, and a flag tells the two cases apart.

use std::ops::Range;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::address::Secret;
use crate::device::PrivateData;

/// Whether the sender has a key.
const KEYED: usize = 7;
const REQUEST_NONCE: Range<usize> = 36..48;
const REQUEST_PROOF: Range<usize> = 48..56;
const ANSWER_NONCE: Range<usize> = 32..40;
const ANSWER_PROOF: Range<usize> = 40..56;

pub type Proof = [u8; 16];

/// What has been said on a link. The answer is zeros until there is one.
#[derive(Clone, Copy)]
pub struct Transcript {
    pub request: PrivateData,
    pub answer: PrivateData,
}

pub struct JobKey {
    key: Vec<u8>,
    /// Together they never repeat, so neither does a nonce.
    incarnation: u64,
    handshakes: u64,
}

/// Makes and checks the proofs of one handshake.
#[derive(Clone)]
pub struct Prover {
    mac: Option<Box<Hmac<Sha256>>>,
    /// What its one nonce is made from.
    seed: [u64; 2],
}

/// Keeps the proof of one step from serving as another's.
#[derive(Clone, Copy)]
enum Step {
    Nonce,
    Request,
    Answer,
    Cack,
}

impl JobKey {
    /// An empty `key` is none.
    pub fn new(key: &[u8], incarnation: u64) -> Self {
        Self { key: key.into(), incarnation, handshakes: 0 }
    }

    /// For a new handshake, whose listener has this secret.
    pub fn prover(&mut self, secret: Option<Secret>) -> Prover {
        let key = [&self.key[..], secret.as_ref().map_or(&[], |secret| &secret.0)].concat();
        let mac = || Hmac::new_from_slice(&key).expect("any length will do").into();
        self.handshakes += 1;
        Prover { mac: (!key.is_empty()).then(mac), seed: [self.incarnation, self.handshakes] }
    }
}

impl Prover {
    pub fn is_keyed(&self) -> bool {
        self.mac.is_some()
    }

    fn digest(&self, step: Step, parts: &[&[u8]]) -> Option<Hmac<Sha256>> {
        let mac = self.mac.as_deref()?.clone().chain_update([step as u8]);
        Some(parts.iter().fold(mac, |mac, part| mac.chain_update(part)))
    }

    fn prove(&self, step: Step, parts: &[&[u8]], into: &mut [u8]) {
        if let Some(mac) = self.digest(step, parts) {
            into.copy_from_slice(&mac.finalize().into_bytes()[..into.len()]);
        }
    }

    /// The comparison takes constant time.
    fn verify(&self, step: Step, parts: &[&[u8]], proof: &[u8]) -> bool {
        self.digest(step, parts).is_none_or(|mac| mac.verify_truncated_left(proof).is_ok())
    }

    fn draw_nonce(&self, into: &mut [u8]) {
        self.prove(Step::Nonce, &[self.seed.map(u64::to_le_bytes).as_flattened()], into);
    }

    fn agrees_with(&self, private_data: &PrivateData) -> bool {
        private_data[KEYED] == u8::from(self.mac.is_some())
    }

    pub fn seal_request(&self, mut request: PrivateData) -> PrivateData {
        request[KEYED] = self.mac.is_some().into();
        self.draw_nonce(&mut request[REQUEST_NONCE]);
        let (said, proof) = request.split_at_mut(REQUEST_PROOF.start);
        self.prove(Step::Request, &[said], proof);
        request
    }

    /// A request that passes may still be a recording, so it earns no more than an answer.
    pub fn admits_request(&self, request: &PrivateData) -> bool {
        let (said, proof) = request.split_at(REQUEST_PROOF.start);
        self.agrees_with(request) && self.verify(Step::Request, &[said], proof)
    }

    pub fn seal_answer(&self, request: &PrivateData, mut answer: PrivateData) -> PrivateData {
        answer[KEYED] = self.mac.is_some().into();
        self.draw_nonce(&mut answer[ANSWER_NONCE]);
        let (said, proof) = answer.split_at_mut(ANSWER_PROOF.start);
        self.prove(Step::Answer, &[request, said], proof);
        answer
    }

    pub fn admits_answer(&self, Transcript { request, answer }: &Transcript) -> bool {
        let (said, proof) = answer.split_at(ANSWER_PROOF.start);
        self.agrees_with(answer) && self.verify(Step::Answer, &[request, said], proof)
    }

    pub fn seal_cack(&self, said: &Transcript, rail: u8, address: &[u8]) -> Proof {
        let mut proof = Proof::default();
        self.prove(Step::Cack, &[&said.request, &said.answer, &[rail], address], &mut proof);
        proof
    }

    pub fn admits_cack(&self, said: &Transcript, rail: u8, address: &[u8], proof: &Proof) -> bool {
        self.verify(Step::Cack, &[&said.request, &said.answer, &[rail], address], proof)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &[u8] = b"sixteen bytes or more";

    fn prover(key: &[u8], incarnation: u64) -> Prover {
        JobKey::new(key, incarnation).prover(None)
    }

    fn greet(connector: &Prover, listener: &Prover) -> Transcript {
        let request = connector.seal_request([0; 56]);
        Transcript { request, answer: listener.seal_answer(&request, [0; 56]) }
    }

    fn verdicts(
        connector: &Prover,
        listener: &Prover,
        said: &Transcript,
        proof: &Proof,
    ) -> [bool; 3] {
        [
            listener.admits_request(&said.request),
            connector.admits_answer(said),
            listener.admits_cack(said, 1, b"address", proof),
        ]
    }

    #[test]
    fn only_equal_keys_and_secrets_pass_any_step() {
        let keys: [&[u8]; 3] = [b"", KEY, b"another key, just as long"];
        let secrets = [None, Some(Secret::new(1)), Some(Secret::new(2))];
        let all = || keys.into_iter().flat_map(|key| secrets.map(|secret| (key, secret)));
        for (ours, theirs) in all().flat_map(|ours| all().map(move |theirs| (ours, theirs))) {
            let connector = JobKey::new(ours.0, 1).prover(ours.1);
            let listener = JobKey::new(theirs.0, 2).prover(theirs.1);
            let said = greet(&connector, &listener);
            let proof = connector.seal_cack(&said, 1, b"address");
            let (same, unchecked) = (ours == theirs, theirs == (&[], None));
            assert_eq!(
                verdicts(&connector, &listener, &said, &proof),
                [same, same, same || unchecked]
            );
        }
    }

    #[test]
    fn a_change_to_any_bit_fails_that_step_and_all_later_ones() {
        let (connector, listener) = (prover(KEY, 1), prover(KEY, 2));
        let said = greet(&connector, &listener);
        let proof = connector.seal_cack(&said, 1, b"address");
        for bit in 0..56 * 8 {
            let (mut in_request, mut in_answer) = (said, said);
            in_request.request[bit / 8] ^= 1 << (bit % 8);
            in_answer.answer[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(verdicts(&connector, &listener, &in_request, &proof), [false; 3]);
            assert_eq!(verdicts(&connector, &listener, &in_answer, &proof), [true, false, false]);
        }
        assert!(!listener.admits_cack(&said, 2, b"address", &proof));
        assert!(!listener.admits_cack(&said, 1, b"elsewhere", &proof));
    }

    #[test]
    fn a_recording_fails_against_the_same_endpoint_and_its_successor() {
        let (mut connector, mut listener) = (JobKey::new(KEY, 1), JobKey::new(KEY, 2));
        let first = connector.prover(None);
        let recorded = greet(&first, &listener.prover(None));
        let proof = first.seal_cack(&recorded, 1, b"address");
        for victim in [listener.prover(None), prover(KEY, 3)] {
            let answer = victim.seal_answer(&recorded.request, [0; 56]);
            assert!(!victim.admits_cack(&Transcript { answer, ..recorded }, 1, b"address", &proof));
        }
        for victim in [connector.prover(None), prover(KEY, 4)] {
            let request = victim.seal_request([0; 56]);
            assert!(!victim.admits_answer(&Transcript { request, ..recorded }));
        }
    }
}
