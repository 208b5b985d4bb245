# shellcheck shell=bash
# Real faults between two SoftRoCE guests: loss, reordering, outages, unequal MTUs, kills, crossing
# connections and a removed device. RDMA_TEST_FILTER picks tests by a part of their name.

# shellcheck source=scripts/lib/faults.sh
. scripts/lib/faults.sh

run() { RXE_TIMEOUT=${RXE_TIMEOUT:-1800} run_faults --skip every_resource_flat "${RDMA_TEST_FILTER:-}"; }
