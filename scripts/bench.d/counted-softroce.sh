# shellcheck shell=bash
# shellcheck disable=SC2154 # out comes from rounds.sh.
# What is counted and not timed on SoftRoCE, and so carries over to an adapter.
# shellcheck source=scripts/bench.d/shared/counts.sh
. scripts/bench.d/shared/counts.sh

# footprints FIELD: the rivals pin their pools at the first connection, so their base includes it.
footprints() {
  contender verbline once footprint 0 "$1" timeout 240 "$out/bin/footprint"
  beside UCX once ucx-footprint 0 "$1" on_ucx timeout 180 "$out/bin/ucx_footprint" 256
  # Each of its peers pins tens of MiB, and 256 of them do not fit in a guest.
  beside libfabric once fabric-footprint 0 "$1" on_libfabric timeout 180 "$out/bin/fabric_footprint" 17
}

on_softroce() {
  limit 'doorbells for each message of a stream' doorbells 'at most' 0.0625
  contender verbline once stream 0 doorbells_each tool bw -s 8 -n 200000
  limit 'header of a small message' bytes 'at most' 24
  contender verbline once footprint 0 header_bytes timeout 240 "$out/bin/footprint"
  limit 'pinned memory, base' KiB 'at most' 2048
  footprints base_kib
  limit 'pinned memory for each of 256 quiet connections' KiB 'at most' 48
  footprints each_kib
  mpi_instructions
}

in_guest() { run_rounds on_softroce; }

prepare() {
  build_counted
  build_benches verbline-benches footprint
  for_rival ucx_footprint compile_rival ucx_footprint -lucp -lucs
  for_rival fabric_footprint compile_rival fabric_footprint -lfabric
}

run() {
  VERBLINE_TRANSPORT=verbs run_own_counts
  run_in_guest
}
