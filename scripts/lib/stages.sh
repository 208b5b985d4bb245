# shellcheck shell=bash
# The account of a run of stages, in which a failure hides no later result.

passed_stages=() failed_stages=()

# note_stage NAME STATUS SECONDS [PROCESSOR_SECONDS]
note_stage() {
  if [ "$2" = 0 ]; then
    passed_stages+=("$1 ($3 s${4:+, $4 s of processor})")
  else
    say "stage $1 failed with status $2, after $3 s"
    failed_stages+=("$1")
  fi
}

# sum_up COMMAND: prints the account, and fails if a stage has. COMMAND runs stages by name.
sum_up() {
  [ ${#passed_stages[@]} = 0 ] || say "passed: ${passed_stages[*]}"
  [ ${#failed_stages[@]} = 0 ] || die "failed: ${failed_stages[*]}; \`$1 ${failed_stages[*]}\` runs only that"
}
