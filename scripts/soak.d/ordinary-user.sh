# shellcheck shell=bash
# The SoftRoCE suite, on one host and on two, as an ordinary user with 8 MiB of locked memory. That
# is the caller, or `nobody` for root, who must then be able to read this directory.

run() {
  local user=nobody
  [ "$(id -u)" = 0 ] || user=$(id -un)
  RXE_USER=${RXE_USER:-$user} scripts/test one-host two-hosts
}
