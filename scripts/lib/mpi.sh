# shellcheck shell=bash
# The MPIs that tests and benchmarks run beside Verbline. Source system.sh first.

# conda_prefix NAME PACKAGE...: installs conda-forge's packages once, and prints where they are.
conda_prefix() {
  # shellcheck disable=SC2154 # Set by system.sh.
  local prefix=$cache/$1
  shift
  if [ "$(cat "$prefix/.packages" 2> /dev/null)" != "$*" ]; then
    command -v micromamba > /dev/null || die "micromamba is missing, and $* come from conda-forge: install it, then try again"
    say "installing from conda-forge into $prefix: $*"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" > /dev/null \
      || die "micromamba could not install $*: mend the error above"
    echo "$*" > "$prefix/.packages"
  fi
  echo "$prefix"
}

# Debian's MPICH has no libfabric netmod, and its UCX and Open MPI are years old.
mpich_prefix() { conda_prefix mpich 'mpich=5.0' ucx libfabric; }
openmpi_prefix() { conda_prefix openmpi 'openmpi=5.0' libfabric; }
