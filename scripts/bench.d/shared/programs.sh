# shellcheck shell=bash
# shellcheck disable=SC2154 # out, log and cpus come from rounds.sh.
# Building the programs that several parts run, and running the tool.

# build_tool [PART FLAG...]: one cargo call builds all, so the library is compiled once.
# shellcheck disable=SC2120 # Its arguments are optional.
build_tool() {
  scripts/install --prefix "$out" --only "tool,provider${1:+,$1}" "${@:2}" 2>&1 | { grep -Ev ': (installed in|built the PML)' || true; } >&2
}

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

# ucx COLUMN ARGUMENT...: prints one column of the client's only row.
ucx() {
  local server port=$((20000 + RANDOM % 10000))
  local command=(env "UCX_TLS=${ucx_transports:-sm,self}" timeout 60 "$(mpich_prefix)/bin/ucx_perftest" "${@:2}" -p "$port")
  "${command[@]}" -c "${cpus[1]}" >&2 &
  server=$!
  until ss --no-header --listening --tcp "sport = $port" | grep . > /dev/null; do
    kill -0 "$server" 2> /dev/null || die "its server did not start"
    sleep 0.02
  done
  "${command[@]}" -c "${cpus[0]}" -f -v 127.0.0.1 > "$log" || { kill "$server" 2> /dev/null; die "$(cat "$log")"; }
  wait "$server"
  printf '{"figure": %s}\n' "$(tail -n 1 "$log" | cut -d , -f "$1")"
}

# on_verbline_under MPI_PREFIX COMMAND...: leaves the counters in $log.stats.
on_verbline_under() {
  local status=0 variables
  variables=$("$out/bin/verbline" env -- "$1/bin/mpiexec")
  (eval "$variables" && MPIR_CVAR_NOLOCAL=1 VERBLINE_STATS=1 "${@:2}") 2> "$log.stats" || status=$?
  grep -Ev '^verbline (stats|pml):' "$log.stats" >&2 || true
  [ "$status" = 0 ] || return "$status"
  carried_by "$VERBLINE_TRANSPORT" "$log.stats" || die "the counters do not show that Verbline carried this on $VERBLINE_TRANSPORT"
}

# size_name POWER: of two.
size_name() {
  local units=(B KiB MiB)
  echo "$((1 << $1 % 10)) ${units[$1 / 10]}"
}
