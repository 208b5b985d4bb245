# shellcheck shell=bash
# shellcheck disable=SC2154 # out and part come from rounds.sh.
# The programs in benches/ that take their own rounds and print their own tables.
# shellcheck source=scripts/bench.d/shared/programs.sh
. scripts/bench.d/shared/programs.sh

# section HEADING PROGRAM
section() { { printf '\n%s\n' "$1" && "$out/bin/$2" | sed 's/^/  /'; } >> "$out/$part.more"; }

in_guest() {
  section 'An idle wait on SoftRoCE: target under 1% of a core' idle
  section 'A strided 1 MiB message on SoftRoCE' crossover
  VERBLINE_TRANSPORT=verbs section '1,024 pages of 32 KiB on SoftRoCE: target a ratio of 0.9' pages
}

prepare() {
  build_benches verbline-benches idle crossover idle_peers pages
  build_benches verbline matching
}

run() {
  section 'Idle peers on shared memory: target at most 1.1' idle_peers
  section 'A message to oneself' matching
  VERBLINE_TRANSPORT=shm section '1,024 pages of 32 KiB on shared memory: target a ratio of 0.9' pages
  run_in_guest
}
