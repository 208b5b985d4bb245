# shellcheck shell=bash
# shellcheck disable=SC2154 # out, log and round come from rounds.sh.
# One MPI program and one MPICH build on three network stacks, on SoftRoCE in one guest.

table() {
  work '8 B latency' us 'at most' 1.0
  stacks 0 latency_us.median
  work '8 B message rate' messages/s 'at least' 2
  stacks 1 messages_per_s
  work '1 MiB bandwidth' MiB/s 'at least' 0.95
  stacks 2 mib_per_s
}

# The rows of a job's report. Windows of 64 are those of the OSU benchmarks.
tests() { echo "lat:8:$(iterations 4000) bw:8:$(iterations 32000):64 bw:1048576:$(iterations 80):8"; }

stacks() {
  contender verbline figure on_verbline "$@"
  contender UCX figure on_ucx "$@"
  contender libfabric figure on_libfabric "$@"
}

on_ucx() { MPIR_CVAR_CH4_NETMOD=ucx UCX_TLS=rc_verbs,ud_verbs,self "$@"; }

# By default its completion queue is larger than SoftRoCE allows.
on_libfabric() { MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER='verbs;ofi_rxm' FI_UNIVERSE_SIZE=4 "$@"; }

on_verbline() {
  local status=0
  VERBLINE_STATS=1 "$out/prefix/bin/verbline" exec -- "$@" 2> "$log.stats" || status=$?
  grep -v '^verbline stats:' "$log.stats" >&2 || true
  [ "$status" = 0 ] || return "$status"
  carried_by verbs "$log.stats" || die "the counters do not show that Verbline carried this on verbs"
  (($(counter bytes_received "$log.stats") >= $(iterations 80) << 20)) || die "some of the bytes went round Verbline"
}

# figure STACK ROW JQ_PATH: MPI starts slowly in a guest, so a round's first call runs every test.
figure() {
  local report=$log.$1.$round
  if [ ! -e "$report" ]; then
    : > "$report"
    # shellcheck disable=SC2046 # One word per test.
    MPIR_CVAR_NOLOCAL=1 "$1" timeout 120 "$(mpich_prefix)/bin/mpiexec" -n 2 -bind-to hwthread "$out/pair-mpich" $(tests) \
      < /dev/null > "$log"
    grep '^{' "$log" > "$report"
  fi
  jq --slurp --exit-status ".[$2].$3" "$report"
}

in_guest() { run_rounds; }

run() {
  local mpich
  mpich=$(mpich_prefix)
  mpi_compile "$mpich" benches/mpi/pair.c "$out/pair-mpich"
  scripts/install --prefix "$out/prefix" --only tool,provider
  describe "$(conda_versions "$mpich" mpich ucx libfabric)"
  run_rounds_in_guest
}
