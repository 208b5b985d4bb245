# shellcheck shell=bash
# The conformance suite on the simulator and shared memory, with its long rules at their full size.

run() {
  need_build_tools
  env -u RDMA_TEST_DEVICE RDMA_TEST_LONG=1 cargo test --locked --test conformance --test scale
}
