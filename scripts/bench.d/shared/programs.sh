# shellcheck shell=bash
# shellcheck disable=SC2154 # out, log and cpus come from rounds.sh.
# Building the programs that several parts run, and running the tool.

# One cargo call builds both, so the library is compiled once.
build_tool() { scripts/install --prefix "$out" --only tool,provider 2>&1 | { grep -v ': installed in ' || true; } >&2; }

# build_benches PACKAGE NAME...
build_benches() {
  local package=$1 programs program name
  shift
  programs=$(cargo_executables '.target.kind == ["bench"]' build --release --target-dir target --package "$package" "${@/#/--bench=}")
  while read -r program; do
    name=${program##*/}
    cp "$program" "$out/bin/${name%-*}"
  done <<< "$programs"
}

# for_rival PROGRAM COMMAND...: a rival that cannot be built fails in each round, and so is missing.
for_rival() {
  rm -f "$out/bin/$1"
  ("${@:2}") || say "could not build $1"
}

# compile_rival NAME LIBRARY...: runs on conda-forge's UCX and libfabric. The latter comes with no
# headers, so the system's are used.
compile_rival() {
  local prefix
  prefix=$(mpich_prefix) \
    && gcc -O2 -Wall -Wextra -isystem "$prefix/include" "benches/rivals/$1.c" -o "$out/bin/$1" \
      -L "$prefix/lib" -Wl,-rpath,"$prefix/lib" "${@:2}"
}

# tool ARGUMENT...: prints the only row of results, and the counters of both ends, on one line.
tool() {
  local server port=$((20000 + RANDOM % 10000)) host=127.0.0.1
  [ "$VERBLINE_TRANSPORT" = shm ] || host=192.0.2.1
  timeout 120 taskset -c "${cpus[1]}" "$out/bin/verbline" "$1" --once -p "$port" >&2 &
  server=$!
  timeout 120 taskset -c "${cpus[0]}" "$out/bin/verbline" "$@" "$host" -p "$port" --json > "$log.json" \
    || { kill "$server" 2> /dev/null || true; die "the tool failed"; }
  wait "$server"
  jq --compact-output 'if .transport != env.VERBLINE_TRANSPORT then error("it ran on \(.transport)") else . end
    | .results[0] + .counters | .doorbells_each = .doorbells / .messages' "$log.json"
}
