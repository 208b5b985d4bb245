# shellcheck shell=bash
# The MPIs that tests and benchmarks run beside Verbline. Source system.sh first.

# Debian's MPICH has no libfabric netmod, and its UCX and Open MPI are years old.
mpich_prefix() { conda_prefix mpich 'mpich=5.0' ucx libfabric; }
openmpi_prefix() { conda_prefix openmpi 'openmpi=5.0' libfabric; }

# conda_versions PREFIX PACKAGE...: prints what is installed, such as "mpich 5.0.2, ucx 1.22.0".
conda_versions() {
  local package
  for package in "${@:2}"; do
    jq --raw-output '"\(.name) \(.version)"' "$1/conda-meta/$package"-[0-9]*.json
  done | paste -s -d , | sed 's/,/, /g'
}

# mpi_compile PREFIX SOURCE PROGRAM [FLAG...]: the wrappers name conda's own compiler, which is not installed.
mpi_compile() {
  MPICH_CC=gcc OMPI_CC=gcc "$1/bin/mpicc" -O2 -Wall -Wextra -pthread -Wl,-rpath,"$1/lib" "$2" -o "$3" "${@:4}"
}

# counter NAME FILE: one counter, summed over the lines that VERBLINE_STATS=1 left in the file.
counter() {
  { grep -a 'verbline stats:' "$2" || true; } | tr ' ' '\n' | awk -F = -v name="$1" '$1 == name { sum += $2 } END { printf "%.0f\n", sum }'
}

# carried_by TRANSPORT FILE: whether those lines show traffic, all of it on `verbs` or on `shm`.
carried_by() {
  local frames shared
  frames=$(counter frames_sent "$2") shared=$(counter shm_frames "$2")
  if [ "$1" = shm ]; then ((frames > 0 && shared == frames)); else ((frames > 0 && shared == 0)); fi
}

# open_mpi_path_taken FILE: `pml` or `provider`, by what VERBLINE_STATS=1 left in the file.
open_mpi_path_taken() { if grep -aq 'verbline pml: rank [0-9]* sent [1-9]' "$1"; then echo pml; else echo provider; fi; }
