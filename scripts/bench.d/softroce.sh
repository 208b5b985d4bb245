# shellcheck shell=bash
# shellcheck disable=SC2154 # out, log and cpus come from rounds.sh.
# The tool beside perftest and a loop on the ibverbs crate, on SoftRoCE in one guest.
# shellcheck source=scripts/bench.d/shared/programs.sh
. scripts/bench.d/shared/programs.sh

# shellcheck disable=SC2016 # The fields are awk's.
table() {
  local trips frames large
  trips=$(iterations 5000) frames=$(iterations 25600) large=$(iterations 80)
  local send_bw=(ib_send_bw once send_bw 0 figure perftest '$5 * 1e6' ib_send_bw -s 8 -I 220 -l 32 -N -n "$frames")
  local read_bw=(ib_read_bw once read_bw 0 figure perftest '$4' ib_read_bw -s 1048576 -N -n "$large")
  work '8 B latency' us 'at most' 1.05
  contender verbline once lat 0 median tool lat -s 8 -n "$trips"
  contender ib_send_lat once send_lat 0 figure perftest '$5' ib_send_lat -s 8 -I 220 -n "$trips"
  plain_loop median "lat:8:$trips"
  work '8 B message rate' messages/s 'at least' 10
  contender verbline once rate 0 messages_per_s tool bw -s 8 -n "$(iterations 500000)"
  contender "${send_bw[@]}"
  plain_loop messages_per_s "bw:8:$frames:128"
  work '8 B message rate, frame sharing off' messages/s
  contender verbline once unshared 0 messages_per_s unshared tool bw -s 8 -n "$frames"
  contender "${send_bw[@]}"
  work '1 MiB bandwidth' MiB/s 'at least' 0.97
  contender verbline once large 0 mib_per_s tool bw -s 1M -n "$large"
  contender "${read_bw[@]}"
  plain_loop mib_per_s "bw:1048576:$large:8"
  work '1 MiB from a reused Vec' MiB/s 'at least' 0.95
  contender verbline once heap 0 mib_per_s registering_once tool bw -s 1M --memory heap -t 4 -n "$large"
  contender 'a pool buffer' once pool 0 mib_per_s tool bw -s 1M --memory pool -t 4 -n "$large"
  work '1 MiB put' MiB/s 'at least' 0.9
  contender verbline once put 0 mib_per_s tool bw --op put -s 1M -n "$large"
  contender ib_write_bw once write_bw 0 figure perftest '$4' ib_write_bw -s 1048576 -N -n "$large"
  work '1 MiB get' MiB/s 'at least' 0.9
  contender verbline once get 0 mib_per_s tool bw --op get -s 1M -n "$large"
  contender "${read_bw[@]}"
}

# plain_loop FIELD TEST
plain_loop() {
  beside 'ibverbs crate' once "loop-$2" 0 "$1" timeout 60 taskset -c "${cpus[0]}" "$out/bin/ibverbs-loop" "${cpus[1]}" "$2"
}

unshared() { VERBLINE_FRAME_SHARING=0 "$@"; }

registering_once() {
  "$@"
  # One buffer at the sender and eight at the receiver.
  jq --exit-status '.counters.registrations <= 9' "$log.json" > /dev/null || die "a reused buffer was registered again"
}

# perftest AWK_EXPRESSION PROGRAM ARGUMENT...: prints one figure from the client's only row.
perftest() {
  local figure=$1 server
  shift
  timeout 60 taskset -c "${cpus[1]}" "$@" -R -F > "$log.server" 2>&1 &
  server=$!
  until rdma resource show cm_id | grep LISTEN > /dev/null; do
    kill -0 "$server" 2> /dev/null || die "$1 did not start: $(cat "$log.server")"
    sleep 0.1
  done
  if ! timeout 60 taskset -c "${cpus[0]}" "$@" -R -F 192.0.2.1 > "$log" 2>&1; then
    kill "$server" 2> /dev/null || true
    die "$1 failed: $(cat "$log")"
  fi
  wait "$server" || die "$1's server failed: $(cat "$log.server")"
  awk "header && $figure > 0 { printf \"{\\\"figure\\\": %f}\\n\", $figure } header { exit } /#bytes/ { header = 1 }" "$log"
}

in_guest() {
  describe "perftest $({ ib_send_bw --version || true; } | sed 's/^Version: //')"
  run_rounds table
}

# It takes minutes and does not depend on Verbline, so it is kept in the cache.
build_plain_loop() {
  need_packages cmake make libnl-3-dev libnl-route-3-dev \
    && cargo build --release --locked --quiet --manifest-path benches/rivals/ibverbs/Cargo.toml --target-dir "$cache/ibverbs-loop" \
    && cp "$cache/ibverbs-loop/release/ibverbs-loop" "$out/bin/"
}

prepare() {
  (need_packages perftest) || say "could not install perftest"
  build_tool
  for_rival ibverbs-loop build_plain_loop
}

run() { run_in_guest; }
