# shellcheck shell=bash disable=SC2154
# Fuzzes each parser under libFuzzer. The corpus stays in target/soak/fuzz for the next run.
# FUZZ_SECONDS is the time for a simple parser (15), and a live endpoint gets six times that.
# FUZZ_TARGETS names the harnesses to run (all).

# Prints the program. Coverage needs only stable flags, and `--target` keeps them from build scripts.
build_fuzzer() {
  local flags=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4) option
  for option in inline-8bit-counters pc-table trace-compares; do
    flags+=("-Cllvm-args=-sanitizer-coverage-$option")
  done
  RUSTFLAGS=${flags[*]} cargo_executables true build --package verbline-fuzz --features engine \
    --target "$(rustc -vV | sed -n 's/^host: //p')"
}

run() {
  need_build_tools g++ jq
  local fuzzer targets target seconds log
  fuzzer=$(build_fuzzer)
  targets=${FUZZ_TARGETS:-$(FUZZ_TARGET='' "$fuzzer")}
  [ -n "$targets" ] || die "there is no harness to run"
  for target in $targets; do
    seconds=${FUZZ_SECONDS:-15} log=$out/$target.log
    [[ $target != live-* ]] || seconds=$((6 * seconds))
    FUZZ_TARGET=$target FUZZ_SAMPLES=$out/$target "$fuzzer" "$out/$target" \
      -max_total_time="$seconds" -timeout=20 -malloc_limit_mb=64 -max_len=8192 -use_value_profile=1 \
      -print_final_stats=1 -artifact_prefix="$out/$target-" 2> "$log" || {
      tail -n 40 "$log" >&2
      die "the harness $target failed; to replay the file named above: FUZZ_TARGET=$target cargo run -p verbline-fuzz FILE"
    }
    awk -v target="$target" '$2 == "DONE" { print target ": " substr($1, 2) " inputs, " $4 " edges"; done = 1 } END { exit !done }' "$log"
  done
}
