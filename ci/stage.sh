# shellcheck shell=bash
# What the stages share: finding programs and libraries, and the rule that running no test is a failure.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/lib/system.sh
. "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib/system.sh"
cd "$root"

# test_programs [JQ_CONDITION]: builds the tests, and prints their programs.
test_programs() { cargo_executables ".profile.test and (${1:-true})" test --no-run; }

# libclang_path VERSION: installs it and prints where it is, or says that it is not to be had.
libclang_path() {
  local package=libclang-$1-dev
  if ! is_installed "$package" && command -v apt-get > /dev/null; then
    is_offered "$package" || refresh_package_lists
  fi
  if is_offered "$package"; then
    need_packages "$package"
    echo "/usr/lib/llvm-$1/lib"
  else
    say "this distribution has no libclang $1, so what depends on that version is not checked"
  fi
}

links_rdma_core() { LC_ALL=C readelf --dynamic "$1" | grep -E 'NEEDED.*lib(ibverbs|rdmacm)' > /dev/null; }

# await_listener PID: waits until that process listens for local peers, and fails if it ends first.
# A server's port is fixed, so its client must not start until this server is the one that has it.
await_listener() {
  until ss -xlp | grep "pid=$1," > /dev/null; do
    kill -0 "$1" 2> /dev/null || return
    sleep 0.05
  done
}

# counted COMMAND...: runs a test runner, and fails unless it succeeds and some test passed.
counted() {
  local log status=0
  log=$(mktemp)
  "$@" | tee "$log" || status=$?
  if [ "$status" = 0 ] && ! grep -Eq 'test result: ok\. [1-9][0-9]* passed' "$log"; then
    say "no test ran in: $*"
    status=1
  fi
  rm -f "$log"
  return "$status"
}
