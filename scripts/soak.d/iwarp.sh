# shellcheck shell=bash
# The suites of one host and of two on soft iWARP, and an MPI job across two guests over IPv4 and
# over IPv6.

run() {
  export RXE_DRIVER=siw
  scripts/test one-host two-hosts iwarp
  ci/mpi solver
  RXE_FAMILY=6 ci/mpi solver
}
