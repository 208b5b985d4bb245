# shellcheck shell=bash
# shellcheck disable=SC2154 # out and cpus come from rounds.sh.
# Puts, gets and atomics beside ucx_perftest's, on memory that each library has allocated.
#
# Left to choose, UCX takes `process_vm_readv` for some of these, so it also runs with `posix` alone.
# shellcheck source=scripts/bench.d/shared/programs.sh
. scripts/bench.d/shared/programs.sh

table() {
  local small large pages
  small=$(iterations 1000000) large=$(iterations 2000) pages=$(iterations 30)
  timed '8 B put, half a round trip' put_lat ucp_put_lat 8 "$(iterations 200000)"
  timed '8 B put in a stream' put ucp_put_bw 8 "$small"
  timed '8 B get' get ucp_get 8 "$(iterations 200000)"
  timed 'fetch-add' add ucp_fadd 8 "$small"
  timed 'compare-swap' swap ucp_cswap 8 "$small"
  timed '1 MiB put' put ucp_put_bw 1048576 "$large"
  timed '1 MiB get' get ucp_get 1048576 "$large"
  work 'put of 1,024 pages of 32 KiB' MiB/s 'at least' 1
  contender verbline once put-pages 0 mib_per_s ours put_pages 32768 "$pages"
  rivals put-pages mib_per_s ucx_pages put 32768 "$pages"
  # With `posix` alone, UCX's gets would need an owner that polls.
  work 'get of those pages' MiB/s 'at least' 1
  contender verbline once get-pages 0 mib_per_s ours get_pages 32768 "$pages"
  contender UCX once ucx-get-pages 0 mib_per_s ucx_pages get 32768 "$pages"
}

# timed NAME TEST UCX_TEST SIZE COUNT
timed() {
  work "$1" us 'at most' 1
  contender verbline once "$2-$4" 0 us ours "$2" "$4" "$5"
  rivals "$2-$4" figure ucx 2 -t "$3" -s "$4" -w 100 -n "$5"
}

# rivals KEY FIELD COMMAND...
rivals() {
  contender UCX once "ucx-$1" 0 "${@:2}"
  contender 'UCX, posix' once "posix-$1" 0 "$2" posix "${@:3}"
}

posix() { ucx_transports=posix,self "$@"; }

ours() { timeout 60 "$out/bin/one_sided" "${cpus[@]:0:2}" "$@"; }

ucx_pages() { UCX_TLS=${ucx_transports:-sm,self} timeout 60 taskset -c "${cpus[0]}" "$out/bin/ucx_pages" "$@"; }

prepare() {
  build_benches verbline-benches one_sided
  for_rival ucx_pages compile_rival ucx_pages -lucp -lucs
}

run() {
  [ ! -e "$out/bin/ucx_pages" ] || describe "$(conda_versions "$(mpich_prefix)" ucx)"
  VERBLINE_TRANSPORT=shm run_rounds table
}
