//! No notice vouches for data that is not there.

use crate::prelude::*;

pub const CASES: &[Case] = &[
    case!(a_notice_is_withheld_after_any_refused_put).large(),
    case!(a_notice_never_follows_a_put_to_a_revoked_region).large(),
    case!(a_refused_put_holds_back_no_earlier_notice_and_no_other_peers).large(),
];

const WITHHELD: Error = Error::Access(AccessError::NoticeWithheld);

fn notify(from: &Node, to: Peer, key: &RemoteKey, tag: u64) -> Request<Vec<u8>> {
    from.iput(to, key.at(0).notify(tag), pattern(tag, 8))
}

fn next_notice(w: &World, at: &Node) -> u64 {
    w.wait(at.irecv(Filter::any(), Vec::<u8>::new())).0.unwrap().tag
}

fn a_notice_is_withheld_after_any_refused_put(w: &World) {
    let (a, b, other) = [(); 3].map(|()| w.open(Endpoint::builder())).into();
    let (foreign, overlapping) = (word(&other), Stride::new(4, 2, 2));
    for owner in [&b, &a] {
        let (peer, region) = (a.peer(owner), word(owner));
        let (key, sealed) = (region.key(), owner.expose(8, Permission::ReadOnly).unwrap());
        let refusals: [&dyn Fn(); 4] = [
            &|| drop(a.iput(peer, key.at(1), pattern(0, 8))),
            &|| drop(a.iput(peer, sealed.key().at(0), pattern(0, 8))),
            &|| drop(a.iput(peer, foreign.key().at(0), pattern(0, 8))),
            &|| drop(a.iput(peer, key.at(0), Strided::new(pattern(0, 8), overlapping))),
        ];
        for refuse in refusals {
            refuse();
            let [withheld, repeated] = [1, 2].map(|tag| notify(&a, peer, &key, tag));
            assert_eq!(w.wait(withheld).0, Err(WITHHELD));
            w.finish([repeated]);
            assert_eq!(next_notice(w, owner), 2);
        }
    }
}

fn a_notice_never_follows_a_put_to_a_revoked_region(w: &World) {
    w.simulation().into_iter().for_each(verbline_kit::Simulation::expect_trespass);
    let (a, b) = w.connected(Endpoint::builder());
    let (peer, revoked, region) = (a.peer(&b), word(&b), word(&b));
    revoked.revoke();
    let refused = a.iput(peer, revoked.key().at(0), pattern(0, 8));
    let outcome = w.wait(notify(&a, peer, &region.key(), 1)).0;
    // Over verbs the refusal fails the link, with the second put on it.
    let in_doubt = outcome == Err(AccessError::InDoubt.into()) && !w.is_shm();
    assert!(outcome == Err(WITHHELD) || in_doubt, "{outcome:?}");
    assert!(refused.wait().0.is_err() || w.family() == Some(Profile::Iwarp));
    w.finish([notify(&a, a.peer(&b), &region.key(), 2)]);
    assert_eq!(next_notice(w, &b), 2);
}

fn a_refused_put_holds_back_no_earlier_notice_and_no_other_peers(w: &World) {
    let (a, b, c) = [(); 3].map(|()| w.open(Endpoint::builder())).into();
    let (to_b, at_b, at_c) = (a.peer(&b), word(&b), word(&c));
    let earlier = notify(&a, to_b, &at_b.key(), 1);
    assert!(a.put(to_b, at_b.key().at(8), &[0]).is_err());
    w.finish([earlier, notify(&a, a.peer(&c), &at_c.key(), 2)]);
    assert_eq!((next_notice(w, &b), next_notice(w, &c)), (1, 2));

    // A notice that fails with its own put has reported the group, and a get vouches for nothing.
    assert!(a.put(to_b, at_b.key().at(8).notify(3), &[0]).is_err());
    assert!(a.get(to_b, at_b.key().at(8), &mut [0]).is_err());
    w.finish([notify(&a, to_b, &at_b.key(), 4)]);
    assert_eq!(next_notice(w, &b), 4);
}
