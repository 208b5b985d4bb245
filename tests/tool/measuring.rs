//! Runs that succeed: the flags do what they say, and the figures agree with the counters.

use serde_json::{Value, json};

use crate::process::{Device, assert_near, number, run};
use crate::relay::relayed;
use crate::{DeviceTests, tests};

pub const TESTS: DeviceTests = tests![
    a_verified_sweep_has_every_size_from_2_bytes_to_8_mib,
    the_eager_protocol_copies_a_large_message,
    sends_are_batched_to_the_chosen_depth,
    empty_and_odd_sizes_are_verified,
    a_bidirectional_run_reports_the_sum,
    puts_and_gets_are_verified_and_use_an_adapter_if_any,
    puts_and_gets_run_both_ways_and_in_pieces,
    atomics_are_counted_and_checked,
    a_duration_is_kept_to,
    a_count_is_kept_to_at_any_depth,
    pieces_travel_on_several_connections,
    latency_is_half_a_round_trip,
    bytes_count_when_the_receiver_has_them,
    verify_catches_one_wrong_byte_in_either_direction,
];
pub const SHM_TESTS: DeviceTests = tests![every_operation_runs_on_several_connections];
/// These need one process to read another's memory, which a kernel may forbid on shared memory.
pub const READING_TESTS: DeviceTests = tests![
    the_zero_copy_protocol_reads_a_small_message,
    the_auto_protocol_chooses_by_size,
    a_protocol_set_at_the_client_reaches_the_server,
    a_latency_sweep_is_verified_on_both_paths,
];
pub const PINNING_TESTS: DeviceTests = tests![
    heap_buffers_are_registered_and_pool_buffers_are_not,
    a_reused_heap_buffer_keeps_its_registration,
];
pub const IPV6_TESTS: DeviceTests = tests![a_server_is_reached_over_ipv6];

fn column(document: &Value, name: &str) -> Vec<f64> {
    document["results"].as_array().unwrap().iter().map(|row| number(&row[name])).collect()
}

pub fn counter(document: &Value, name: &str) -> f64 {
    number(&document["counters"][name])
}

/// Transfers opened to a reader, in whichever way the device allows. Shared memory opens nothing,
/// so there it is the transfers read.
fn exposures(document: &Value) -> f64 {
    assert_eq!(counter(document, "window_binds"), counter(document, "window_invalidations"));
    assert_eq!(counter(document, "regions_exposed"), counter(document, "regions_revoked"));
    counter(document, "window_binds")
        + counter(document, "regions_exposed")
        + counter(document, "shm_reads")
}

fn reads(document: &Value) -> f64 {
    counter(document, "rdma_reads") + counter(document, "shm_reads")
}

/// Checks that so many messages of 1 KiB were exposed and read. On shared memory one may be piped
/// instead, which both ends count, or be read while its sender pipes it in vain.
#[track_caller]
fn assert_zero_copy(document: &Value, messages: f64) {
    let piped = counter(document, "shm_bytes_piped") / 2048.0;
    for count in [exposures(document), reads(document)] {
        assert!(count <= messages && count + piped >= messages, "{document}");
    }
}

pub fn sweep() -> Vec<f64> {
    (1..=23).map(|shift| f64::from(1 << shift)).collect()
}

fn a_verified_sweep_has_every_size_from_2_bytes_to_8_mib(device: &Device) {
    let document = device.measure("bw -a -n 3 --verify");
    assert_eq!(document["verified"], true);
    assert_eq!(column(&document, "size"), sweep());
    assert_eq!(column(&document, "iterations"), [3.0; 23]);
    assert!(counter(&document, "bytes_received") >= 3.0 * sweep().iter().sum::<f64>());
}

fn puts_and_gets_are_verified_and_use_an_adapter_if_any(device: &Device) {
    for (op, done, work) in [("put", "puts", "rdma_writes"), ("get", "gets", "rdma_reads")] {
        for run in ["bw -s 100 -t 4", "bw -s 256k -t 3", "lat -s 0"] {
            let document = device.measure(&format!("{run} -n 10 --op {op} --verify"));
            assert_eq!((&document["op"], &document["verified"]), (&json!(op), &json!(true)));
            let pieces = if *device == Device::Shm || column(&document, "size") == [0.0] {
                0.0
            } else {
                10.0
            };
            assert_eq!((counter(&document, done), counter(&document, work)), (10.0, pieces));
        }
    }
}

fn puts_and_gets_run_both_ways_and_in_pieces(device: &Device) {
    for (op, done) in [("write", "puts"), ("read", "gets")] {
        let document =
            device.measure(&format!("bw --op {op} -b --iov 3 -s 1000,5000 -t 4 -n 10 --verify"));
        assert_eq!(
            (&document["verified"], column(&document, "size")),
            (&json!(true), vec![1e3, 5e3])
        );
        assert_eq!(
            (column(&document, "messages"), counter(&document, done)),
            (vec![20.0; 2], 40.0)
        );
    }
}

fn atomics_are_counted_and_checked(device: &Device) {
    let document = device.measure("bw --op atomic -n 300");
    assert_eq!(column(&document, "size"), [8.0]);
    let ways = ["rdma_atomics", "emulated_atomics", "shm_accesses"];
    assert_eq!(ways.map(|way| counter(&document, way)).iter().sum::<f64>(), 300.0);
}

fn a_reused_heap_buffer_keeps_its_registration(device: &Device) {
    // One buffer to send from, and two to receive into. On a busy machine a lookup may do without
    // the cache, so the exact count is left to the conformance suite.
    let document = device.measure("bw -s 1M -t 1 -n 12 --memory heap");
    let [fresh, reused] = ["registrations", "cache_hits"].map(|name| counter(&document, name));
    assert!(fresh >= 3.0 && reused > 0.0 && fresh + reused == 24.0, "{document}");
}

fn the_eager_protocol_copies_a_large_message(device: &Device) {
    let document = device.measure("bw -s 256k -n 8 --protocol eager --verify");
    assert_eq!((exposures(&document), reads(&document)), (0.0, 0.0));
    // Packed at one end and unpacked at the other, so this needs both ends' counters.
    assert!(counter(&document, "bytes_copied") >= f64::from(2 * 8 * (256 << 10)));
}

fn the_zero_copy_protocol_reads_a_small_message(device: &Device) {
    let document = device.measure("bw -s 1k -n 50 --protocol zero-copy --verify");
    assert_zero_copy(&document, 50.0);
}

fn the_auto_protocol_chooses_by_size(device: &Device) {
    assert_eq!(exposures(&device.measure("bw -s 1k -n 5 --protocol auto")), 0.0);
    let large = device.measure("bw -s 512k -n 5");
    assert!(exposures(&large) > 0.0 && reads(&large) > 0.0, "{large}");
    assert!(counter(&large, "bytes_copied") < 65536.0, "{large}");
}

fn a_protocol_set_at_the_client_reaches_the_server(device: &Device) {
    let server = device.serve("--once");
    let document =
        run(server.client("lat -s 1k -n 10 --json").env("VERBLINE_PROTOCOL", "zero-copy"))
            .succeeded()
            .json();
    assert_eq!(document["protocol"], "zero-copy");
    assert_zero_copy(&document, 20.0);
    server.process.finish().succeeded();
}

fn sends_are_batched_to_the_chosen_depth(device: &Device) {
    let batched = device.measure("bw -s 8 -n 20000");
    // How many share a frame depends on the machine's speed. Sent one by one, none would.
    assert!(counter(&batched, "frames_sent") < 20_000.0, "{batched}");
    let single = device.measure("bw -s 64k -n 40 -t 1");
    assert_eq!(
        (column(&batched, "tx_depth"), column(&single, "tx_depth")),
        (vec![128.0], vec![1.0])
    );
    // An announcement and an acknowledgement each, with nothing to share their frames.
    assert!(counter(&single, "frames_sent") >= 80.0, "{single}");
}

fn empty_and_odd_sizes_are_verified(device: &Device) {
    for size in [0, 1, 4099, 100_003] {
        let document = device.measure(&format!("bw -s {size} -n 9 -t 2 --verify"));
        assert_eq!(
            (&document["verified"], column(&document, "size")),
            (&json!(true), vec![f64::from(size)])
        );
    }
}

fn heap_buffers_are_registered_and_pool_buffers_are_not(device: &Device) {
    let [pool, heap] = ["pool", "heap"].map(|memory| {
        let document = device.measure(&format!("bw -s 128k -n 40 --verify --memory {memory}"));
        assert_eq!(
            (&document["memory"], &document["server_memory"]),
            (&json!(memory), &json!(memory))
        );
        counter(&document, "registrations")
    });
    assert!(
        pool < 40.0 && heap >= 40.0,
        "{pool} registrations from the pool and {heap} from the heap"
    );
}

fn a_bidirectional_run_reports_the_sum(device: &Device) {
    for (size, count) in [(8, 3000), (256 << 10, 20)] {
        let document = device.measure(&format!("bw -b -s {size} -n {count} --verify"));
        let row = &document["results"][0];
        let bytes = f64::from(2 * count * size);
        assert_eq!((&row["iterations"], &row["messages"]), (&json!(count), &json!(2 * count)));
        assert_near(number(&row["mib_per_s"]) * number(&row["seconds"]) * 1048576.0, bytes, 1e-9);
        assert!(counter(&document, "bytes_received") >= bytes);
    }
}

fn a_duration_is_kept_to(device: &Device) {
    // Longer than the default, so that ignoring the flag shows.
    for test in ["bw -s 4k", "bw -b -s 64k", "lat", "bw -s 8 --op put"] {
        let document = device.measure(&format!("{test} -D 1.2 --verify"));
        let row = &document["results"][0];
        assert!(number(&row["seconds"]) >= 1.2, "{row}");
        let delivered = counter(&document, "messages_received") + counter(&document, "puts");
        assert!(delivered >= number(&row["messages"]), "{document}");
    }
}

fn a_count_is_kept_to_at_any_depth(device: &Device) {
    for (run, count) in [("bw -t 1", 257), ("bw -t 7", 300), ("bw -b -t 200", 1), ("lat", 2)] {
        let document = device.measure(&format!("{run} -s 8 -n {count}"));
        assert_eq!(column(&document, "iterations"), [f64::from(count)], "{run}");
        assert!(counter(&document, "messages_received") >= column(&document, "messages")[0]);
    }
}

fn pieces_travel_on_several_connections(device: &Device) {
    let server = device.serve("");
    let arguments = "bw -b -s 100003 -n 4 -q 3 --threads 2 --iov 7 --verify --json";
    let document = run(&mut server.client(arguments)).succeeded().json();
    assert_eq!((&document["verified"], column(&document, "messages")), (&json!(true), vec![24.0]));
    // Both ends of each, and the client's end of the one to the door.
    assert_eq!(counter(&document, "connections"), 7.0);
    // Pieces this short are packed, where one buffer would have been read in place.
    assert!(counter(&document, "bytes_copied") >= 24.0 * 100_003.0, "{document}");
}

fn every_operation_runs_on_several_connections(device: &Device) {
    for (op, done) in [("send", "messages_received"), ("put", "puts"), ("get", "gets")] {
        for shape in ["-q 4", "--threads 4"] {
            let document = device.measure(&format!("bw --op {op} {shape} -n 20 -s 1k --verify"));
            assert_eq!(column(&document, "iterations"), [80.0]);
            assert!(counter(&document, done) >= 80.0 && counter(&document, "connections") == 8.0);
        }
    }
    assert_eq!(counter(&device.measure("bw --op atomic -q 2 -n 9"), "shm_accesses"), 18.0);
    assert_eq!(counter(&device.measure("bw --op atomic -b -q 2 -n 9"), "shm_accesses"), 36.0);
    // By time, each end stops each connection when it will, and no end may wait for another's turn.
    let document = device.measure("bw --op put -b -q 3 -t 2 -s 1k -D 0.05 --verify");
    assert_eq!(column(&document, "messages"), [counter(&document, "puts")]);
}

fn latency_is_half_a_round_trip(device: &Device) {
    let document = device.measure("lat -n 300");
    let row = &document["results"][0];
    assert_eq!(
        (&row["size"], &row["iterations"], &row["messages"]),
        (&json!(2), &json!(300), &json!(600))
    );
    let quantiles =
        ["min", "median", "p99", "p999", "max"].map(|name| number(&row["latency_us"][name]));
    assert!(quantiles[0] > 0.0 && quantiles.is_sorted(), "{row}");
    assert_near(number(&row["latency_us"]["mean"]) * 600.0, number(&row["seconds"]) * 1e6, 0.01);
}

fn a_latency_sweep_is_verified_on_both_paths(device: &Device) {
    let document = device.measure("lat -a -n 1 --verify");
    assert_eq!(document["verified"], true);
    assert_eq!(column(&document, "size"), sweep());
    assert!(exposures(&document) > 0.0);
}

fn a_server_is_reached_over_ipv6(device: &Device) {
    let server = device.serve("--once");
    let host =
        server.hosts.iter().find(|host| host.is_ipv6()).expect("the device has an IPv6 address");
    let document = device
        .run(&format!("bw {host} -p {} -n 10 --verify --json", server.port))
        .succeeded()
        .json();
    assert_eq!(document["verified"], true);
    assert_eq!(document["server"], format!("[{host}]:{}", server.port));
    server.process.finish().succeeded();
}

/// Every send completes at once, and the last message then sits in the relay.
fn bytes_count_when_the_receiver_has_them(device: &Device) {
    let server = device.serve("--once");
    let mut seen = 0;
    let outcome = relayed(device, &server, "bw -s 1001 -n 3 --json", |message| {
        seen += usize::from(message.bytes.len() == 1001);
        if message.bytes.len() == 1001 && seen == 3 {
            std::thread::sleep(std::time::Duration::from_secs(2));
        }
    });
    let row = &outcome.succeeded().json()["results"][0];
    assert!(number(&row["seconds"]) >= 2.0 && number(&row["messages_per_s"]) <= 1.5, "{row}");
}

fn verify_catches_one_wrong_byte_in_either_direction(device: &Device) {
    for (test, size, from_client) in
        [("bw", 100_003, true), ("bw -b", 1001, false), ("lat", 1001, false)]
    {
        let server = device.serve("--once");
        let mut seen = 0;
        let outcome = relayed(
            device,
            &server,
            &format!("{test} -s {size} -n 5 --verify --json"),
            |message| {
                if message.from_client == from_client && message.bytes.len() == size {
                    // The last byte of the last message is the easiest to overlook.
                    message.bytes[size - 1] ^= u8::from(seen == 4);
                    seen += 1;
                }
            },
        );
        let complaint = format!("verification failed: byte {} of message 4", size - 1);
        let document = outcome.failed(1, &[&complaint]).json();
        assert_eq!((&document["verified"], &document["results"]), (&json!(false), &json!([])));
        let server = server.process.finish();
        assert!(
            server.code == Some(1) && server.stderr.last().unwrap().contains(&complaint),
            "{server:#?}"
        );
    }
}
