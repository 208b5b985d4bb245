//! The command line, which is judged before any device is opened.

use crate::process::{run, tool};
use crate::{HostTests, tests};

pub const TESTS: HostTests = tests![
    perftest_flags_and_size_spellings_are_accepted,
    a_bad_flag_gets_one_line_that_names_it,
    a_bad_flag_with_json_still_gives_one_document,
    a_bad_setting_names_its_variable_and_range,
    help_lists_every_documented_flag,
];

fn perftest_flags_and_size_spellings_are_accepted() {
    let sizes = ["0", "65536", "64k", "64K", "64KiB", "8M", "1GiB"]
        .map(|size| format!("bw host -s {size}"));
    let others = [
        "bw host -a -n 5 -b -t 1 -p 1 --report_gbits --verify --protocol zero-copy --memory heap",
        "bw host --all --duration=0.5 --bidirectional --tx-depth=512 --port=65535 --protocol eager",
        "lat host --size=2 --iters=1000 --protocol auto --memory pool",
        "bw host --qp 4 --threads 2 --iov 3",
        "bw --max-clients 1 --max-memory 64G --max-duration 86400",
        "bw --once",
        "bw --transport verbs",
        "bw --loopback --transport=auto",
        "lat --loopback -D 3",
    ];
    for arguments in sizes.iter().map(String::as_str).chain(others) {
        // Getting as far as the device shows that the flags passed.
        run(&mut tool(&format!("{arguments} -d no-such-device"))).failed(1, &["no RDMA device"]);
    }
}

fn a_bad_flag_gets_one_line_that_names_it() {
    let cases: &[(&str, &[&str])] = &[
        ("bw --frobnicate", &["--frobnicate", "--help"]),
        ("bw --verfy", &["--verfy", "--verify"]),
        ("bandwidth", &["bandwidth", "--help"]),
        ("bw -s", &["--size", "value is required"]),
        ("bw -s 64q", &["64q", "64k"]),
        ("bw -s k", &["--size", "64k"]),
        ("bw -s 1.5M", &["1.5M", "whole"]),
        ("bw -s -1", &["'-1'", "--size"]),
        ("bw -s 2G", &["2G", "1 GiB"]),
        ("bw -s 18446744073709551615k", &["--size", "1 GiB"]),
        ("bw -n 0", &["--iters", "1 or more"]),
        ("bw -D 0", &["--duration", "seconds"]),
        ("bw -D nan", &["--duration", "seconds"]),
        ("bw -D 1e30", &["--duration", "seconds"]),
        ("bw -t 0", &["--tx-depth", "16384"]),
        ("bw -p 65536", &["--port", "65535"]),
        ("bw host -p 0", &["port 0", "server's port"]),
        ("bw host:7 -p 8", &["HOST", "--port"]),
        ("bw --protocol fast", &["fast", "auto, eager, zero-copy"]),
        ("bw --transport tcp", &["tcp", "auto, verbs, shm"]),
        ("bw --transport shm -d rxe0", &["drop -d", "--transport verbs"]),
        ("bw -n 5 -D 5", &["--iters", "--duration"]),
        ("bw -a -s 8", &["--all", "--size"]),
        ("bw host --once", &["HOST", "--once"]),
        ("bw host --loopback", &["HOST", "--loopback"]),
        ("bw one two", &["two"]),
        ("bw --op write", &["write", "send, put, get, atomic"]),
        ("bw --op put -b", &["-b", "--op send"]),
        ("bw --op atomic -s 16", &["atomic", "8 bytes"]),
        ("lat host -b", &["-b", "is for `verbline bw`"]),
        ("bw host -S 16", &["--sl", "15"]),
        ("bw host --tclass 256", &["--tclass", "255"]),
        ("bw --transport shm -x 3", &["-x", "--transport verbs"]),
        ("bw host --csv --plot a.png", &["a.png", ".svg"]),
        ("matrix -s 0", &["--size", "1 byte"]),
        ("matrix --threshold 101", &["--threshold", "100"]),
        ("compare a.json", &["B.json"]),
        ("doctor host:7 -p 8", &["HOST", "--port"]),
        ("bw -q 65", &["--connections", "64"]),
        ("bw -q 2 --threads 3", &["raise -q"]),
        ("bw --op put --iov 2", &["--iov", "--op send"]),
        ("bw --cpus 3-1", &["--cpus", "0,4-7"]),
        ("bw host --max-clients 2", &["HOST", "--max-clients"]),
        ("bw --max-memory lots", &["lots", "16GiB"]),
        ("bw host -R", &["perftest's -R", "drop it"]),
        ("bw host -aF", &["perftest's -F", "drop it"]),
        ("lat host -I 64", &["VERBLINE_INLINE_SIZE"]),
        ("bw host --mtu=4096", &["ip link set"]),
        ("bw host --limit_bw=90", &["verbline compare"]),
        ("lat -V", &["verbline --version"]),
        ("ib_write_bw host", &["verbline bw --op put"]),
    ];
    for (arguments, phrases) in cases {
        let outcome = run(&mut tool(arguments)).failed(2, phrases);
        assert!(outcome.stdout.is_empty(), "{outcome:#?}");
    }
}

fn a_bad_flag_with_json_still_gives_one_document() {
    let document = run(&mut tool("bw host -s huge --json")).failed(2, &["huge"]).json();
    assert_eq!(document["format"], 1);
    assert_eq!(document["verified"], false);
    assert!(document["error"].as_str().unwrap().contains("huge"));
}

fn a_bad_setting_names_its_variable_and_range() {
    run(tool("bw --loopback").env("VERBLINE_MAX_CREDITS", "1"))
        .failed(1, &["VERBLINE_MAX_CREDITS", "from 4"]);
}

fn help_lists_every_documented_flag() {
    let long_flags = |text: &str| -> std::collections::BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphabetic() && c != '-' && c != '_');
        words.filter(|word| word.starts_with("--") && word.len() > 3).map(String::from).collect()
    };
    let tables = |manual: &str| {
        let ours = manual.split("### Differences from perftest").next().unwrap();
        long_flags(&ours.lines().filter(|line| line.starts_with("| `-")).collect::<String>())
    };
    let help = |command: &str| {
        long_flags(&run(&mut tool(&format!("{command} --help"))).succeeded().stdout.join("\n"))
    };
    let shared = tables(include_str!("../../docs/tool.md"));
    assert_eq!(help("bw"), shared);
    for (command, manual) in [
        ("matrix", include_str!("../../docs/matrix.md")),
        ("compare", include_str!("../../docs/results.md")),
        ("doctor", include_str!("../../docs/diagnosis.md")),
        ("selftest", include_str!("../../docs/diagnosis.md")),
    ] {
        let undocumented = &(&help(command) - &shared) - &tables(manual);
        assert!(undocumented.is_empty(), "{command} has {undocumented:?}");
    }
}
