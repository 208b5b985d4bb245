//! The command line, which is judged before any device is opened.

use crate::process::{run, tool};
use crate::{HostTests, tests};

pub const TESTS: HostTests = tests![
    perftest_flags_and_size_spellings_are_accepted,
    a_bad_flag_gets_one_line_that_names_it,
    a_bad_flag_with_json_still_gives_one_document,
    a_bad_setting_names_its_variable_and_range,
    every_flag_of_perftest_works_is_harmless_or_is_refused_with_a_cure,
    harmless_flags_get_one_note,
    all_refusals_come_at_once,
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
        "bw host --op write -b --iov 2 -s 8,4k-1M",
        "lat host --op read -s2:64",
        "ib_read_bw -ab -n5 --report_gbit --use_hugepages host",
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
        ("bw --op copy", &["copy", "send, put, get, atomic"]),
        ("bw --op put --protocol eager", &["--protocol", "--op send"]),
        ("bw -s 1M-4k", &["1M-4k", "smaller size"]),
        ("bw -s 1,024", &["1,024", "write 1024"]),
        ("matrix --latency-threshold 0.5", &["--latency-threshold", "from 1 up"]),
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
        ("bw --op atomic --iov 2", &["--iov", "8 bytes"]),
        ("bw --cpus 3-1", &["--cpus", "0,4-7"]),
        ("bw host --max-clients 2", &["HOST", "--max-clients"]),
        ("bw --max-memory lots", &["lots", "16GiB"]),
        ("bw host -c UD", &["perftest's -c UD", "drop it"]),
        ("bw host -aFe", &["perftest's -e", "VERBLINE_SPIN_TIME"]),
        ("lat host -I 64", &["VERBLINE_INLINE_SIZE"]),
        ("bw host --mtu=4096", &["ip link set"]),
        ("bw host --limit_bw=90", &["verbline compare"]),
        ("lat -V", &["verbline --version"]),
        ("ib_copy_bw host", &["ib_copy_bw", "--help"]),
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

/// Each flag in the help of perftest 4.5's eight tests, in both spellings. `:` stands for a space.
const PERFTEST: &str = "-a --all -A:CMP_AND_SWAP --atomic_type=FETCH_AND_ADD -b --bidirectional -c:RC --connection=DC \
    -C --report-cycles -d:mlx5_0 --ib-dev=mlx5_0 -D:5 --duration:5 -e --events -f:1 --margin=0 -F --CPU-freq -g --mcg \
    -H --report-histogram -i:1 --ib-port=1 -I:64 --inline_size=0 -l:8 --post_list=8 -L:64 --hop_limit=1 -m:4096 --mtu=1024 \
    -M:ff::1 --MGID=ff::1 -n:1000 --iters=5 -N --noPeak -o:16 --outs=4 -O --dualport -p:7000 --port=7000 -q:2 --qp=1 \
    -Q:1 --cq-mod:100 -r:512 --rx-depth=8 -R --rdma_cm -s:8 --size=64K -S:3 --sl=3 -t:64 --tx-depth=1 -T:96 --tos=96 \
    -u:14 --qp-timeout=14 -U --report-unsorted -V --version -w:90 --limit_bw=90 -W:counters/x --report-counters=x \
    -x:3 --gid-index=3 -X:1 --vector=1 -y:5 --limit_msgrate=5 -z --com_rdma_cm --aes_block_size=512 --aes_xts \
    --burst_size=8 --cpu_util --credentials_path:a --data_enc_key_app_path:a --data_enc_keys_number=1 \
    --disable_pcie_relaxed --dlid:7 --dont_xchg_versions --encrypt_on_tx --force-link=IB --inline_recv=8 --ipv6 \
    --kek_path:a --latency_gap=5 --log_active_dci_streams=1 --log_dci_streams=1 --mmap-offset=0 --mmap=a --mr_per_qp \
    --odp --out_json --out_json_file=a --output=bandwidth --perform_warm_up --pkey_index=1 --rate_limit=5 \
    --rate_limit_type=SW --rate_units=g --recv_post_list=8 --report-both --report-per-port --report_gbits \
    --retry_count=7 --reversed --run_infinitely --sig_before --source_ip:192.0.2.1 --tclass=96 --typical_pkt_size=64 \
    --use-srq --use_hugepages --use_old_post_send --wait_destroy=1";

fn every_flag_of_perftest_works_is_harmless_or_is_refused_with_a_cure() {
    for (flag, test) in PERFTEST.split(' ').flat_map(|flag| [(flag, "bw"), (flag, "lat")]) {
        let flag = if flag.contains('=') { flag.into() } else { flag.replacen(':', " ", 1) };
        // The last flag ends the run at once, and would be swallowed if the first took a value too many.
        let outcome = run(&mut tool(&format!("{test} {flag} host --frobnicate")));
        let line = outcome.failed(2, &["'--frobnicate'"]).stderr.remove(0);
        let (verdict, rest) = line.split_once("unexpected argument '--frobnicate'").unwrap();
        let has_cure = [": use ", ": drop ", ": give ", ": see ", ": start ", ": save "]
            .iter()
            .any(|cure| verdict.contains(cure));
        let is_refused = verdict.starts_with("verbline: error: perftest's -") && has_cure;
        assert!(verdict == "verbline: error: " || is_refused, "{test} {flag}: {line}");
        assert_eq!(
            rest.matches("unexpected").count() + verdict.matches("unexpected").count(),
            0,
            "{line}"
        );
    }
}

fn harmless_flags_get_one_note() {
    let line = "ib_write_lat -RF -z -c RC -t 64 -n 5 --loopback --transport shm --json";
    let outcome = run(&mut tool(line)).succeeded();
    let [note] = &outcome.stderr[..] else { panic!("{outcome:#?}") };
    for flag in ["change nothing here: -R (", ", -F (", ", -z (", ", -c RC (", ", -t 64 ("] {
        assert!(note.contains(flag), "{note}");
    }
    let document = outcome.json();
    assert!(document["test"] == "lat" && document["op"] == "put", "{document}");
}

fn all_refusals_come_at_once() {
    let line = "bw -F -m 4096 -I 64 -T 256 --run_infinitely -q 100 host -c UC --op atomic -s 16 --protocol eager";
    let phrases =
        ["-m 4096", "-I 64", "'256'", "--run_infinitely", "'100'", "-c UC", "8 bytes", "--op send"];
    let outcome = run(&mut tool(line)).failed(2, &phrases);
    assert!(!outcome.stderr[0].contains("-F"), "{outcome:#?}");
}

fn help_lists_every_documented_flag() {
    let long_flags = |text: &str| -> std::collections::BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphabetic() && c != '-' && c != '_');
        words.filter(|word| word.starts_with("--") && word.len() > 3).map(String::from).collect()
    };
    let help = ["bw", "matrix", "compare", "selftest"]
        .map(|command| run(&mut tool(&format!("{command} --help"))).succeeded().stdout.join("\n"));
    let of_others = long_flags("--mpi --ntasks-per-node");
    let unknown = &(&long_flags(include_str!("../../docs/tool.md")) - &long_flags(&help.concat()))
        - &of_others;
    assert!(unknown.is_empty(), "docs/tool.md names {unknown:?}");
}
