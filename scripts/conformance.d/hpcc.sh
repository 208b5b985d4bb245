# shellcheck shell=bash
# shellcheck disable=SC2154 # See scripts/lib/jobs.sh for what a suite is given.
# HPC Challenge on a small problem. Debian builds it for Open MPI only.

hpcc_jobs() { printf '%s\n' {openmpi,openmpi4}/all/{2,4}; }

hpcc_install() { need_packages hpcc; }

hpcc_run() {
  local status=0
  # A matrix of order 400 in blocks of 40, on a grid of two columns.
  sed -e '6s/^[0-9]*/400/' -e '8s/^[0-9]*/40/' -e "11s/^[0-9]*/$((ranks / 2))/" \
    /usr/share/doc/hpcc/examples/_hpccinf.txt > hpccinf.txt
  OMP_NUM_THREADS=1 launch hpcc || status=$?
  cat hpccoutf.txt
  return "$status"
}

hpcc_count() { grep -qx Success=1 "$log" && ! grep -Eq 'FAILED|^MPIRandomAccess.*_Errors=[1-9]' "$log" && echo 1 0; }
