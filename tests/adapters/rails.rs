//! Large transfers take every rail, and outlive the loss of any. Times are the simulator's.

use std::time::Duration;

use verbline::{AccessError, Endpoint, Name, Permission, testing};
use verbline_kit::{Call, LinkModel, ONE_SUBNET, Port, Profile, Simulation};

use crate::pattern::{check, pattern};
use crate::striping::{Hosts, Kind, Stream};
use crate::{Simulated, tests};

pub const TESTS: Simulated = tests![
    streams_fill_two_equal_rails_and_eight,
    streams_fill_rails_that_are_shaped_three_to_one,
    a_lone_transfer_is_not_held_up_by_a_slow_rail,
    a_small_message_does_not_wait_behind_another_rails_reads,
    puts_land_in_order_and_a_notice_follows_every_stripe,
    a_later_frame_does_not_vouch_for_a_stripe,
    stripes_that_are_cut_anew_find_their_registrations,
    a_failed_rail_is_left_within_2_s_and_used_again_within_5,
    small_messages_leave_a_failed_rail_within_2_s,
    an_end_that_knows_only_a_dead_rail_gives_way,
    the_last_rail_is_never_left_early,
    a_rail_that_drops_full_packets_is_never_used,
    a_rail_that_keeps_failing_rests_ever_longer,
    a_crash_is_noticed_at_once_on_several_rails,
    a_device_or_an_address_keeps_an_endpoint_to_one_rail,
    side_links_need_the_job_key_and_end_with_an_idle_close,
    side_links_stay_within_half_of_max_connections,
];

const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// How often the ends poll where speed counts, and where only seconds do.
const BRISK: Duration = Duration::from_nanos(500);
const SLOW: Duration = Duration::from_millis(10);

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn ports(rates: &[u32]) -> Vec<Port> {
    (0..).zip(rates).map(|(network, &rate)| Port { rate, ..Port::on(network) }).collect()
}

fn modelled<'a>(sim: &'a Simulation, rates: &[u32]) -> Hosts<'a> {
    sim.model_links(LinkModel {
        round_trip: Duration::from_micros(5),
        registration: Duration::ZERO,
    });
    Hosts::new(sim, Profile::Mlx5, &ports(rates), Endpoint::builder(), 0)
}

/// Two modelled rails whose rates a stream has made known.
pub fn warm(sim: &Simulation, kind: Kind, len: usize, depth: usize) -> Hosts<'_> {
    let hosts = modelled(sim, &[100, 100]);
    Stream::new(&hosts, kind, len, depth).rate(BRISK);
    hosts
}

fn two_rails(sim: &Simulation, builder: verbline::Builder) -> Hosts<'_> {
    Hosts::new(sim, Profile::Mlx5, &ports(&[10, 10]), builder, 0)
}

/// A stream that has both rails.
fn started<'a>(hosts: &'a Hosts<'a>, kind: Kind) -> Stream<'a> {
    let mut stream = Stream::new(hosts, kind, if kind == Kind::Put { 512 } else { 256 } * KIB, 2);
    stream.run(SLOW, |_| hosts.moved(1) > 0);
    stream
}

/// Each put waits a round trip for the one before it, so puts must be longer to fill many rails.
const STREAMS: [(Kind, usize, usize); 4] = [
    (Kind::Send, MIB, 24),
    (Kind::Get, MIB, 24),
    (Kind::Put, 8 * MIB, 2),
    (Kind::Pages, 8 * MIB, 2),
];

fn streams_fill_two_equal_rails_and_eight(sim: &Simulation) {
    for (kind, size, depth) in STREAMS {
        let rate =
            |rails| Stream::new(&modelled(sim, &vec![100; rails]), kind, size, depth).rate(BRISK);
        let [one, two, eight] = [1, 2, 8].map(rate);
        println!(
            "{kind:?}: {one:.1} Gb/s, {:.2} times that, {:.2} times that",
            two / one,
            eight / one
        );
        assert!(
            one > 90.0 && two > 1.8 * one && eight > 7.0 * one,
            "{kind:?}: {one} {two} {eight}"
        );
    }
}

/// The ports all claim the same rate, and either may be the frames'.
fn streams_fill_rails_that_are_shaped_three_to_one(sim: &Simulation) {
    for ((kind, size, depth), rates) in STREAMS.into_iter().zip([[30, 10], [10, 30]].repeat(2)) {
        for rates in
            [rates, [rates[1], rates[0]]].into_iter().take(1 + usize::from(kind == Kind::Send))
        {
            let hosts = modelled(sim, &[40, 40]);
            for host in hosts.hosts {
                (0..2).for_each(|adapter| sim.shape(host, adapter, rates[adapter]));
            }
            let rate = Stream::new(&hosts, kind, size, depth).rate(4 * BRISK);
            println!("{kind:?} on {rates:?}: {:.1}% of the sum", rate / 0.4);
            assert!(rate > 0.9 * 40.0, "{kind:?} on {rates:?}: {rate}");
        }
    }
}

fn a_lone_transfer_is_not_held_up_by_a_slow_rail(sim: &Simulation) {
    for kind in [Kind::Send, Kind::Get, Kind::Put] {
        let hosts = modelled(sim, &[100, 100, 1]);
        let rate = Stream::new(&hosts, kind, 4 * MIB, 1).rate(BRISK);
        assert!(rate > 170.0 && hosts.ends[0].rails(hosts.peers[0]).len() == 3, "{kind:?}: {rate}");
    }
}

fn a_small_message_does_not_wait_behind_another_rails_reads(sim: &Simulation) {
    let hosts = warm(sim, Kind::Get, MIB, 2);
    // What the first end now reads on the second rail takes a hundred times as long.
    sim.shape(hosts.hosts[1], 1, 1);
    let ([a, b], [to_b, _]) = (&hosts.ends, hosts.peers);
    let region = b.expose(4 * MIB, Permission::ReadOnly).unwrap();
    let get = a.iget(to_b, region.key().at(0), vec![0u8; 4 * MIB]);
    sim.run_for(Duration::from_micros(400));
    // The large one has a window on that rail, whose bind completes only behind those reads.
    let (start, sizes) = (sim.now(), [8, MIB, 9, 10]);
    let receives = sizes.map(|len| b.irecv(1, vec![0u8; len]));
    let _sends = sizes.map(|len| a.isend(to_b, 1, pattern(len as u64, len)));
    assert!(receives[3].wait_timeout(secs(1.0)));
    assert!(sim.now() - start < Duration::from_micros(100), "it took {:?}", sim.now() - start);
    assert!(!get.is_done() && !receives[1].is_done());
    for (receive, len) in receives.into_iter().zip(sizes) {
        let (status, bytes) = receive.wait();
        assert_eq!(status.unwrap().len, len);
        check(len as u64, &bytes);
    }
    get.wait().0.unwrap();
}

fn puts_land_in_order_and_a_notice_follows_every_stripe(sim: &Simulation) {
    const LEN: usize = 2 * MIB;
    for slow in [0, 1] {
        let hosts = warm(sim, Kind::Put, LEN, 1);
        sim.shape(hosts.hosts[0], slow, 5);
        let ([a, b], [peer, _]) = (&hosts.ends, hosts.peers);
        let region = b.expose(LEN, Permission::ReadWrite).unwrap();
        let (key, mut found, before) = (region.key(), vec![0; LEN], hosts.moved(1));
        // Each is cut elsewhere, so bytes that the first has on one rail the second has on the other.
        let first = a.iput(peer, key.at(0), pattern(1, LEN));
        let second = a.iput(peer, key.at(LEN / 2).notify(1), pattern(2, LEN / 2));
        b.recv(1, &mut []).unwrap();
        region.read(0, &mut found).unwrap();
        check(1, &found[..LEN / 2]);
        check(2, &found[LEN / 2..]);
        let third = a.iput(peer, key.at(0), pattern(3, LEN));
        let word = a.iput(peer, key.at(LEN - 8), pattern(4, 8));
        let get = a.iget(peer, key.at(0), vec![0u8; LEN]).wait().1;
        check(3, &get[..LEN - 8]);
        check(4, &get[LEN - 8..]);
        [first, second, third, word].into_iter().for_each(|put| _ = put.wait().0.unwrap());
        assert!(hosts.moved(1) > before);
    }
}

fn a_later_frame_does_not_vouch_for_a_stripe(sim: &Simulation) {
    let hosts = two_rails(sim, Endpoint::builder());
    drop(started(&hosts, Kind::Put));
    let ([a, b], [peer, _]) = (&hosts.ends, hosts.peers);
    let (region, mut found) = (b.expose(MIB, Permission::ReadWrite).unwrap(), vec![0; MIB]);
    sim.cut(hosts.hosts[0], 1, true);
    let put = a.iput(peer, region.key().at(0), pattern(1, MIB));
    sim.run_for(10 * SLOW);
    a.send(peer, 1, &[]).unwrap();
    b.recv(1, &mut []).unwrap();
    let (status, bytes) = put.wait();
    assert_eq!(status.unwrap_err(), AccessError::InDoubt.into());
    a.iput(peer, region.key().at(0).delivered(), bytes).wait().0.unwrap();
    region.read(0, &mut found).unwrap();
    check(1, &found);
}

fn stripes_that_are_cut_anew_find_their_registrations(sim: &Simulation) {
    testing::insist_on_caching(true);
    sim.model_links(LinkModel {
        round_trip: Duration::from_micros(5),
        registration: Duration::ZERO,
    });
    let builder = Endpoint::builder().cache_entries(1024);
    let hosts = Hosts::new(sim, Profile::Mlx5, &ports(&[100, 100]), builder, 0);
    let ([a, b], mut buffers) = (&hosts.ends, [pattern(1, 3 * MIB), vec![1; 3 * MIB]]);
    for turn in 0..60 {
        sim.shape(hosts.hosts[0], 1, 20 + turn * 7 % 60);
        let [from, into] = buffers;
        let (receive, send) = (b.irecv(1, into), a.isend(hosts.peers[0], 1, from));
        buffers = [send, receive].map(|request| request.wait().1);
    }
    check(1, &buffers[1]);
    for counters in hosts.ends.each_ref().map(Endpoint::counters) {
        // Without userfaultfd nothing is cached.
        let is_cached = counters.cache_entries > 0;
        assert!(
            counters.bytes_striped > 0 && (counters.registrations < 12 || !is_cached),
            "{counters}"
        );
    }
}

fn a_failed_rail_is_left_within_2_s_and_used_again_within_5(sim: &Simulation) {
    // Only the endpoint's own watch is quick enough, then.
    sim.never_give_up();
    let cases =
        [Kind::Send, Kind::Put, Kind::Get].into_iter().flat_map(|kind| [(kind, 0), (kind, 1)]);
    for (turn, (kind, rail)) in cases.flat_map(|case| [case; 2]).enumerate() {
        let network = [0, ONE_SUBNET][turn / 2 % 3 % 2];
        let (ports, builder) =
            ([network, network + 1].map(Port::on), Endpoint::builder().supervised(true));
        let hosts = Hosts::new(sim, Profile::Mlx5, &ports, builder, turn % 2);
        let mut stream = started(&hosts, kind);
        sim.cut(hosts.hosts[0], rail, true);
        // More than were under way, and than a rail that is still tried could have been spared.
        let enough = stream.done + 8;
        let left = stream.run(SLOW, |it| it.done >= enough);
        let (start, moved) = (sim.now(), hosts.moved(rail));
        stream.run(5 * SLOW, |_| sim.now() - start > secs(1.5 + 0.3 * turn as f64));
        assert_eq!(hosts.moved(rail), moved);
        sim.cut(hosts.hosts[0], rail, false);
        let back = stream.run(5 * SLOW, |_| hosts.moved(rail) > moved);
        println!("{kind:?}, rail {rail}: left in {left:.2?}, used again in {back:.2?}");
        assert!(left < secs(2.0) && back < secs(5.0), "{kind:?}, rail {rail}: {left:?}, {back:?}");
        let report = hosts.ends.each_ref().map(Endpoint::report).concat();
        assert!(report.contains(&format!("on sim{rail}, which began as")), "{report}");
        assert!(stream.doubts <= 1 && hosts.ends[0].counters().outages == 1, "{report}");
    }
}

fn small_messages_leave_a_failed_rail_within_2_s(sim: &Simulation) {
    sim.never_give_up();
    let hosts = Hosts::new(sim, Profile::Mlx5, &ports(&[10; 4]), Endpoint::builder(), 0);
    let (mut stream, start) = (Stream::new(&hosts, Kind::Send, 64, 1), sim.now());
    stream.run(SLOW, |_| sim.now() - start > secs(1.0));
    assert_eq!(hosts.ends[0].counters().rails_joined, 1);
    sim.cut(hosts.hosts[1], 0, true);
    let enough = stream.done + 2;
    assert!(stream.run(SLOW, |it| it.done >= enough) < secs(2.0));
}

/// It has the lower name, so its attempts would win against those that could succeed.
fn an_end_that_knows_only_a_dead_rail_gives_way(sim: &Simulation) {
    let hosts = [(); 2].map(|()| sim.host_on(Profile::Mlx5, &[0, 1]));
    let [a, b] = [0, 1].map(|rank| {
        let builder = Endpoint::builder().name(Name::new(1, rank));
        sim.open_on(hosts[rank as usize], builder).unwrap()
    });
    let port = b.address().sockets()[0].port();
    let peer = a.lookup(&hosts[1].addresses(0)[0].to_string(), port).unwrap();
    a.send(peer, 0, &[]).unwrap();
    b.recv(0, &mut []).unwrap();
    sim.cut(hosts[1], 0, true);
    let _sends = [(&a, peer), (&b, b.add_peer(&a.address()).unwrap())]
        .map(|(from, to)| from.isend(to, 1, pattern(1, 8)));
    sim.run_for(secs(20.0));
    for end in [&a, &b] {
        assert_eq!(end.counters().resumes, 1, "{}", end.report());
        check(1, &end.recv_vec(1).unwrap().1);
    }
}

fn the_last_rail_is_never_left_early(sim: &Simulation) {
    sim.never_give_up();
    let hosts = two_rails(sim, Endpoint::builder());
    let (mut stream, [here, there]) = (started(&hosts, Kind::Put), hosts.hosts);
    sim.partition(here, there);
    let start = sim.now();
    stream.run(SLOW, |_| sim.now() - start > secs(3.0));
    sim.heal(here, there);
    let enough = stream.done + 4;
    stream.run(SLOW, |it| it.done >= enough);
    assert_eq!((stream.doubts, hosts.ends[0].counters().outages), (0, 0));
}

fn a_rail_that_drops_full_packets_is_never_used(sim: &Simulation) {
    let hosts = two_rails(sim, Endpoint::builder());
    sim.limit_packets_on(hosts.hosts[1], 1, 1024);
    let (mut stream, start) = (Stream::new(&hosts, Kind::Put, 512 * KIB, 1), sim.now());
    stream.run(10 * SLOW, |_| sim.now() - start > secs(19.0));
    assert_eq!((stream.doubts, hosts.moved(1), hosts.ends[0].counters().outages), (0, 0, 0));
    let attempts = sim.calls(hosts.hosts[0], Call::Connect);
    assert!((3..10).contains(&attempts), "{attempts} attempts");
}

fn a_rail_that_keeps_failing_rests_ever_longer(sim: &Simulation) {
    let hosts = two_rails(sim, Endpoint::builder());
    let mut stream = started(&hosts, Kind::Get);
    // A handshake passes, and no read does.
    sim.limit_packets_on(hosts.hosts[1], 1, 4096);
    for _ in 0..4 {
        let start = sim.now();
        stream.run(10 * SLOW, |_| sim.now() - start > secs(15.0));
    }
    let outages = hosts.ends[0].counters().outages;
    assert!((3..=8).contains(&outages), "{outages} outages");
}

fn a_crash_is_noticed_at_once_on_several_rails(sim: &Simulation) {
    let hosts = two_rails(sim, Endpoint::builder().supervised(true));
    drop(started(&hosts, Kind::Send));
    let (Hosts { ends: [a, b], .. }, start) = (hosts, sim.now());
    testing::crash(b);
    sim.run_for(secs(1.0) - (sim.now() - start));
    assert_eq!(a.failed_peers().len(), 1);
}

fn a_device_or_an_address_keeps_an_endpoint_to_one_rail(sim: &Simulation) {
    for by_device in [true, false] {
        let [here, there] = [(); 2].map(|()| sim.host_on(Profile::Mlx5, &[0, 1]));
        let builder = match by_device {
            true => Endpoint::builder().device("sim1"),
            false => Endpoint::builder().listen((here.addresses(1)[0], 0).into()),
        };
        let ends = [(here, builder), (there, Endpoint::builder())];
        let ends = ends.map(|(host, builder)| sim.open_on(host, builder).unwrap());
        let peers = [1, 0].map(|other| ends[1 - other].add_peer(&ends[other].address()).unwrap());
        let hosts = Hosts { sim, hosts: [here, there], ends, peers };
        Stream::new(&hosts, Kind::Send, MIB, 2).run(SLOW, |it| it.done > 100);
        assert_eq!(hosts.hosts.map(|host| sim.calls(host, Call::Accept)), [0, 1]);
    }
}

fn side_links_need_the_job_key_and_end_with_an_idle_close(sim: &Simulation) {
    let builder = Endpoint::builder().key("the key of this job").private(true);
    let hosts = two_rails(sim, builder);
    drop(started(&hosts, Kind::Send));
    let ([a, b], links) = (&hosts.ends, || hosts.hosts.map(|host| sim.resources(host).links));
    // The recording is of the side link's handshake, whose epoch is still the connection's.
    let stranger = sim.open(Profile::Mlx5, Endpoint::builder()).unwrap();
    testing::replay(&stranger, b.address().sockets()[0], testing::last_handshake(a));
    sim.run_for(secs(1.0));
    let counters = b.counters();
    assert_eq!((counters.protocol_errors, counters.rails_joined, links()), (1, 1, [2, 2]));
    testing::close_idle(a, hosts.peers[0]);
    sim.run_for(secs(1.0));
    assert_eq!((links(), a.counters().outages, b.counters().outages), ([0, 0], 0, 0));
    drop(started(&hosts, Kind::Get));
}

fn side_links_stay_within_half_of_max_connections(sim: &Simulation) {
    let open = |rank, most| {
        let builder = Endpoint::builder().max_connections(most).name(Name::new(1, rank));
        sim.open_on(sim.host_on(Profile::Mlx5, &[0, 1]), builder).unwrap()
    };
    let (hub, spokes) = (open(0, 12), Vec::from_iter((1..=12).map(|rank| open(rank, 1024))));
    for (index, spoke) in spokes.iter().enumerate() {
        let (from, to) = if index % 2 == 0 { (&hub, spoke) } else { (spoke, &hub) };
        let send = from.isend(from.add_peer(&to.address()).unwrap(), 1, pattern(1, MIB));
        check(1, &to.recv_vec(1).unwrap().1);
        send.wait().0.unwrap();
        sim.run_for(SLOW);
    }
    let counters = hub.counters();
    assert_eq!((counters.rails_joined, counters.idle_closes, counters.outages), (6, 0, 0));
}
