# shellcheck shell=bash
# The loads that an emulated guest can run in seconds, on SoftRoCE.
# shellcheck source=scripts/bench.d/shared/loads.sh
. scripts/bench.d/shared/loads.sh

table() {
  connecting 8
  mixed_sizes
  crowded_cores
}

in_guest() { run_rounds table; }

run() { run_in_guest; }
