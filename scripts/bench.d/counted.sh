# shellcheck shell=bash
# shellcheck disable=SC2154 # out, log and part come from rounds.sh.
# What is counted and not timed, and so carries over to an adapter. One round is enough.
# shellcheck source=scripts/bench.d/shared/stacks.sh
. scripts/bench.d/shared/stacks.sh

# shellcheck disable=SC2034 # Read by rounds.sh.
rounds=1

# own FILE ROW COLUMN: a figure that scripts/instructions gave.
own() { awk -F '\t' -v row="$2" -v column="$3" '$1 == row { print $column }' "$out/$part.$1"; }

own_instructions() {
  local row
  while IFS=$'\t' read -r row _; do
    case $row in
      'verbs '*' raw send' | 'verbs '*' raw receive') limit "$row" instructions 'at most' 150 ;;
      *) work "$row" instructions ;;
    esac
    contender verbline own one "$row" 2
  done < "$out/$part.one"
  for row in {verbs,shm}\ {'empty raw poll','alone raw send','alone raw receive'}; do
    work "$row with 256 idle connections" instructions 'at most' 1.1
    contender verbline own many "$row" 2
    contender 'one connection' own one "$row" 2
  done
}

# Prints a line for each row of benches/mpi/counted.c.
count_mpi() {
  local directory=$log.callgrind number=0 messages program
  program=("$out/bin/counted-mpich" "$directory")
  [ "$VERBLINE_TRANSPORT" = shm ] || program+=(kernel)
  rm -rf "$directory"
  mkdir "$directory"
  mkfifo "$directory"/{0,1}
  timeout 240 "$(mpich_prefix)/bin/mpiexec" -n 1 valgrind --quiet --tool=callgrind --callgrind-out-file="$directory/dump" \
    --compress-strings=no --instr-atstart=no --collect-atstart=no "${program[@]}" : -n 1 "${program[@]}" > "$directory/rows"
  grep -E '^(alone|stream) ' "$directory/rows" | while IFS=$'\t' read -r _ messages; do
    number=$((number + 1))
    awk -f scripts/lib/callgrind.awk "$directory/dump.$number" \
      | awk -v messages="$messages" '$1 > 0 { printf "{\"each\": %.1f, \"mpi\": %.1f}\n", $1 / messages, $3 / messages }'
  done
}

mpi_instructions() {
  local line=0 row
  for row in {alone,stream}\ {send,receive}; do
    work "$VERBLINE_TRANSPORT $row through MPICH" instructions 'at most' 1
    stacks "$line" each count_mpi
    beside "MPICH above Verbline" once verbline $((line++)) mpi on_verbline count_mpi
  done
}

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
  local mpich
  need_packages valgrind
  mpich=$(mpich_prefix)
  MPICH_CC=gcc "$mpich/bin/mpicc" -O2 -Wall -Wextra -rdynamic -Wl,-rpath,"$mpich/lib" benches/mpi/counted.c -o "$out/bin/counted-mpich"
  build_tool
  build_benches verbline-benches footprint
  build_release --package verbline --package verbline-instructions --bin instructions
  for_rival ucx_footprint compile_rival ucx_footprint -lucp -lucs
  for_rival fabric_footprint compile_rival fabric_footprint -lfabric
}

# count_own FILE FLAG...: after a failure, that transport's rows are missing from the file.
count_own() {
  local transport
  : > "$out/$part.$1"
  for transport in verbs shm; do
    if scripts/instructions "$transport" "${@:2}" > /dev/null; then
      cat "target/instructions/$transport/counts.tsv" >> "$out/$part.$1"
    fi
  done
}

run() {
  describe_stacks
  count_own one
  count_own many --idle 256
  run_rounds own_instructions
  VERBLINE_TRANSPORT=shm run_rounds mpi_instructions
  run_in_guest
}
