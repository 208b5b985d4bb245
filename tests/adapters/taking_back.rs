//! A grant that is dropped and a send that is cancelled end on every rail.

use std::time::Duration;

use verbline::{AccessError, Error, Permission, testing};
use verbline_kit::Simulation;

use crate::pattern::{check, pattern};
use crate::rails::{MIB, warm};
use crate::striping::Kind;
use crate::{Simulated, tests};

pub const TESTS: Simulated =
    tests![a_grant_is_striped_and_ends_on_every_rail, a_striped_send_is_cancelled_or_received];

fn a_grant_is_striped_and_ends_on_every_rail(sim: &Simulation) {
    for slow in [0, 1] {
        let hosts = warm(sim, Kind::Put, MIB, 1);
        let ([a, b], [owner, grantee]) = (&hosts.ends, hosts.peers);
        let region = b.expose(2 * MIB, Permission::ByGrant).unwrap();
        let grant = region.grant(grantee, 3..3 + MIB, Permission::ReadWrite).unwrap();
        let (key, before) = (grant.key(), [0, 1].map(|rail| hosts.moved(rail)));
        a.put(owner, key.at(0).delivered(), &pattern(1, MIB)).unwrap();
        check(1, &a.iget(owner, key.at(0), vec![0u8; MIB]).wait().1);
        assert!((0..2).all(|rail| hosts.moved(rail) - before[rail] > MIB as u64 / 2));

        sim.shape(hosts.hosts[0], slow, 1);
        let put = a.iput(owner, key.at(0).delivered(), pattern(2, MIB));
        sim.run_for(Duration::from_micros(200));
        drop(grant);
        let mut part = region.part_mut(0..region.len()).unwrap();
        part.fill(7);
        let Err(Error::Access(refusal)) = put.wait().0 else { panic!("the put went through") };
        assert!(matches!(refusal, AccessError::Revoked | AccessError::InDoubt), "{refusal}");
        sim.run_for(Duration::from_millis(50));
        assert!(part.iter().all(|&byte| byte == 7));
        a.send(owner, 1, &[]).unwrap();
        b.recv(1, &mut []).unwrap();
    }
}

/// Each is cancelled a little later than the last. Either rail may have gone silent just before.
fn a_striped_send_is_cancelled_or_received(sim: &Simulation) {
    let mut counts = [0; 2];
    for (round, cut) in (0..).zip([None, Some(0), Some(1)].repeat(4)) {
        let hosts = warm(sim, Kind::Send, MIB, 1);
        let ([a, b], [peer, _]) = (&hosts.ends, hosts.peers);
        let (receive, before) = (|| b.irecv(1, vec![0u8; MIB]), a.counters().window_binds);
        let early = (round % 2 == 1).then(receive);
        let send = a.isend(peer, 1, pattern(round, MIB));
        assert!(a.counters().window_binds >= before + 2, "it is not striped");
        sim.run_for(Duration::from_micros(round));
        cut.into_iter().for_each(|rail| sim.cut(hosts.hosts[0], rail, true));
        assert!(send.cancel());
        let (outcome, receive) = (send.wait().0, early.unwrap_or_else(receive));
        counts[usize::from(outcome.is_ok())] += 1;
        match outcome {
            Ok(_) => check(round, &receive.wait().1),
            Err(error) => assert!(error == Error::Cancelled && receive.cancel(), "{error}"),
        }
        cut.into_iter().for_each(|rail| sim.cut(hosts.hosts[0], rail, false));
        sim.run_for(Duration::from_secs(5));
        assert_eq!([a, b].map(testing::leftovers), [[], []]);
        assert_eq!([a, b].map(|end| end.failed_peers().len()), [0, 0]);
    }
    assert_eq!(counts, [6, 6]);
}
