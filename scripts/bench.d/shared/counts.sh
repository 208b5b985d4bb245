# shellcheck shell=bash
# shellcheck disable=SC2154 # out, log and part come from rounds.sh.
# Instructions on one transport: the library's own, and those of MPI calls. One round is enough.
# shellcheck source=scripts/bench.d/shared/stacks.sh
. scripts/bench.d/shared/stacks.sh
# shellcheck source=scripts/bench.d/shared/open-mpi.sh
. scripts/bench.d/shared/open-mpi.sh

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
  for row in "$VERBLINE_TRANSPORT "{'empty raw poll','alone raw send','alone raw receive'}; do
    work "$row with 256 idle connections" instructions 'at most' 1.1
    contender verbline own many "$row" 2
    contender 'one connection' own one "$row" 2
  done
}

# count_mpi MPI [FLAG...]: prints a line for each row of benches/mpi/counted.c.
count_mpi() {
  local directory=$log.callgrind number=0 messages program
  program=("$out/bin/counted-$1" "$directory")
  [ "$VERBLINE_TRANSPORT" = shm ] || program+=(kernel)
  rm -rf "$directory"
  mkdir "$directory"
  mkfifo "$directory"/{0,1}
  timeout 240 "$("$1_prefix")/bin/mpiexec" "${@:2}" -n 1 valgrind --quiet --tool=callgrind --callgrind-out-file="$directory/dump" \
    --compress-strings=no --instr-atstart=no --collect-atstart=no "${program[@]}" : -n 1 "${program[@]}" > "$directory/rows"
  grep -E '^(alone|stream) ' "$directory/rows" | while IFS=$'\t' read -r _ messages; do
    number=$((number + 1))
    awk -f scripts/lib/callgrind.awk "$directory/dump.$number" \
      | awk -v messages="$messages" '$1 > 0 { printf "{\"each\": %.1f, \"mpi\": %.1f}\n", $1 / messages, $3 / messages }'
  done
}

mpi_instructions() {
  local line rows=({alone,stream}\ {send,receive}) targets=(0.85 0.85 0.95 0.7)
  # On libfabric's `shm`, `ob1` makes no progress while the ranks take turns.
  local without_libfabric=1
  [ "$VERBLINE_TRANSPORT" = shm ] || targets=(0.9 0.9 0.9 0.9) without_libfabric=
  for line in "${!rows[@]}"; do
    work "$VERBLINE_TRANSPORT ${rows[line]} through Open MPI" instructions 'at most' "${targets[line]}"
    open_mpi_stacks "$line" each count_mpi openmpi --oversubscribe --bind-to none
  done
  for line in "${!rows[@]}"; do
    work "$VERBLINE_TRANSPORT ${rows[line]} through MPICH" instructions
    stacks "$line" each count_mpi mpich
    beside "MPICH above Verbline" once verbline "$line" mpi on_verbline count_mpi mpich
  done
}

build_counted() {
  local mpi
  need_packages valgrind
  for mpi in mpich openmpi; do mpi_compile "$("${mpi}_prefix")" benches/mpi/counted.c "$out/bin/counted-$mpi" -rdynamic; done
  build_open_mpi_pair
  build_release --package verbline --package verbline-instructions --bin instructions
}

# count_own FILE FLAG...: after a failure the file is empty.
count_own() {
  : > "$out/$part.$1"
  if scripts/instructions "$VERBLINE_TRANSPORT" "${@:2}" > /dev/null; then
    cat "target/instructions/$VERBLINE_TRANSPORT/counts.tsv" > "$out/$part.$1"
  fi
}

run_own_counts() {
  describe_stacks
  describe_open_mpi
  count_own one
  count_own many --idle 256
  run_rounds own_instructions
}
