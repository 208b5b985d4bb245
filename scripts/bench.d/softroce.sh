# shellcheck shell=bash
# shellcheck disable=SC2154 # out and log come from rounds.sh.
# The tool beside perftest, on SoftRoCE in one guest, and the programs in benches/.

# shellcheck disable=SC2016 # The fields are awk's.
table() {
  local large=(-n "$(iterations 150)")
  work '8 B latency' us 'at most' 1.2
  contender verbline tool latency_us.median lat -s 8 -n "$(iterations 10000)"
  contender ib_send_lat perftest '$5' ib_send_lat -s 8 -I 220 -n "$(iterations 10000)"
  work '8 B message rate' messages/s 'at least' 5
  contender verbline tool messages_per_s bw -s 8 -n "$(iterations 1000000)"
  contender ib_send_bw perftest '$5 * 1e6' ib_send_bw -s 8 -I 220 -l 32 -N -n "$(iterations 64000)"
  work '1 MiB bandwidth' MiB/s 'at least' 0.9
  contender verbline tool mib_per_s bw -s 1M --protocol zero-copy "${large[@]}"
  contender ib_read_bw perftest '$4' ib_read_bw -s 1048576 -N "${large[@]}"
  work '1 MiB from a reused Vec' MiB/s 'at least' 0.95
  contender verbline registering_once tool mib_per_s bw -s 1M --memory heap -t 4 "${large[@]}"
  contender pool tool mib_per_s bw -s 1M --memory pool -t 4 "${large[@]}"
  work '1 MiB put' MiB/s 'at least' 0.9
  contender verbline tool mib_per_s bw --op put -s 1M "${large[@]}"
  contender ib_write_bw perftest '$4' ib_write_bw -s 1048576 -N "${large[@]}"
  work '1 MiB get' MiB/s 'at least' 0.9
  contender verbline tool mib_per_s bw --op get -s 1M "${large[@]}"
  contender ib_read_bw perftest '$4' ib_read_bw -s 1048576 -N "${large[@]}"
}

# tool JQ_PATH ARGUMENT...
tool() {
  "$out/verbline" "${@:2}" --loopback --json > "$log.json"
  figure_of verbs "$1"
}

registering_once() {
  "$@"
  # One buffer at the sender and eight at the receiver.
  jq --exit-status '.counters.registrations <= 9' "$log.json" > /dev/null || die "a reused buffer was registered again"
}

# perftest AWK_EXPRESSION PROGRAM ARGUMENT...: prints one figure from the client's only row.
perftest() {
  local figure=$1 server
  shift
  "$@" -R -F > "$log.server" 2>&1 &
  server=$!
  until rdma resource show cm_id | grep LISTEN > /dev/null; do
    kill -0 "$server" 2> /dev/null || die "$1 did not start: $(cat "$log.server")"
    sleep 0.1
  done
  if ! "$@" -R -F 192.0.2.1 > "$log" 2>&1; then
    kill "$server" 2> /dev/null || true
    die "$1 failed: $(cat "$log")"
  fi
  wait "$server" || die "$1's server failed: $(cat "$log.server")"
  awk "header { printf \"%f\", $figure; exit } /#bytes/ { header = 1 }" "$log"
}

in_guest() {
  describe "perftest $({ ib_send_bw --version || true; } | sed 's/^Version: //')"
  run_rounds
  section 'Pinned memory per quiet connection: target at most 64 KiB' footprint
  section 'An idle wait: target under 1% of a core' idle
  section 'A strided 1 MiB message' crossover
}

# section HEADING PROGRAM: adds a program's own table to the end of the report.
section() { { printf '\n%s\n' "$1" && "$out/$2" | sed 's/^/  /'; } >> "$out/$part.more"; }

run() {
  local programs program name
  need_packages perftest
  programs=$(cargo_executables '.target.kind == ["bench"]' build --release --target-dir target --bench '*')
  while read -r program; do
    name=${program##*/}
    cp "$program" "$out/${name%-*}"
  done <<< "$programs"
  build_release
  cp target/release/verbline "$out/"
  run_rounds_in_guest
  section 'A message to oneself, without emulation' matching
}
