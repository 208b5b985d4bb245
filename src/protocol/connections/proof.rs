//! Proving in the handshake that both sides know the job key, and the listener's secret if it has
//! one. `docs/protocol.md` has the argument.
//!
//! Each step carries a truncated HMAC-SHA-256 of all that has been said so far. With neither, those
//! bytes are zeros, and a flag tells the two cases apart.

use std::ops::Range;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::address::Secret;
use crate::device::PrivateData;
use crate::protocol::wire::Record;

/// Whether the sender has a key.
const KEYED: usize = 7;
const REQUEST_NONCE: Range<usize> = 36..48;
const REQUEST_PROOF: Range<usize> = 48..56;
const ANSWER_NONCE: Range<usize> = 32..40;
const ANSWER_PROOF: Range<usize> = 40..56;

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

    /// Fills in the proof of a CACK, which covers all else that it says.
    pub fn seal_cack<'a>(&self, said: &Transcript, mut cack: Record<'a>) -> Record<'a> {
        let unproven = Self::unproven(cack);
        if let Record::Cack { proof, .. } = &mut cack {
            self.prove(Step::Cack, &[&said.request, &said.answer, &unproven], proof);
        }
        cack
    }

    pub fn admits_cack(&self, said: &Transcript, cack: Record<'_>) -> bool {
        let Record::Cack { proof, .. } = cack else { return false };
        self.verify(Step::Cack, &[&said.request, &said.answer, &Self::unproven(cack)], &proof)
    }

    fn unproven(mut cack: Record<'_>) -> Vec<u8> {
        if let Record::Cack { proof, .. } = &mut cack {
            *proof = [0; _];
        }
        cack.to_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::wire::Claim;

    const KEY: &[u8] = b"sixteen bytes or more";
    const CLAIM: Claim = Claim { epoch: 1, taken: 2, is_unheard: false };
    const CACK: Record<'_> =
        Record::Cack { rail: 1, proof: [0; 16], address: b"address", resumes: Some(CLAIM) };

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
        cack: Record<'_>,
    ) -> [bool; 3] {
        [
            listener.admits_request(&said.request),
            connector.admits_answer(said),
            listener.admits_cack(said, cack),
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
            let cack = connector.seal_cack(&said, CACK);
            let (same, unchecked) = (ours == theirs, theirs == (&[], None));
            assert_eq!(
                verdicts(&connector, &listener, &said, cack),
                [same, same, same || unchecked]
            );
        }
    }

    #[test]
    fn a_change_to_any_bit_fails_that_step_and_all_later_ones() {
        let (connector, listener) = (prover(KEY, 1), prover(KEY, 2));
        let said = greet(&connector, &listener);
        let cack = connector.seal_cack(&said, CACK);
        for bit in 0..56 * 8 {
            let (mut in_request, mut in_answer) = (said, said);
            in_request.request[bit / 8] ^= 1 << (bit % 8);
            in_answer.answer[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(verdicts(&connector, &listener, &in_request, cack), [false; 3]);
            assert_eq!(verdicts(&connector, &listener, &in_answer, cack), [true, false, false]);
        }
        let Record::Cack { proof, .. } = cack else { unreachable!() };
        let forged = [
            (2, &b"address"[..], Some(CLAIM)),
            (1, b"elsewhere", Some(CLAIM)),
            (1, b"address", None),
            (1, b"address", Some(Claim { epoch: 2, ..CLAIM })),
            (1, b"address", Some(Claim { taken: 1, ..CLAIM })),
            (1, b"address", Some(Claim { is_unheard: true, ..CLAIM })),
        ];
        for (rail, address, resumes) in forged {
            assert!(!listener.admits_cack(&said, Record::Cack { rail, proof, address, resumes }));
        }
    }

    #[test]
    fn a_recording_fails_against_the_same_endpoint_and_its_successor() {
        let (mut connector, mut listener) = (JobKey::new(KEY, 1), JobKey::new(KEY, 2));
        let first = connector.prover(None);
        let recorded = greet(&first, &listener.prover(None));
        let cack = first.seal_cack(&recorded, CACK);
        for victim in [listener.prover(None), prover(KEY, 3)] {
            let answer = victim.seal_answer(&recorded.request, [0; 56]);
            assert!(!victim.admits_cack(&Transcript { answer, ..recorded }, cack));
        }
        for victim in [connector.prover(None), prover(KEY, 4)] {
            let request = victim.seal_request([0; 56]);
            assert!(!victim.admits_answer(&Transcript { request, ..recorded }));
        }
    }
}
