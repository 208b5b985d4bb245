# shellcheck shell=bash
# shellcheck disable=SC2154 # system.sh sets root and cache.
# Compiles the PML's glue for one Open MPI, and finds the private headers that it needs. Source system.sh first.

# shellcheck source=scripts/lib/guest.sh
. "$root/scripts/lib/guest.sh"

# open_mpi_path OMPI_INFO NAME: such as libdir.
open_mpi_path() { "$1" --parsable --path "$2" | sed -n "s/^path:$2://p"; }

open_mpi_version() { "$1" --version | sed -n 's/^Open MPI v//p'; }

# has_glue_headers DIRECTORY: Debian 13 and conda-forge leave out some or all of them.
has_glue_headers() {
  local threads
  [ -e "$1/ompi/mca/pml/pml.h" ] || return
  threads=$(sed -n 's/^#define MCA_threads_base_include_HEADER "\(.*\)"/\1/p' "$1/opal_config.h")
  [ -z "$threads" ] || [ -e "$1/$threads" ]
}

# unpack_debian_headers DESTINATION: those of Debian 13's Open MPI 5.0, and of what it includes. Nothing is installed.
unpack_debian_headers() (
  local work=$1.partial mirror package keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  [ ! -d "$1" ] || return 0
  command -v apt-get > /dev/null && [ -e "$keyring" ] || return
  say "unpacking Open MPI 5.0's headers from Debian 13 into $1 (once; nothing is installed)"
  rm -rf "$work"
  mkdir -p "$work/apt" && cd "$work" || return
  private_apt "$work/apt" apt-get update -qq >&2 || true
  # shellcheck disable=SC2016 # apt expands the field.
  mirror=$(private_apt "$work/apt" apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  [ -n "$mirror" ] || return
  printf "%s [signed-by=$keyring] $mirror trixie main\n" deb deb-src > apt/extra.list
  private_apt "$work/apt" apt-get update -qq >&2 || true
  private_apt "$work/apt" apt-get download -qq lib{openmpi,pmix,hwloc,event}-dev/trixie >&2 || return
  private_apt "$work/apt" apt-get source -qq --download-only openmpi/trixie >&2 || return
  for package in *.deb; do dpkg-deb -x "$package" files || return; done
  mkdir include && cp -rL files/usr/lib/*/{openmpi,pmix2}/include/. files/usr/include/{hwloc*,ev*} files/usr/include/*-linux-*/{hwloc,event2} include 2> /dev/null
  tar -xf openmpi_*.orig.tar.* -C include/openmpi --strip-components 1 --wildcards '*/opal/mca/threads/pthreads/*.h' || return
  has_glue_headers include/openmpi && [ -e include/pmix.h ] && mv include "$1" && rm -rf "$work"
)

# bundled_headers TREE: those of the libraries that come with Open MPI, if they were configured.
bundled_headers() {
  local each
  for each in "$1"/{3rd-party/*,opal/mca/hwloc/*/hwloc,opal/mca/event/*/libevent}/include; do
    if [[ -e $each/pmix_version.h || -e $each/hwloc/autogen/config.h || -e $each/event2/event-config.h ]]; then
      printf '%s\n' "$each" "${each%/*}"
    fi
  done
}

# glue_headers OMPI_INFO [SOURCE_TREE]: prints the directories to include, or fails.
glue_headers() {
  local include version unpacked=$cache/openmpi-5.0-headers
  include=$(open_mpi_path "$1" incdir) version=$(open_mpi_version "$1")
  if [ -n "${2:-}" ]; then
    printf '%s\n' "$2"{,/opal/include,/ompi/include,/orte/include}
    bundled_headers "$2"
  else
    if [[ $include == /usr/lib/*/openmpi/include ]] && ! has_glue_headers "$include/openmpi"; then need_packages libopenmpi-dev; fi
    if has_glue_headers "$include/openmpi"; then
      printf '%s\n' "$include"{,/openmpi}
      bundled_headers "$include/openmpi"
    elif [[ $version == 5.0.* ]] && in_turn headers unpack_debian_headers "$unpacked"; then
      printf '%s\n' "$unpacked"{,/openmpi}
      return
    else
      return 1
    fi
  fi
  echo "$include"
  pkg-config --variable includedir pmix 2> /dev/null || true
}

# compile_glue OMPI_INFO LIBRARY OUTPUT DIRECTORY...: LIBRARY is the Rust one. The loader finds both
# libraries by name, among those that are loaded.
compile_glue() {
  local directory flags=() libdir
  for directory in "${@:4}"; do [ ! -d "$directory" ] || flags+=(-isystem "$directory"); done
  libdir=$(open_mpi_path "$1" libdir)
  gcc -std=gnu11 -O2 -g -DNDEBUG -Wall -Wextra -Werror -fPIC -fno-plt -fno-strict-aliasing -fvisibility=hidden -shared "${flags[@]}" \
    "$root/ffi/pml/glue/module.c" "$2" -L"$libdir" -lmpi -o "$3"
}
