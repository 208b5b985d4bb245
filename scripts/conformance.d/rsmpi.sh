# shellcheck shell=bash
# shellcheck disable=SC2154 # See scripts/lib/jobs.sh for what a suite is given.
# Every example of the `mpi` crate, on 2 and 4 ranks. Each asserts its own results.

rsmpi_version=0.8.2
rsmpi_home=$outside/rsmpi-$rsmpi_version

# Cargo unpacks a crate only for a package that depends on it.
rsmpi_fetch() {
  local manifest
  mkdir -p "$rsmpi_home/fetch"
  printf '%s\n' '[workspace]' '[package]' 'name = "fetch"' 'edition = "2021"' '[lib]' 'path = "lib.rs"' \
    '[dependencies]' "mpi = \"=$rsmpi_version\"" > "$rsmpi_home/fetch/Cargo.toml"
  manifest=$(cargo metadata --quiet --format-version 1 --manifest-path "$rsmpi_home/fetch/Cargo.toml" \
    | jq --raw-output '.packages[] | select(.name == "mpi") | .manifest_path')
  rm -rf "$rsmpi_home/source"
  cp -r "${manifest%/*}" "$rsmpi_home/source"
  printf '\n[workspace]\n' >> "$rsmpi_home/source/Cargo.toml"
}

rsmpi_jobs() {
  local example
  once "$rsmpi_home/fetched" rsmpi_fetch
  for example in "$rsmpi_home"/source/examples/*.rs; do
    example=${example##*/}
    printf '%s\n' {mpich,openmpi}/"${example%.rs}"/{2,4}
  done
}

# Both MPIs share a target directory, so that bindgen is built once.
rsmpi_install() (
  local mpi=$1 example prefix examples=()
  prefix=$(stack_prefix "$mpi")
  for example in "${@:2}"; do [ -e "$rsmpi_home/$mpi/$example" ] || examples+=(--example "$example"); done
  [ ${#examples[@]} -gt 0 ] || return 0
  say "building $((${#examples[@]} / 2)) examples of the mpi crate for $mpi"
  need_build_tools libffi-dev
  cd "$rsmpi_home/source" || return
  export MPICC=$prefix/bin/mpicc MPICH_CC=gcc OMPI_CC=gcc CARGO_TARGET_DIR=target
  export CARGO_PROFILE_DEV_DEBUG=0 CARGO_PROFILE_DEV_STRIP=true CARGO_INCREMENTAL=0
  cargo clean --quiet --locked --package mpi-sys
  nice cargo build --quiet --locked --features derive,complex,libffi/system "${examples[@]}"
  mkdir -p "$rsmpi_home/$mpi"
  for example in "${examples[@]}"; do
    [ "$example" = --example ] || mv "target/debug/examples/$example" "$rsmpi_home/$mpi/"
  done
  rm -rf target/debug/examples
)

rsmpi_run() { launch "$rsmpi_home/$stack/$name"; }

rsmpi_count() { echo 1 0; }
