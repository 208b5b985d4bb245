# shellcheck shell=bash
# shellcheck disable=SC2154 # root and out come from scripts/soak.
# Runs tests/faults in two guests.

# shellcheck source=ci/stage.sh
. "$root/ci/stage.sh"

# run_faults ARGUMENT...: the arguments are the test program's.
run_faults() {
  local program side commands=()
  need_build_tools jq iproute2
  program=$(cargo_executables '.target.name == "faults"' test --no-run --test faults)
  rm -rf "$out/board"
  mkdir "$out/board"
  for side in 1 2; do
    commands+=("set -o pipefail; ${program@Q} ${*@Q} 2>&1 | sed -u '/^\$/d; s/^/[side $side] /'")
  done
  RXE_LINKS=2 RDMA_TEST_BOARD=$root/$out/board counted scripts/softroce "${commands[@]}" | tee "$out/log"
}
