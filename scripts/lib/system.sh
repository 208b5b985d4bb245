# shellcheck shell=bash
# What every script needs from the machine: its messages, system packages and a Rust toolchain.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
# shellcheck disable=SC2034 # Read by the scripts that source this file.
cache=${RXE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/verbline}
# shellcheck disable=SC2034 # Likewise. Cargo documents the crate again whenever these flags change.
strict_rustdoc="${RUSTDOCFLAGS:-} -D warnings"
# An ordinary user's path lacks depmod and rdma, and a new rustup's until the next login.
PATH=$PATH:/usr/sbin:/sbin:${CARGO_HOME:-$HOME/.cargo}/bin

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@"; exit 1; }

# usage STATUS: prints the comment that opens the running script, and exits.
usage() {
  local stream=2
  [ "$1" != 0 ] || stream=1
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&"$stream"
  exit "$1"
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif command -v sudo > /dev/null; then
    sudo "$@"
  else
    die "this needs root and there is no sudo: run \`$*\` as root, then try again"
  fi
}

# in_turn NAME COMMAND...: runs it once no other script of this user is running one of that name.
in_turn() {
  mkdir -p "$cache"
  { flock 8 && "${@:2}" 8>&-; } 8> "$cache/$1.lock"
}

is_installed() { dpkg-query -W -f '${db:Status-Status}\n' "$1" 2> /dev/null | grep -x installed > /dev/null; }

# Whether apt's lists, as they stand, offer this package.
is_offered() { LC_ALL=C apt-cache policy "$1" 2> /dev/null | grep 'Candidate: [0-9]' > /dev/null; }

refresh_package_lists() {
  [ -z "${lists_are_fresh:-}" ] || return 0
  # One broken third-party source fails the update, yet the distribution's own lists are usable.
  in_turn apt as_root apt-get update -qq >&2 || say "some package lists could not be updated; going on with the others"
  lists_are_fresh=1
}

# need_packages NAME...: installs those that are missing.
need_packages() {
  local package missing=()
  if ! command -v apt-get > /dev/null; then
    say "this is not Debian or Ubuntu, so make sure yourself that it has the equivalents of: $*"
    return
  fi
  for package; do is_installed "$package" || missing+=("$package"); done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "installing missing system packages with apt-get: ${missing[*]}"
  refresh_package_lists
  in_turn apt as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" > /dev/null \
    || die "apt-get could not install ${missing[*]}: mend the error above, or install them by hand"
}

oldest_rust() { sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml"; }

need_cargo() {
  local needed found
  needed=$(oldest_rust)
  found=$(cargo --version 2> /dev/null | cut -d ' ' -f 2) \
    || die "cargo is missing: install Rust $needed or later with rustup, then try again"
  printf '%s\n' "$needed" "$found" | sort --version-sort --check=quiet \
    || die "Rust $found is too old: get $needed or later with \`rustup update stable\`, then try again"
}

# need_linker [PACKAGE...]: all that the library and the tool need to build and run, and these packages too.
# shellcheck disable=SC2120 # Its arguments are optional.
need_linker() {
  need_cargo
  need_packages gcc libc6-dev librdmacm1 ibverbs-providers "$@"
}

# need_build_tools [PACKAGE...]: all that the whole workspace needs, and these packages too.
# shellcheck disable=SC2120 # Its arguments are optional.
need_build_tools() { need_linker pkg-config libclang-dev libibverbs-dev librdmacm-dev "$@"; }

# build_release [CARGO_ARGUMENT...]: builds into target/release, wherever cargo is set to build.
# shellcheck disable=SC2120 # Its arguments are optional.
build_release() {
  (cd "$root" && cargo build --release --locked --target-dir target "$@")
}

# Later builds leave their programs in target/plain, since running tests use target/debug/verbline,
# which has other features. Cargo 1.91 and later still share the dependencies between the two.
build_beside_tests() {
  local target
  target=$(cd "$root" && cargo metadata --no-deps --format-version 1 | jq -r .target_directory)
  export CARGO_BUILD_BUILD_DIR=${CARGO_BUILD_BUILD_DIR:-$target} CARGO_TARGET_DIR=$target/plain
}

# cargo_executables JQ_CONDITION CARGO_ARGUMENT...: builds, and prints the programs that qualify.
cargo_executables() {
  local condition=$1
  shift
  (cd "$root" && cargo "$@" --locked --message-format json-render-diagnostics) \
    | jq -r "select(.executable != null and ($condition)) | .executable"
}

# conda_has PREFIX PACKAGE...
conda_has() { [ "$(cat "$1/.packages" 2> /dev/null)" = "${*:2}" ]; }

# conda_install PREFIX PACKAGE...
conda_install() {
  local prefix=$1
  shift
  ! conda_has "$prefix" "$@" || return 0
  command -v micromamba > /dev/null || die "micromamba is missing, and $* come from conda-forge: install it, then try again"
  say "installing from conda-forge into $prefix: $*"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" > /dev/null \
    || die "micromamba could not install $*: mend the error above"
  echo "$*" > "$prefix/.packages"
}

# conda_prefix NAME PACKAGE...: installs conda-forge's packages once, and prints where they are.
conda_prefix() {
  conda_has "$cache/$1" "${@:2}" || in_turn conda conda_install "$cache/$1" "${@:2}"
  echo "$cache/$1"
}
