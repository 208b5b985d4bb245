# shellcheck shell=bash
# shellcheck disable=SC2154 # See scripts/lib/jobs.sh for what a suite is given.
# NetPIPE's integrity mode, up to 6 MiB. Debian's programs also run on conda-forge's newer MPIs,
# which keep their binary interfaces.

netpipe_home=$outside/netpipe

netpipe_jobs() { printf '%s\n' {mpich,openmpi,openmpi4}/{plain,preposted,synchronous,any_source}/2; }

# Unpacked, because installing it would add Debian's MPICH and might change the machine's `mpicc`.
netpipe_unpack() {
  local work=$netpipe_home/apt
  private_apt "$work" apt-get update -qq >&2 || true
  (cd "$work" && private_apt "$work" apt-get download -qq netpipe-mpich2)
  dpkg-deb -x "$work"/*.deb "$netpipe_home"
  rm -rf "$work"
  ln -sf "$(mpich_prefix)/lib/libmpi.so.12" "$netpipe_home/libmpich.so.12"
}

netpipe_install() {
  if [ "$1" = mpich ]; then once "$netpipe_home/unpacked" netpipe_unpack; else need_packages netpipe-openmpi; fi
}

netpipe_run() {
  local program=NPopenmpi
  local -A flags=([preposted]=-a [synchronous]=-S [any_source]=-z)
  [ "$stack" != mpich ] || program=$netpipe_home/usr/bin/NPmpich2
  more_libraries=$netpipe_home launch "$program" -i -n 3 -u $((8 << 20)) ${flags[$name]:+"${flags[$name]}"}
}

# One test for each size.
netpipe_count() { ! grep -q 'Integrity check failed' "$log" && grep -c 'Integrity check passed' "$log" | sed 's/$/ 0/'; }
