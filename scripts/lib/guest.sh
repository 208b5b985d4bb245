# shellcheck shell=bash
# shellcheck disable=SC2154 # root and cache come from system.sh.
# What a guest boots from. Its kernel, and a newer QEMU where one is wanted, are unpacked into the
# cache and never installed, so the machine's boot loader and apt sources stay as they are.

# shellcheck disable=SC2034 # Read by the scripts that source this file.
guest_packages=(qemu-system-x86 cpio kmod xz-utils zstd iproute2 ibverbs-providers)

# private_apt DIRECTORY COMMAND ARGUMENT...: runs an apt command with lists of its own, as any user.
# It reads DIRECTORY/extra.list beside the machine's sources.
private_apt() {
  local directory=$1 command=$2 options
  shift 2
  options=(-o "Dir::State::Lists=$directory/lists" -o "Dir::Cache=$directory/cache"
    -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$directory"/{lists,cache/archives}/partial
  if [ -e "$directory/extra.list" ]; then
    cat /etc/apt/sources.list "$directory/extra.list" > "$directory/sources.list" 2> /dev/null || true
    options+=(-o "Dir::Etc::SourceList=$directory/sources.list")
  fi
  LC_ALL=C "$command" "${options[@]}" "$@"
}

# dependencies DIRECTORY PACKAGE PREFIX: the package's direct dependencies with that prefix, if it exists.
dependencies() {
  { private_apt "$1" apt-cache depends "$2" 2> /dev/null || true; } \
    | awk -v prefix="^$3" '$1 ~ /Depends:$/ && $2 ~ prefix { print $2 }'
}

# kernel_packages DIRECTORY: the packages that hold a kernel and all its modules.
kernel_packages() {
  local meta packages package
  # Debian 12's newer series, Debian's default, Ubuntu's default. Cloud kernels lack rxe and 9p.
  for meta in ${RXE_KERNEL:-linux-image-6.12-amd64 linux-image-amd64 linux-image-generic}; do
    packages=$(dependencies "$1" "$meta" 'linux-(image|modules|binary)-.*[0-9]')
    [ -n "$packages" ] || continue
    for package in $packages; do
      echo "$package"
      dependencies "$1" "$package" 'linux-(modules|binary)-.*[0-9]'
    done | sort -u
    return
  done
  die "apt offers no kernel for a guest: set RXE_KERNEL to a kernel meta-package, such as linux-image-amd64"
}

# pack_modules TREE RELEASE DESTINATION: copies the modules that a guest needs, in loading order.
pack_modules() {
  local tree=$1 release=$2 destination=$3 module order file
  local resolve=(modprobe --config /dev/null --dirname "$tree" --set-version "$release" --show-depends)
  depmod --basedir "$tree" "$release"
  {
    # rxe asks for this checksum at run time on kernels before 6.14, and later ones do not have it.
    "${resolve[@]}" crc32_generic 2> /dev/null || true
    for module in virtio_pci virtio_net 9pnet_virtio 9p rdma_rxe rdma_ucm dummy veth sch_netem; do
      "${resolve[@]}" "$module" || die "kernel $release has no $module module: set RXE_KERNEL to another meta-package"
    done
  } | sed -n 's/^insmod \(.*\.ko[.a-z]*\).*/\1/p' | awk '!seen[$0]++' | nl -nrz -w2 | while read -r order file; do
    case $file in
      *.xz) xz -dc "$file" ;;
      *.zst) zstd -qdc "$file" ;;
      *) cat "$file" ;;
    esac > "$destination/$order.ko"
  done
}

# build_siw WORK RELEASE: builds soft iWARP, which Debian's kernels lack, among the modules in WORK/tree.
build_siw() (
  local release=$2 tree=$1/tree source headers others
  say "building soft iWARP for kernel $release"
  need_packages make gcc libelf1
  source=linux-source-$(cut -d . -f 1,2 <<< "$release")
  headers=$tree/usr/src/linux-headers-$release
  mapfile -t others < <(dependencies "$1" "linux-headers-$release" 'linux-(headers|kbuild)-')
  mkdir "$1/siw"
  cd "$1/siw" || exit
  private_apt "$1" apt-get download -qq "$source" "linux-headers-$release" "${others[@]}" \
    || die "cannot download the source and headers of kernel $release: set RXE_KERNEL to one that has siw"
  for package in *.deb; do dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$tree"; done
  tar -xf "$tree/usr/src/$source.tar.xz" --strip-components 5 "$source/drivers/infiniband/sw/siw"
  # The packaged Makefile names the place where the headers would have been installed.
  sed -i "s| /usr/src/| $tree/usr/src/|" "$headers/Makefile"
  make -s -C "$headers" M="$PWD" CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules >&2
  strip -g siw.ko -o "$tree/lib/modules/$release/kernel/siw.ko"
)

# pack_siw WORK RELEASE DESTINATION: adds soft iWARP, and the checksum that it asks for at run time.
pack_siw() {
  local resolve=(modprobe --config /dev/null --dirname "$1/tree" --set-version "$2" --show-depends) order file
  "${resolve[@]}" siw &> /dev/null || { build_siw "$1" "$2"; depmod --basedir "$1/tree" "$2"; }
  { "${resolve[@]}" crc32c_generic 2> /dev/null || true; "${resolve[@]}" siw; } \
    | sed -n 's/^insmod \(.*\.ko[.a-z]*\).*/\1/p' | awk '!/ib_core/ && !seen[$0]++' | nl -v 90 -w2 | while read -r order file; do
    case $file in *.zst) zstd -qdc "$file" ;; *) xz -dcf "$file" ;; esac > "$3/$order.ko"
  done
}

# build_image DESTINATION WORK: makes DESTINATION/{vmlinuz,initrd}.
build_image() {
  local destination=$1 work=$2 tree=$2/tree packages package kernel
  command -v apt-get > /dev/null || die "a guest's kernel comes from apt, so this needs Debian or Ubuntu"
  say "downloading a kernel for the guest into $destination (once; it is not installed)"
  private_apt "$work" apt-get update -qq >&2 || say "some package lists could not be updated; going on with the others"
  packages=$(kernel_packages "$work")
  # shellcheck disable=SC2086 # One word per package.
  (cd "$work" && private_apt "$work" apt-get download -qq busybox-static $packages) \
    || die "cannot download ${packages//$'\n'/ }: check that apt reaches its mirror"
  # Packages and kmod each use /lib or /usr/lib, depending on their age.
  mkdir -p "$tree"/usr/{lib,bin} "$work"/initrd/{bin,modules,host,proc}
  ln -s usr/lib usr/bin "$tree"
  for package in "$work"/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$tree"
  done
  pack_modules "$tree" "$(ls "$tree/lib/modules")" "$work/initrd/modules"
  [ "${RXE_DRIVER:-}" != siw ] || pack_siw "$work" "$(ls "$tree/lib/modules")" "$work/initrd/modules"
  cp "$tree/bin/busybox" "$work/initrd/bin/"
  install -m 755 "$root/scripts/guest/init" "$work/initrd/init"
  mkdir -p "$destination"
  (cd "$work/initrd" && find . | cpio -o -H newc -R 0:0 --quiet) > "$destination/initrd"
  # The kernel comes last and by a rename: its presence says that the image is whole.
  kernel=$(find "$tree" -type f -name 'vmlinuz*' -print -quit)
  cp "$kernel" "$destination/partial"
  mv "$destination/partial" "$destination/vmlinuz"
  rm -rf "$work"
}

# Where the image belongs. A change to its recipe changes the name.
image_directory() {
  local recipe
  recipe=$({ cat "$root/scripts/guest/init"; declare -f pack_modules; } | cksum | cut -d ' ' -f 1)
  [ "${RXE_DRIVER:-}" != siw ] || recipe+=-siw-$(declare -f build_siw pack_siw | cksum | cut -d ' ' -f 1)
  echo "$cache/${RXE_KERNEL:-kernel}-$recipe"
}

# Whether this QEMU runs two CPUs reliably. Before version 8 a guest now and then crashes when its
# kernel patches code that the other CPU is running.
runs_two_cpus() {
  [ "$("$1" --version | sed -n '1s/^[^0-9]*\([0-9]*\).*/\1/p')" -ge 8 ]
}

# Unpacks the QEMU of the distribution's backports, with the libraries that the machine lacks.
unpack_backported_qemu() {
  local destination=$1 work=$1/apt codename mirror package
  codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  rm -rf "$destination"
  private_apt "$work" apt-get update -qq >&2 || true
  # shellcheck disable=SC2016 # apt expands the field.
  mirror=$(private_apt "$work" apt-get indextargets --format '$(REPO_URI)' "Codename: $codename" 'Origin: Debian' | sed -n 1p)
  [ -n "$mirror" ] || return 1
  if ! private_apt "$work" apt-get indextargets "Codename: $codename-backports" | grep . > /dev/null; then
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $codename-backports main" > "$work/extra.list"
    private_apt "$work" apt-get update -qq >&2 || true
  fi
  private_apt "$work" apt-get install -y -qq --download-only --no-install-recommends \
    -t "$codename-backports" qemu-system-x86 >&2 || return 1
  for package in "$work"/cache/archives/*.deb; do dpkg-deb -x "$package" "$destination" || return 1; done
  rm -rf "$work"
  cat > "$destination/qemu" << 'WRAPPER'
#!/bin/sh
tree=$(dirname "$0")
export LD_LIBRARY_PATH="$tree/usr/lib/x86_64-linux-gnu:$tree/lib/x86_64-linux-gnu"
export QEMU_MODULE_DIR="$tree/usr/lib/x86_64-linux-gnu/qemu"
exec "$tree/usr/bin/qemu-system-x86_64" -L "$tree/usr/share/qemu" -L "$tree/usr/share/seabios" -L /usr/share/seabios "$@"
WRAPPER
  chmod +x "$destination/qemu"
}

# Prints a QEMU that runs two CPUs reliably, or fails.
two_cpu_qemu() {
  local unpacked=$cache/qemu-backports
  if runs_two_cpus qemu-system-x86_64; then
    echo qemu-system-x86_64
    return
  fi
  if [ ! -x "$unpacked/qemu" ]; then
    say "downloading a newer QEMU from backports into $unpacked (once; it is not installed)"
    unpack_backported_qemu "$unpacked" || return 1
  fi
  runs_two_cpus "$unpacked/qemu" && echo "$unpacked/qemu"
}
