# shellcheck shell=bash
# The SoftRoCE suite on one host, where no packet is lost, with windows bound as on a real adapter.

run() { VERBLINE_FENCE_BINDS=0 scripts/test one-host; }
