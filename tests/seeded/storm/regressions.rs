//! Seeds that once failed, by the rule that they broke.
//!
//! A seed keeps its story only while the run and the library draw the same numbers, so each rule
//! of the library also has a directed test of the same name, here or in `tests/conformance`.

use std::time::Duration;

use verbline::Endpoint;
use verbline_kit::{Call, Profile, Simulation};

pub const SEEDS: &[(&str, &[u64])] = &[
    ("a_link_is_not_probed_before_it_is_established", &[321, 1236, 3657]),
    ("a_peer_that_never_saw_a_connection_learns_of_its_loss", &[1784, 2579, 6170]),
    ("a_stream_of_puts_holds_up_no_message", &[160_629]),
    ("silent_hosts_leave_send_buffers_to_the_others", &[443_622]),
    // These races have only their seeds.
    ("ends_that_both_give_way_try_the_same_rail_again", &[16_312, 42_445]),
    ("a_bind_may_be_told_before_its_side_link_has_joined", &[22_176]),
    // These were wrong in the simulator or in the oracle, and not in the library.
    ("a_short_outage_is_one_retry_however_many_reads_wait", &[98_525, 140_063, 274_713]),
    ("each_adapter_has_its_own_windows", &[295_837, 465_388]),
    ("a_stranger_may_reach_a_restarted_rank", &[131_402, 139_187, 184_535, 190_918]),
    ("a_second_adapter_may_fail_when_it_is_first_used", &[9874, 59_951, 97_947]),
    ("a_message_behind_an_agreed_close_is_still_to_come", &[47_372]),
    ("the_news_of_missed_messages_fails_a_dropped_send", &[70_751]),
    ("the_news_of_missed_messages_fails_an_injection", &[730_127, 942_072]),
    ("a_reply_during_a_removal_is_dropped", &[174]),
];

/// The queue pair breaks while its request is unanswered, and its flushed receives complete.
pub fn a_link_is_not_probed_before_it_is_established(seed: u64) {
    let sim = Simulation::new(seed);
    let [a, b] = [(); 2].map(|()| sim.open(Profile::Mlx5, Endpoint::builder()).unwrap());
    // Any connection keeps the service looking at all links.
    let third = sim.open(Profile::Mlx5, Endpoint::builder()).unwrap();
    a.send(a.add_peer(&third.address()).unwrap(), 0, &[]).unwrap();
    sim.delay_connections(sim.host_of(&b), Duration::from_secs(10));
    let _send = a.isend(a.add_peer(&b.address()).unwrap(), 0, vec![0u8; 8]);
    sim.run_for(Duration::from_millis(10));
    sim.fail_at(sim.host_of(&a), Call::Poll, 0);
    sim.run_for(Duration::from_secs(20));
    assert_eq!(sim.struck(sim.host_of(&a)), [Call::Poll]);
    assert!(a.counters().outages > 0, "the broken queue pair is noticed");
}
