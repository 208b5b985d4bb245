# shellcheck shell=bash disable=SC2154
# Checks the protocol's models with deeper bounds than CI's, and checks that no model takes two
# different states for one.

run() {
  need_build_tools
  MODEL_DIGESTS=1 cargo test --locked --test kit models:: -- --include-ignored --test-threads 1 --nocapture \
    | tee "$out/log"
  grep -q 'deep::.* states' "$out/log" || die "no deep model ran"
}
