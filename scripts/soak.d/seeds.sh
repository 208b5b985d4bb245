# shellcheck shell=bash
# shellcheck disable=SC2154 # out comes from scripts/soak.
# Mixes every operation with every fault on the simulator, for SOAK_SEEDS seeds (1000000), on one core.
# That takes about 22 minutes. A run that was stopped goes on where it was, unless the code has changed.

# The seeds of one process. Each such range must show every operation and every fault.
range=10000

run() {
  local total=${SOAK_SEEDS:-1000000} built program state first count failures=0
  [[ $total =~ ^[1-9][0-9]{0,11}$ ]] || die "SOAK_SEEDS cannot be \`$total\`: use a whole number from 1 up"
  need_build_tools jq
  # The tests' profile keeps overflow checks and debug assertions on.
  built=$(cargo_executables '.target.name == "seeded"' test --test seeded --no-run \
    --config 'profile.dev.package.verbline.opt-level=2' --config 'profile.dev.package.verbline.debug=false' \
    --config 'profile.dev.package.verbline-kit.opt-level=2' --config 'profile.dev.package.verbline-kit.debug=false')
  state=$out/$(sha256sum < "$built" | cut -c 1-16)
  # A copy, so that a build during the run cannot change what is tested.
  program=$state/seeded
  mkdir -p "$state"
  cp --remove-destination "$built" "$program"
  for ((first = 1; first <= total; first += range)); do
    count=$((total - first < range ? total - first + 1 : range))
    run_range "$state/$first+$count" || failures=$((failures + 1))
  done
  [ "$failures" = 0 ] || die "$failures ranges failed. To see the story of a seed:
    SIM_SEED=N cargo test --test seeded storm::every"
  say "seeds 1 to $total passed. What happened in each range is counted in $state"
}

# run_range NAME: runs `count` seeds from `first`, unless they have passed already.
run_range() {
  local TIMEFORMAT='took %R s, of which %U + %S s on the processor'
  [ ! -e "$1.passed" ] || return 0
  # An endpoint reads the whole environment as it opens, and malloc would return pages after each seed.
  if { time env -i SIM_FIRST_SEED="$first" SIM_SEEDS="$count" \
    GLIBC_TUNABLES=glibc.malloc.trim_threshold=268435456:glibc.malloc.mmap_threshold=33554432:glibc.malloc.tcache_count=200 \
    nice -n 19 "$program" --nocapture --exact sim::storm::every_operation_meets_every_fault; } &> "$1.log" \
    && grep -q ' 1 passed' "$1.log"; then
    mv "$1.log" "$1.passed"
    say "$count seeds from $first $(tail -n 1 "$1.passed")"
  else
    say "$count seeds from $first FAILED, see $1.log: $(grep '^these ' "$1.log")"
    return 1
  fi
}
