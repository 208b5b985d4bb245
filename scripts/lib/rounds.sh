# shellcheck shell=bash
# Runs one part of scripts/bench, on the host or in a guest. Source system.sh first.
#
# A part, scripts/bench.d/NAME.sh, defines `run`, which builds what it needs and calls `run_rounds`
# or `run_rounds_in_guest`, and `table`, a list of `work` lines with `contender` lines under each.
# Every part reads `out`, the directory of the results, `rounds`, and `percent` of the iterations.
# shellcheck disable=SC2154 # Those three are the caller's.

iterations() { echo $(($1 * percent / 100)); }

# work NAME UNIT BOUND TARGET: the bound is on Verbline's median over that of the best rival.
work() {
  take_samples
  current_work=("$@")
}

# contender NAME COMMAND...: the command prints one figure. Every name but `verbline` is a rival's.
contender() { contenders+=("${*@Q}"); }

# Going first rotates, so that drift in the machine's speed favours nobody.
take_samples() {
  local turn count=${#contenders[@]}
  for ((turn = 0; turn < count; turn++)); do
    eval "take_sample ${contenders[(round - 1 + turn) % count]}"
  done
  contenders=()
}

take_sample() {
  local name=$1 value status failure='' work unit bound target
  work=${current_work[0]} unit=${current_work[1]} bound=${current_work[2]} target=${current_work[3]}
  # Not as a condition, where `set -e` would be off inside the command.
  set +e
  value=$(set -e && "${@:2}" 2> "$log.errors")
  status=$?
  set -e
  if [[ $status != 0 || ! $value =~ ^[0-9.e+]+$ || $value != *[1-9]* ]]; then
    failure="no figure for $work from $name: $(tail -n 20 "$log.errors")"
    [ "$name" != verbline ] || die "$failure"
    say "$failure"
    value=null
  fi
  printf '{"part": "%s", "round": %d, "work": "%s", "unit": "%s", "bound": "%s", "target": %s, "name": "%s", "value": %s}\n' \
    "$part" "$round" "$work" "$unit" "$bound" "$target" "$name" "$value" >> "$out/samples.jsonl"
}

run_rounds() {
  local round contenders=() current_work log=${scratch:-$out}/$part.log
  for round in $(seq "$rounds"); do
    say "$part: round $round of $rounds"
    table
    take_samples
  done
}

run_rounds_in_guest() {
  need_packages "${guest_packages[@]}"
  # The rivals' two processes spin without yielding, so on one CPU they would lose unfairly.
  if [ -z "${RXE_QEMU:-}" ] && ! RXE_QEMU=$(two_cpu_qemu); then
    say "found no QEMU 8 or later; with this one a guest of two CPUs may crash, and then the run fails"
    RXE_QEMU=qemu-system-x86_64
  fi
  export RXE_QEMU RXE_CPUS=${RXE_CPUS:-2} RXE_TIMEOUT=${RXE_TIMEOUT:-$((300 + 120 * rounds))}
  scripts/softroce "RXE_CACHE=${cache@Q} scripts/guest/bench $part $out $rounds $percent"
  describe "SoftRoCE on Linux $(< "$out/kernel"), $RXE_CPUS emulated CPUs, $("$RXE_QEMU" --version | sed -n '1s/ (.*//p')"
}

# describe TEXT: adds a line to the heading of this part's report.
describe() { echo "$*" >> "$out/$part.about"; }

# figure_of TRANSPORT JQ_PATH: one figure from the only row in $log.json, the tool's report.
figure_of() {
  jq --exit-status --arg transport "$1" \
    "if .transport == \$transport then .results[0].$2 else error(\"it ran on \\(.transport), not \\(\$transport)\") end" "$log.json"
}
