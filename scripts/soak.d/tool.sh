# shellcheck shell=bash
# shellcheck disable=SC2154 # out comes from scripts/soak.
# The tool between two guests: `selftest` across the wire, `matrix` on a link that is shaped to be
# slow and on one that must resume, and `doctor` on a path whose MTUs differ. It keeps the heat map,
# as matrix.svg.

run() {
  # shellcheck source=scripts/lib/mpi.sh
  . scripts/lib/mpi.sh
  # shellcheck source=scripts/lib/relay.sh
  . scripts/lib/relay.sh
  need_build_tools jq iproute2
  local tool mpiexec arguments
  tool=$(cargo_executables '.target.name == "verbline"' build --bin verbline)
  mpiexec=$(mpich_prefix)/bin/mpiexec
  rm -rf "${out:?}"/*
  make_relay "$out/relay"
  arguments=("$tool" "$mpiexec" "$PWD/$out" selftest matrix resumed doctor)
  scripts/softroce "scripts/guest/tool first ${arguments[*]@Q}" "scripts/guest/tool second ${arguments[*]@Q}"
}
