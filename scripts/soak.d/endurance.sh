# shellcheck shell=bash
# Mixed traffic between two SoftRoCE guests for RDMA_TEST_SECONDS (1800), in which memory,
# descriptors and kernel resources must stay flat.

# shellcheck source=scripts/lib/faults.sh
. scripts/lib/faults.sh

run() {
  local seconds=${RDMA_TEST_SECONDS:-1800}
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "RDMA_TEST_SECONDS cannot be \`$seconds\`: use a whole number"
  RXE_TIMEOUT=$((seconds + 600)) run_faults every_resource_flat
}
