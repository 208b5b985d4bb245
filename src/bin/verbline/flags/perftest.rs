//! What to use in place of a flag or a program of perftest's that this tool lacks.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};

/// The spellings of each flag, and the rest of a sentence about it.
#[rustfmt::skip]
const FLAGS: &[(&str, &str)] = &[
    ("-R --rdma_cm -z --com_rdma_cm --comm_rdma_cm", "is not needed, as the connection manager is always used: drop it"),
    ("-F --CPU-freq", "is not needed, as times do not depend on the CPU's frequency: drop it"),
    ("-c --connection", "has no counterpart, as every connection is RC: drop it"),
    ("-m --mtu", "has no counterpart, as the route decides the MTU: use `ip link set IFACE mtu BYTES`"),
    ("-I --inline_size", "is a setting here: use VERBLINE_INLINE_SIZE=BYTES"),
    ("-r --rx-depth", "is a setting here: use VERBLINE_MAX_CREDITS=COUNT"),
    ("-o --outs", "is a setting here: use VERBLINE_MAX_READS=COUNT"),
    ("-e --events -X --vector", "is a setting here: use VERBLINE_SPIN_TIME=0"),
    ("-u --qp-timeout --retry_count", "has no counterpart: use VERBLINE_PEER_TIMEOUT=SECONDS"),
    ("-l --post_list --recv_post_list -Q --cq-mod", "is not needed, as work is chained and signalled in batches: use -t for the depth"),
    ("-N --noPeak --no-peak", "is not needed, as no peak is computed: drop it"),
    ("-f --margin --perform_warm_up", "has no counterpart, as the whole run counts: use a longer -D"),
    ("-H --report-histogram -U --report-unsorted", "has no counterpart: `verbline lat` gives the quantiles"),
    ("-C --report-cycles", "has no counterpart, as times are in microseconds: drop it"),
    ("-A --atomic_type", "has no counterpart: use --op atomic, which is a fetch-add"),
    ("-g --mcg -M --MGID", "has no counterpart, as there is no multicast: use `verbline matrix` for many hosts"),
    ("-O --dualport --report-per-port", "has no counterpart: start one client for each port, with -i"),
    ("--cpu_util", "is not needed, as every row gives the CPU use: drop it"),
    ("--run_infinitely", "has no counterpart: use a long -D, and end it with Ctrl-C"),
    ("--out_json --out_json_file --output", "has another name: use --json or --csv"),
    ("--report-both", "has no counterpart, as -b gives the sum: drop it"),
    ("--reversed", "has no counterpart: use --op get, or swap the hosts"),
    ("--use_hugepages", "has another name: use --memory pool"),
    ("--mr_per_qp --use-srq --dont_xchg_versions --ipv6 --ipv6-addr --force-link --use_old_post_send --inline_recv --wait_destroy", "is not needed: drop it"),
    ("--source_ip --bind_source_ip", "has no counterpart: use -x with that address's GID index"),
    ("--pin_cores --numa_node", "has another name: use --cpus LIST"),
    ("--use_cuda --use_rocm --odp --mmap --mmap-offset", "has no counterpart, as only ordinary host memory is supported: see --memory"),
    ("--rate_limit --burst_size --rate_units --rate_limit_type --typical_pkt_size --latency_gap", "has no counterpart: use a lower -t, or shape the link with `tc`"),
    ("-w --limit_bw -y --limit_msgrate", "has no counterpart: save runs with --json, and use `verbline compare --max-regression`"),
    ("-W --report-counters", "has no counterpart: --json has the library's counters, and `rdma statistic` the adapter's"),
    ("-L --hop_limit --dlid --pkey_index", "has no counterpart, as the route decides: give the server's IP address on the network that you want"),
    ("--disable_pcie_relaxed --aes_block_size --log_dci_streams --log_active_dci_streams", "has no counterpart: drop it"),
    ("-V --version", "takes no subcommand here: use `verbline --version`"),
];

/// These exist, but not for `lat`.
const STREAM_FLAGS: &str = "-b --bidirectional -t --tx-depth -q --qp --connections --threads";

/// A better line than clap's, if the mistake is a habit from perftest.
pub fn advice(error: &clap::Error, arguments: &[OsString]) -> Option<String> {
    if error.kind() == ErrorKind::InvalidSubcommand {
        return program(&error.get(ContextKind::InvalidSubcommand)?.to_string());
    }
    let command = arguments.get(1)?.to_str().filter(|name| ["bw", "lat"].contains(name))?;
    let flag = error.get(ContextKind::InvalidArg)?.to_string();
    let is_among = |spellings: &str| {
        error.kind() == ErrorKind::UnknownArgument && spellings.split(' ').any(|one| one == flag)
    };
    if command == "lat" && is_among(STREAM_FLAGS) {
        return Some(format!("{flag} is for `verbline bw`, as `lat` sends one message at a time"));
    }
    let (_, advice) = FLAGS.iter().find(|(spellings, _)| is_among(spellings))?;
    Some(format!("perftest's {flag} {advice}"))
}

fn program(name: &str) -> Option<String> {
    let (verb, test) = name.trim_start_matches("ib_").split_once('_')?;
    let op = match verb {
        "send" => "",
        "write" => " --op put",
        "read" => " --op get",
        "atomic" => " --op atomic",
        _ => return None,
    };
    ["bw", "lat"].contains(&test).then(|| format!("for {name}, use `verbline {test}{op}`"))
}
