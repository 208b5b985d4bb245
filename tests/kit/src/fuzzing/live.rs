//! Greetings and frames, fed to a live core. Whatever a suspect says, the core must not panic, write
//! outside a buffer, neglect a bystander or let in a stranger, and it must end with nothing held.

use std::time::Duration;

use verbline::{Envelope, Filter};

use super::Harness;
use super::script::{Actor, Kind, Step, setup};
use crate::mock::{Deed, Packet, Port};
use crate::rig::{Shape, address};

pub(super) const HANDSHAKE: Harness = Harness {
    name: "live-handshake",
    run: |script| run(script, false),
    samples: || samples(false),
};

/// It starts with the suspect connected.
pub(super) const FRAMES: Harness =
    Harness { name: "live-frames", run: |script| run(script, true), samples: || samples(true) };

/// The ranks. The victim's port 0 leads to the bystander.
const VICTIM: usize = 0;
const SUSPECT: usize = 1;
const BYSTANDER: usize = 2;
const MAX_STEPS: usize = 200;

struct Stage {
    actors: [Actor; 3],
    /// The two ends of each link: the victim's port, and the other actor and its port.
    links: Vec<(Port, usize, Port)>,
    /// While this is set the suspect is honest, and the victim's part is written down.
    recording: Option<Vec<u8>>,
}

impl Stage {
    fn new(setup: u8, connected: bool) -> Self {
        let actors = [(0, 1), (1, 0), (2, 0)].map(|(rank, peer)| Actor::new(rank, peer, setup));
        let mut stage = Self { actors, links: Vec::new(), recording: Some(Vec::new()) };
        stage.actors[VICTIM].peer_keys = stage.actors[SUSPECT].keys.clone();
        stage.actors[SUSPECT].peer_keys = stage.actors[VICTIM].keys.clone();
        assert!(stage.is_heard(BYSTANDER));
        assert!(!connected || stage.is_heard(SUSPECT));
        stage.recording = Some(vec![setup]);
        stage
    }

    /// Whether a message from that actor reaches the victim.
    fn is_heard(&mut self, from: usize) -> bool {
        let victim = &mut self.actors[VICTIM].rig;
        let source = victim.core.add_peer(&address(from as u32)).expect("a peer");
        let receive = victim.receive(Filter::new(42).context(5).source(source), Shape::plain(8));
        let Actor { rig, peer, .. } = &mut self.actors[from];
        rig.send(*peer, Envelope::new(42).context(5), Shape::plain(8));
        self.relay();
        matches!(self.actors[VICTIM].rig.collect(receive), Some((Ok(_), bytes)) if bytes == [42; 8])
    }

    fn perform(&mut self, actor: usize, step: Step<'_>) {
        if actor == VICTIM {
            self.recording.iter_mut().for_each(|script| step.write(script));
        }
        self.actors[actor].perform(step);
    }

    /// Carries packets until there are none left.
    fn relay(&mut self) {
        self.actors.iter_mut().for_each(|actor| actor.rig.settle());
        while let Some(from) =
            (0..3).find(|&at| !self.actors[at].rig.core.device().deeds.is_empty())
        {
            let (port, deed) = self.actors[from].rig.core.device_mut().deeds.remove(0);
            let link = self.links.iter().position(|&(ours, other, theirs)| {
                (from, port) == (VICTIM, ours) || (from, port) == (other, theirs)
            });
            match (deed, link) {
                (Deed::Sent(request @ Packet::Request(_)), _) if self.recording.is_some() => {
                    let to = if from == VICTIM { SUSPECT } else { VICTIM };
                    let before = self.actors[to].rig.core.device().deeds.len();
                    self.perform(to, Step::arrival(0, &request));
                    let (called, _) = self.actors[to].rig.core.device().deeds[before];
                    self.links.push(if to == VICTIM {
                        (called, from, port)
                    } else {
                        (port, to, called)
                    });
                }
                (deed, Some(link)) => {
                    let (ours, other, theirs) = self.links[link];
                    let (to, at) = if from == VICTIM { (other, theirs) } else { (VICTIM, ours) };
                    match deed {
                        Deed::Sent(packet) => {
                            self.perform(to, Step::arrival(at, &packet));
                            if matches!(packet, Packet::Frame { confirm: true, .. }) {
                                self.perform(from, Step::new(Kind::Confirm, port, 0));
                            }
                        }
                        Deed::Closed => {
                            self.links.remove(link);
                            self.perform(to, Step::new(Kind::Lose, at, 0));
                        }
                        Deed::Called => {}
                    }
                }
                (_, None) => {}
            }
        }
    }

    fn finish(mut self) {
        let victim = &mut self.actors[VICTIM];
        assert!(victim.rig.core.report().starts_with("endpoint"));
        victim.perform(Step::new(Kind::Close, 0, 0));
        let is_closed = (0..4).any(|_| {
            victim.wait(Duration::from_secs(60));
            victim.rig.core.finish_close().is_some()
        });
        assert!(is_closed, "closing never ends");
        for &op in &victim.ops {
            assert!(victim.rig.collect(op).is_some(), "an operation never ends");
        }
        victim.rig.revoke_regions();
        let (counters, ports) = (victim.rig.core.counters(), victim.rig.core.device().ports());
        assert_eq!((counters.unexpected_bytes, counters.receive_buffers, ports.len()), (0, 0, 0));
    }
}

fn run(script: &[u8], connected: bool) -> bool {
    let Some((&setup, mut script)) = script.split_first() else { return false };
    let setup = if connected { setup & !setup::STRANGER } else { setup };
    let is_keyed = setup & setup::KEYED != 0;
    let mut stage = Stage::new(setup, connected);
    stage.recording = None;
    stage.links.retain(|&(_, other, _)| other == BYSTANDER);

    let mut may_be_posed_as = false;
    for step in std::iter::from_fn(|| Step::take(&mut script)).take(MAX_STEPS) {
        let is_for_port = (step.kind as u8) < Kind::Send as u8 && step.kind != Kind::Request;
        if !(is_for_port && step.arguments[0] == 0) {
            may_be_posed_as |= step.kind == Kind::Request && !is_keyed;
            stage.perform(VICTIM, step);
            stage.relay();
        }
    }
    let counters = stage.actors[VICTIM].rig.core.counters();
    if is_keyed && setup & setup::STRANGER != 0 {
        assert_eq!(counters.connections, 1, "a stranger got in");
    }
    if !may_be_posed_as && !stage.actors[VICTIM].is_closing {
        assert!(stage.is_heard(BYSTANDER), "the bystander suffers");
    }
    stage.finish();
    counters.protocol_errors == 0
}

/// Conversations with an honest peer. Each is also held with the parts exchanged.
fn samples(connected: bool) -> Vec<Vec<u8>> {
    use Kind::*;
    type Part = (usize, Kind, u8, u8);
    let (a, b) = (VICTIM, SUSPECT);
    let transfer = |sent, path, received| -> Vec<Part> {
        let work = [(b, Work, 3, 0), (a, Work, 3, 0)].repeat(4);
        let (send, receive) = ((a, Send, sent, path), (b, Receive, received, 1));
        [&[send, receive], &work[..], &[receive, send], &work].concat()
    };
    let greetings: Vec<Vec<Part>> = vec![
        vec![
            (a, Send, 0, 0),
            (b, Receive, 0, 0),
            (b, Remove, 0, 0),
            (a, AddPeer, 0, 0),
            (a, Send, 0, 4),
        ],
        vec![(a, Receive, 0, 1), (a, Wait, 5, 0), (b, Send, 0, 2), (b, Close, 0, 0)],
    ];
    let traffic: Vec<Vec<Part>> = vec![
        transfer(2, 1, 3),
        transfer(3, 1, 4),
        transfer(4, 2, 5),
        [vec![(b, Pinning, 0, 0)], transfer(2, 1, 2)].concat(),
        vec![(a, Send, 6, 0), (b, Receive, 6, 0)],
        vec![
            (a, Access, 3, 8),
            (a, Access, 4, 1),
            (a, Access, 0, 2),
            (a, Access, 0, 3),
            (a, Access, 0, 5),
        ],
        vec![
            (a, Send, 2, 1),
            (b, Send, 3, 1),
            (a, Receive, 2, 0),
            (a, Close, 0, 0),
            (a, Work, 3, 0),
            (a, Work, 3, 0),
            (b, Work, 3, 0),
        ],
        [vec![(a, Send, 0, 0); 8], vec![(b, Wait, 0, 0); 3]].concat(),
    ];
    let setups: &[u8] = match connected {
        true => &[0, setup::NO_ROOM | setup::UNREADABLE, setup::FEW_WINDOWS],
        false => &[0, setup::KEYED],
    };
    let mut samples = Vec::new();
    for parts in if connected { &traffic } else { &greetings } {
        for (&setup, swap) in setups.iter().flat_map(|setup| [(setup, 0), (setup, 1)]) {
            let mut stage = Stage::new(setup, connected);
            for (at, &(actor, kind, first, second)) in parts.iter().enumerate() {
                stage.perform(actor ^ swap, Step::new(kind, first, second));
                // A burst of small sends uses up the credits, and makes a window grow.
                if parts.get(at + 1) != Some(&(actor, Send, 0, 0)) {
                    stage.relay();
                }
            }
            samples.extend(stage.recording);
        }
    }
    samples
}

/// The frames of those conversations, which hold every kind of record but CNAK.
pub(super) fn conversations() -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    for script in [samples(false), samples(true)].concat() {
        let mut script = &script[1..];
        let steps = std::iter::from_fn(|| Step::take(&mut script));
        frames.extend(steps.filter(|step| step.kind == Kind::Frame).map(|step| step.body.to_vec()));
    }
    frames.sort_unstable();
    frames.dedup();
    frames
}
