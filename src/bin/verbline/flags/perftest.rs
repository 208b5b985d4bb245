//! perftest's command line, turned into this tool's: each of its flags works, changes nothing, or
//! is refused with what to do.

use std::ffi::OsString;

use clap::Command;

use self::Fate::{Becomes, Harmless, HarmlessIf, Refused};

enum Fate {
    /// For this reason.
    Harmless(&'static str),
    /// With this value. With any other it is refused, in these words.
    HarmlessIf(&'static str, &'static str),
    Becomes(&'static str),
    /// The rest of a sentence about it.
    Refused(&'static str),
}

/// The flags that we lack. A spelling that ends in `=` takes a value.
#[rustfmt::skip]
const FLAGS: &[(&str, Fate)] = &[
    ("-R --rdma_cm -z --com_rdma_cm --comm_rdma_cm", Harmless("the connection manager is always used")),
    ("-F --CPU-freq", Harmless("times do not depend on the CPU's frequency")),
    ("-N --noPeak --no-peak", Harmless("no peak is computed")),
    ("-l= --post_list= --recv_post_list= -Q= --cq-mod=", Harmless("work is always chained and signalled in batches")),
    ("--cpu_util", Harmless("every row gives the CPU use")),
    ("--ipv6 --ipv6-addr --force-link=", Harmless("the server's address decides")),
    ("--mr_per_qp", Harmless("each connection has its own memory")),
    ("--dont_xchg_versions --use_old_post_send --inline_recv= --wait_destroy= -X= --vector=", Harmless("the library decides")),
    ("-c= --connection=", HarmlessIf("RC", "has no counterpart, as every connection is RC: drop it")),
    ("-A= --atomic_type=", HarmlessIf("FETCH_AND_ADD", "has no counterpart, as --op atomic is a fetch-add: drop it")),
    ("-f= --margin=", HarmlessIf("0", "has no counterpart, as the whole run counts: use a longer -D")),
    ("--pkey_index=", HarmlessIf("0", "has no counterpart: give the server's IP address in that partition")),
    ("--use_hugepages", Becomes("--memory=pool")),
    ("-m= --mtu=", Refused("has no counterpart, as the route decides the MTU: use `ip link set IFACE mtu BYTES`")),
    ("-I= --inline_size=", Refused("is a setting here: use VERBLINE_INLINE_SIZE=BYTES")),
    ("-r= --rx-depth=", Refused("is a setting here: use VERBLINE_MAX_CREDITS=COUNT")),
    ("-o= --outs=", Refused("is a setting here: use VERBLINE_MAX_READS=COUNT")),
    ("-e --events", Refused("is a setting here: use VERBLINE_SPIN_TIME=0")),
    ("-u= --qp-timeout= --retry_count=", Refused("has no counterpart: use VERBLINE_PEER_TIMEOUT=SECONDS")),
    ("--perform_warm_up", Refused("has no counterpart, as the whole run counts: use a longer -D")),
    ("-H --report-histogram -U --report-unsorted", Refused("has no counterpart, as `verbline lat` gives the quantiles: drop it")),
    ("-C --report-cycles", Refused("has no counterpart, as times are in microseconds: drop it")),
    ("-g --mcg -M= --MGID=", Refused("has no counterpart, as there is no multicast: use `verbline matrix` for many hosts")),
    ("-O --dualport --report-per-port", Refused("has no counterpart: start one client for each port, with -i")),
    ("--run_infinitely", Refused("has no counterpart: use a long -D, and end it with Ctrl-C")),
    ("--out_json --out_json_file= --output=", Refused("has another name: use --json or --csv, and redirect the output")),
    ("--report-both", Refused("has no counterpart, as -b gives the sum: drop it")),
    ("--reversed", Refused("has no counterpart: use --op read, or swap the hosts")),
    ("--use-srq", Refused("has no counterpart, as each connection has its own receive queue: drop it")),
    ("--source_ip= --bind_source_ip=", Refused("has no counterpart: use -x with that address's GID index")),
    ("--pin_cores= --numa_node=", Refused("has another name: use --cpus LIST")),
    ("--use_cuda= --use_cuda_bus_id= --use_cuda_dmabuf --use_rocm= --odp --mmap= --mmap-offset=", Refused("has no counterpart, as only ordinary host memory is supported: see --memory")),
    ("--rate_limit= --burst_size= --rate_units= --rate_limit_type= --typical_pkt_size= --latency_gap=", Refused("has no counterpart: use a lower -t, or shape the link with `tc`")),
    ("-w= --limit_bw= -y= --limit_msgrate=", Refused("has no counterpart: save runs with --json, and use `verbline compare --max-regression`")),
    ("-W= --report-counters=", Refused("has no counterpart: use --json for the library's counters, and `rdma statistic` for the adapter's")),
    ("-L= --hop_limit= --dlid=", Refused("has no counterpart, as the route decides: give the server's IP address on the network that you want")),
    ("--aes_xts --aes_block_size= --encrypt_on_tx --sig_before --credentials_path= --kek_path= --data_enc_key_app_path= --data_enc_keys_number=", Refused("has no counterpart, as nothing is encrypted: drop it")),
    ("--disable_pcie_relaxed --log_dci_streams= --log_active_dci_streams=", Refused("has no counterpart: drop it")),
    ("-V --version", Refused("takes no subcommand here: use `verbline --version`")),
];

/// `bw` has these, and `lat` does not.
#[rustfmt::skip]
const STREAM_FLAGS: &[(&str, Fate)] = &[
    ("-t= --tx-depth=", Harmless("`lat` sends one message at a time")),
    ("-q= --qp= --connections= --threads=", HarmlessIf("1", FOR_BW)),
    ("-b --bidirectional", Refused(FOR_BW)),
];
const FOR_BW: &str = "is for `verbline bw`, as `lat` sends one message at a time: drop it";

/// The long flags that both tools have. perftest takes any start of a flag that is no other's.
const SHARED: &str = "--all --bidirectional --duration --gid-index --ib-dev --ib-port --iters --port --qp --report_gbits --size --sl --tclass --tos --tx-depth";

/// The command line of `bw` or `lat`, sorted.
#[derive(Default)]
pub struct Sorted {
    /// The program and the subcommand.
    pub command: Vec<OsString>,
    /// The tool's own arguments, each flag with its value.
    pub own: Vec<Vec<OsString>>,
    /// Each flag that changes nothing, with the reason.
    pub harmless: Vec<String>,
    pub refusals: Vec<String>,
}

/// `None` unless the subcommand is `bw`, `lat`, or one of perftest's programs.
pub fn sort(grammar: &Command, arguments: &[OsString]) -> Option<Sorted> {
    let [program, name, rest @ ..] = arguments else { return None };
    let (test, op) = test_and_op(name.to_str()?)?;
    let command = grammar.find_subcommand(test)?;
    let mut sorted = Sorted { command: vec![program.clone(), test.into()], ..Sorted::default() };
    sorted.own.extend(op.map(|op| vec![format!("--op={op}").into()]));
    let mut words = rest.iter().cloned();
    while let Some(word) = words.next() {
        match word.to_str() {
            Some("--") => sorted.own.push([word].into_iter().chain(&mut words).collect()),
            Some(long) if long.starts_with("--") => {
                let (flag, value) = long.split_once('=').unzip();
                sorted.take(command, in_full(flag.unwrap_or(long)), value, &mut words);
            }
            Some(short) if short.starts_with('-') && short.len() > 1 => {
                for (at, letter) in short.char_indices().skip(1) {
                    let (flag, rest) = (format!("-{letter}"), &short[at + letter.len_utf8()..]);
                    let takes_rest = look_up(command, &flag).0 && !rest.is_empty();
                    let value = takes_rest.then(|| rest.strip_prefix('=').unwrap_or(rest));
                    sorted.take(command, &flag, value, &mut words);
                    if takes_rest {
                        break;
                    }
                }
            }
            _ => sorted.own.push(vec![word]),
        }
    }
    Some(sorted)
}

impl Sorted {
    /// Sorts one flag. Its value is `attached`, or else the next of the `words`.
    fn take(
        &mut self,
        command: &Command,
        flag: &str,
        attached: Option<&str>,
        words: &mut (impl Iterator<Item = OsString> + Clone),
    ) {
        let (takes_value, fate) = look_up(command, flag);
        // A forgotten value must not swallow the next flag.
        let is_value =
            |word: OsString| !matches!(word.as_encoded_bytes(), [b'-', b'-' | b'A'..=b'z', ..]);
        let follows =
            takes_value && attached.is_none() && words.clone().next().is_some_and(is_value);
        let next = follows.then(|| words.next()).flatten();
        let value = attached.or(next.as_ref().and_then(|word| word.to_str())).unwrap_or_default();
        let typed = format!("{flag} {value}").trim_end().to_owned();
        match fate {
            None => {
                let flag = attached.map_or(flag.into(), |value| format!("{flag}={value}"));
                self.own.push([flag.into()].into_iter().chain(next).collect());
            }
            Some(Becomes(ours)) => self.own.push(vec![ours.into()]),
            Some(Harmless(reason)) => self.harmless.push(format!("{typed} ({reason})")),
            Some(HarmlessIf(only, _)) if value.eq_ignore_ascii_case(only) => {
                self.harmless.push(format!("{typed} (it is always so)"));
            }
            Some(Refused(advice) | HarmlessIf(_, advice)) => {
                self.refusals.push(format!("perftest's {typed} {advice}"));
            }
        }
    }
}

/// Whether a flag takes a value, and its fate if it is perftest's alone.
fn look_up(command: &Command, flag: &str) -> (bool, Option<&'static Fate>) {
    let is_named = |argument: &&clap::Arg| {
        let longs = argument.get_long_and_visible_aliases().unwrap_or_default();
        let short = argument.get_short().map(|letter| format!("-{letter}"));
        longs.iter().map(|long| format!("--{long}")).chain(short).any(|name| name == flag)
    };
    if let Some(own) = command.get_arguments().find(is_named) {
        return (own.get_action().takes_values(), None);
    }
    let found = spellings().find(|(name, ..)| *name == flag);
    found.map_or((false, None), |(_, takes_value, fate)| (takes_value, Some(fate)))
}

fn spellings() -> impl Iterator<Item = (&'static str, bool, &'static Fate)> {
    FLAGS.iter().chain(STREAM_FLAGS).flat_map(|(names, fate)| {
        names.split(' ').map(move |name| (name.trim_end_matches('='), name.ends_with('='), fate))
    })
}

/// `--report_gbits` for `--report_gbit`.
fn in_full(start: &str) -> &str {
    let names = spellings().map(|(name, ..)| name).chain(SHARED.split(' '));
    let mut names = names.filter(|name| name.starts_with(start));
    names.next().filter(|first| names.all(|name| name == *first)).unwrap_or(start)
}

/// The subcommand and the `--op` that a word such as `bw` or `ib_write_bw` stands for.
fn test_and_op(name: &str) -> Option<(&str, Option<&str>)> {
    let (op, test) = name.strip_prefix("ib_").unwrap_or(name).split_once('_').unzip();
    let test = test.unwrap_or(name);
    let is_known = op.is_none_or(|op| ["send", "write", "read", "atomic"].contains(&op));
    (is_known && ["bw", "lat"].contains(&test)).then_some((test, op.filter(|&op| op != "send")))
}
