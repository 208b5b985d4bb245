# shellcheck shell=bash
# shellcheck disable=SC2154 # out and cpus come from rounds.sh.
# The rows of benches/loads that run on both transports. Each is set against a lighter load.

prepare() {
  build_release --package verbline --package verbline-loads --bin loads
  cp target/release/loads "$out/bin/"
}

# load FIELD LOAD COUNT
load() {
  once "$2-$3" 0 "$1" timeout 120 "$out/bin/loads" "${cpus[0]}" "${cpus[1]}" "$(iterations 600)" "$2" "$3"
}

# connecting RANKS
connecting() {
  work 'opening an endpoint' us
  contender verbline load open_us connect 2
  work 'the first message, with its connection' us
  contender verbline load connect_us connect 2
  work "connecting $1 ranks all-to-all" us
  contender verbline load connect_us connect "$1"
}

mixed_sizes() {
  local figure
  for figure in median p99; do
    work "8 B latency beside 1 MiB messages, $figure" us
    contender verbline load "${figure}_us" bulk 4
    contender alone load "${figure}_us" bulk 0
  done
  work 'those 1 MiB messages' MiB/s
  contender verbline load mib_per_s bulk 4
}

crowded_cores() {
  local figure
  for figure in mean p99; do
    work "a sum over four ranks on two cores, $figure" us
    contender verbline load "${figure}_us" crowd 4
    contender 'two ranks' load "${figure}_us" crowd 2
  done
}
