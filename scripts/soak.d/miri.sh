# shellcheck shell=bash disable=SC2154
# Runs the code that handles the caller's memory under Miri, with each of its two aliasing models.
# It needs rustup. MIRI_TOOLCHAIN (nightly) is installed if it is missing, and PROPTEST_CASES (16)
# sets the number of random layouts.

run() {
  local toolchain=${MIRI_TOOLCHAIN:-nightly} model
  need_cargo
  command -v rustup > /dev/null || die "Miri comes with a nightly Rust: install rustup"
  rustup run "$toolchain" rustc --version 2> /dev/null || rustup toolchain install "$toolchain" --profile minimal --no-self-update
  rustup component add --toolchain "$toolchain" miri rust-src
  for model in '' -Zmiri-tree-borrows; do
    # A device gets addresses as integers, and proptest looks for its file of regressions.
    MIRIFLAGS="-Zmiri-permissive-provenance -Zmiri-disable-isolation $model" PROPTEST_CASES=${PROPTEST_CASES:-16} \
      rustup run "$toolchain" cargo miri test --locked -p verbline-miri | tee "$out/log"
    grep -Eq 'test result: ok\. [1-9]' "$out/log" || die "no test ran under Miri"
  done
}
