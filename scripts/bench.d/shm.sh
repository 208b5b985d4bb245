# shellcheck shell=bash
# shellcheck disable=SC2154 # out and log come from rounds.sh.
# The tool beside UCX and Open MPI, each on its own shared memory, with no emulation.
#
# All three have their two processes pinned to the same two CPUs, read a clock at each round trip
# and give the median, and reuse their buffers: one to send from, and one to receive into.

table() {
  local trips small large
  trips=$(iterations 500000) small=$(iterations 10000000) large=$(iterations 8000)
  work '8 B latency' us 'at most' 1.1
  contender verbline tool latency_us.median lat -s 8 -n "$trips"
  contender ucx_perftest ucx 2 -t tag_lat -s 8 -n "$trips"
  contender 'Open MPI' open_mpi latency_us.median "lat:8:$trips"
  work '8 B message rate' messages/s 'at least' 0.9
  contender verbline tool messages_per_s bw -s 8 -n "$small"
  contender ucx_perftest ucx 8 -t tag_bw -s 8 -O 128 -n "$small"
  contender 'Open MPI' open_mpi messages_per_s "bw:8:$small:128"
  work '1 MiB bandwidth' MiB/s 'at least' 0.9
  contender verbline tool mib_per_s bw -s 1M -n "$large"
  contender ucx_perftest ucx 6 -t tag_bw -s 1048576 -w 100 -n "$large"
  contender 'Open MPI' open_mpi mib_per_s "bw:1048576:$large:64"
  # A pool has huge pages, which the rivals' buffers lack, so ordinary memory is measured too.
  work '1 MiB from ordinary memory' MiB/s 'at least' 0.9
  contender verbline tool mib_per_s bw -s 1M --memory heap -n "$large"
  contender 'Open MPI' open_mpi mib_per_s "bw:1048576:$large:64"
}

# tool JQ_PATH ARGUMENT...
tool() {
  local client server=''
  VERBLINE_TRANSPORT=shm taskset -c "${cpus[0]}" "$out/verbline" "${@:2}" --loopback --json > "$log.json" &
  client=$!
  # The server inherits the client's CPU, and is moved as soon as it exists.
  until server=$(pgrep --parent "$client"); do kill -0 "$client" 2> /dev/null || break; done
  [ -z "$server" ] || taskset --all-tasks --pid -c "${cpus[1]}" "$server" > /dev/null
  wait "$client"
  [ -n "$server" ] || die "the run ended before its server could be pinned"
  figure_of shm "$1"
}

# ucx COLUMN ARGUMENT...: prints one column of the client's only row.
ucx() {
  local server port=$((20000 + RANDOM % 10000))
  local command=(env 'UCX_TLS=sm,self' timeout 60 "$mpich/bin/ucx_perftest" "${@:2}" -p "$port")
  "${command[@]}" -c "${cpus[1]}" >&2 &
  server=$!
  until ss --no-header --listening --tcp "sport = $port" | grep . > /dev/null; do
    kill -0 "$server" 2> /dev/null || die "its server did not start"
    sleep 0.02
  done
  "${command[@]}" -c "${cpus[0]}" -f -v 127.0.0.1 > "$log" || { kill "$server" 2> /dev/null; die "$(cat "$log")"; }
  wait "$server"
  tail -n 1 "$log" | cut -d , -f "$1"
}

# open_mpi JQ_PATH TEST
open_mpi() {
  timeout 60 "$openmpi/bin/mpiexec" --allow-run-as-root --oversubscribe --bind-to none \
    --mca pml ob1 --mca btl self,sm --mca mpi_yield_when_idle 0 \
    -n 1 taskset -c "${cpus[0]}" "$out/pair-openmpi" "$2" : -n 1 taskset -c "${cpus[1]}" "$out/pair-openmpi" "$2" \
    < /dev/null | jq --exit-status ".$1"
}

# Prints one CPU of each core that this process may use.
usable_cores() {
  local cpu core
  lscpu --parse=cpu,core | grep -v '^#' | while IFS=, read -r cpu core; do
    if taskset -c "$cpu" true 2> /dev/null; then echo "$core $cpu"; fi
  done | awk '!seen[$1]++ { print $2 }'
}

run() {
  need_packages iproute2 procps
  mapfile -t cpus < <(usable_cores)
  [ ${#cpus[@]} -ge 2 ] || die "the shm part needs two cores: leave it out on this machine"
  build_release
  cp target/release/verbline "$out/"
  describe "Shared memory on Linux $(uname -r), pinned to CPUs ${cpus[0]} and ${cpus[1]}"
  # A rival that cannot be installed then fails in each round, and is reported as missing.
  if mpich=$(mpich_prefix); then describe "$(conda_versions "$mpich" ucx)"; fi
  if openmpi=$(openmpi_prefix) && mpi_compile "$openmpi" benches/mpi/pair.c "$out/pair-openmpi"; then
    describe "$(conda_versions "$openmpi" openmpi)"
  fi
  run_rounds
}
