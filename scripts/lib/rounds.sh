# shellcheck shell=bash
# Runs one part of scripts/bench, on the host or in a guest. Source system.sh first.
#
# A part, scripts/bench.d/NAME.sh, defines `prepare`, which builds into $out/bin, and `run`, which
# calls `run_rounds` or `run_in_guest`. A table is a function that lists `work` lines, with
# `contender` lines under each.
# shellcheck disable=SC2154 # out, part, rounds and percent of the iterations are the caller's.

iterations() { echo $(($1 * percent / 100)); }

# work NAME UNIT [BOUND TARGET]: the bound is on Verbline's figure over the best rival's.
# `slow_target` replaces the target in the machine's slow state.
work() {
  take_samples
  printf -v current_work '"work": "%s", "unit": "%s", "bound": "%s", "target": %s' "$1" "$2" "${3:-}" "${4:-null}"
  current_work+=", \"slow_target\": ${slow_target:-${4:-null}}"
}

# limit NAME UNIT BOUND TARGET: the bound is on Verbline's median itself.
limit() {
  work "$@"
  current_work+=', "absolute": true'
}

# contender NAME COMMAND...: the command prints one figure. Every name but `verbline` is a rival's.
contender() { contenders+=("true ${*@Q}"); }

# beside NAME COMMAND...: a contender that is reported, but that the target does not refer to.
beside() { contenders+=("false ${*@Q}"); }

# The machine's state shows in timed parts on shared memory.
time_a_line() { [[ ${VERBLINE_TRANSPORT:-} != shm || $part == counted ]] || "$out/bin/line" "${cpus[@]:0:2}"; }

# once KEY LINE FIELD COMMAND...: one field of the JSON lines that the command prints, counting lines
# from 0. The command runs once in a round for each key. This is bash, as jq starts slowly in a guest.
once() {
  local report=$log.$1.$round lines
  if [ ! -e "$report" ]; then
    : > "$report"
    time_a_line > "$report.line"
    "${@:4}" > "$log.lines" < /dev/null
    time_a_line >> "$report.line"
    grep '^{' "$log.lines" > "$report"
  fi
  echo "$report.line" > "$log.line"
  mapfile -t lines < "$report"
  [[ ${lines[$2]:-} =~ \"$3\":\ *([0-9.e+-]+) ]] || die "the run of $1 gave no $3"
  echo "${BASH_REMATCH[1]}"
}

# Going first rotates, so that drift in the machine's speed favours nobody.
take_samples() {
  local turn count=${#contenders[@]}
  for ((turn = 0; turn < count; turn++)); do
    eval "take_sample ${contenders[(round - 1 + turn) % count]}"
  done
  contenders=()
}

take_sample() {
  local counts=$1 name=$2 value status line_ns
  echo /dev/null > "$log.line"
  # Not as a condition, where `set -e` would be off inside the command.
  set +e
  value=$(set -e && "${@:3}" 2> "$log.errors")
  status=$?
  set -e
  if [[ $status != 0 || ! $value =~ ^[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?$ ]]; then
    say "no figure from $name for ${current_work%%, \"unit\"*}: $(tail -n 20 "$log.errors")"
    value=null
  fi
  line_ns=$(< "$(< "$log.line")")
  printf '{"part": "%s", "round": %d, %s, "name": "%s", "counts": %s, "value": %s, "line_ns": [%s]}\n' \
    "$part" "$round" "$current_work" "$name" "$counts" "$value" "${line_ns//$'\n'/, }" >> "$out/$part.samples"
}

# Prints one CPU of each core that this process may use.
usable_cores() {
  local cpu core
  lscpu --parse=cpu,core | grep -v '^#' | while IFS=, read -r cpu core; do
    if taskset -c "$cpu" true 2> /dev/null; then echo "$core $cpu"; fi
  done | awk '!seen[$1]++ { print $2 }'
}

# run_rounds TABLE: every contender pins its two processes to cpus[0] and cpus[1].
run_rounds() {
  local round contenders=() current_work cpus log=${scratch:-$out}/$part.log
  mapfile -t cpus < <(usable_cores)
  [ ${#cpus[@]} -ge 2 ] || die "the $part part needs two cores"
  for round in $(seq "$rounds"); do
    say "$part: round $round of $rounds"
    "$1"
    take_samples
  done
}

# Runs the part's `in_guest` where SoftRoCE is.
run_in_guest() {
  need_packages "${guest_packages[@]}"
  # The rivals' two processes spin without yielding, so on one CPU they would lose unfairly.
  if [ -z "${RXE_QEMU:-}" ] && ! RXE_QEMU=$(two_cpu_qemu); then
    say "found no QEMU 8 or later; with this one a guest of two CPUs may crash, and then the run fails"
    RXE_QEMU=qemu-system-x86_64
  fi
  RXE_QEMU=$RXE_QEMU RXE_CPUS=2 RXE_TIMEOUT=${RXE_TIMEOUT:-$((600 + 120 * rounds))} \
    scripts/softroce "RXE_CACHE=${cache@Q} scripts/guest/bench $part $out $rounds $percent"
  describe "SoftRoCE on Linux $(< "$out/kernel"), 2 emulated CPUs, $("$RXE_QEMU" --version | sed -n '1s/ (.*//p')"
}

# describe TEXT: adds a line to the heading of this part's report.
describe() { echo "$*" >> "$out/$part.about"; }
