# shellcheck shell=bash
# shellcheck disable=SC2154 # ci/mpi sets work and verbline.
# shellcheck disable=SC2016 # Many commands here are for another shell to expand.
# Tests of `verbline exec` and `verbline env`. Each function named exec_* is one.

small_case=groups_split_join_and_merge

# ends STATUS COMMAND...: runs it, and leaves what it wrote in $out and $err.
ends() {
  local status=0
  "${@:2}" > "$out" 2> "$err" || status=$?
  [ "$status" = "$1" ] || fail "status $status, not $1, from: ${*:2}"
}

fail() {
  cat "$out" "$err" >&2
  die "$@"
}

# says PHRASE...: the tool wrote one line, which has each of them.
says() {
  local line phrase
  line=$(grep -a '^verbline: ' "$err") || true
  [[ -n $line && $line != *$'\n'* ]] || fail "the tool did not write exactly one line"
  for phrase; do [[ $line == *"$phrase"* ]] || fail "the line lacks \`$phrase\`"; done
}

# refused COMMAND...: it fails with nothing but one line.
refused() {
  ends 1 "$@"
  [[ ! -s $out && $(wc -l < "$err") = 1 ]] || fail "something ran: $*"
}

ran_on_verbline() {
  if [ "$(busy_endpoints "$err" 1)" != 4 ] || ! carried_by shm "$err"; then fail "Verbline did not carry the job"; fi
}

# copy_tool DIRECTORY: a link would not do, since the tool looks beside its own file.
copy_tool() {
  mkdir -p "$1"
  ln "$verbline" "$1/"
}

exec_exit_status_and_signals_pass_through() {
  ends 0 "$verbline" exec -- true
  [ ! -s "$err" ] || fail "a run with nothing wrong is not silent"
  ends 42 "$verbline" exec sh -c 'exit 42'
  ends 7 launch mpich 2 "$verbline" exec -- LAUNCHER sh -c 'exit 7'
  ends 143 "$verbline" exec -- sh -c 'kill -TERM $$'
  # Rust ignores SIGPIPE, and the job must not inherit that.
  ends 141 "$verbline" exec -- sh -c 'kill -PIPE $$'

  mkfifo "$scratch/ready"
  "$verbline" exec -- sh -c 'trap "exit 9" USR1; echo > "$0"; for i in $(seq 300); do sleep 0.1; done' "$scratch/ready" &
  ends 0 timeout 30 cat "$scratch/ready"
  kill -USR1 $!
  ends 9 wait $!
}

exec_arguments_and_input_arrive_unchanged() {
  ends 0 "$verbline" exec -- sh -c 'printf "[%s]" "$@"; cat' sh '' 'a b' --help -- $'\xff' <<< input
  [ "$(< "$out")" = $'[][a b][--help][--][\xff]input' ] || fail "they were changed"
}

exec_a_command_that_cannot_run_gets_a_shells_status() {
  ends 127 "$verbline" exec -- no-such-launcher
  says no-such-launcher PATH
  ends 126 "$verbline" exec -- /etc/passwd
  says /etc/passwd 'cannot be run'
  ends 2 "$verbline" exec
  says COMMAND
}

exec_the_doctor_tells_which_mpi_can_take_the_provider() {
  ends 0 env PATH="${prefixes[mpich]}/bin:$PATH" "$verbline" doctor --transport shm
  [ "$(grep -Ec '^ok +(provider|libfabric|mpi) ' "$out")" = 3 ] || fail "it missed one of the three"
  ln -s "$(command -v mpiexec.mpich)" "$scratch/mpiexec"
  ends 0 env PATH="$scratch:$PATH" "$verbline" doctor --transport shm
  grep -Eq '^warning +mpi .*cannot load a libfabric provider' "$out" || fail "it passed an MPICH that has only UCX"
}

# falls_back MPI PREFIX PHRASE...: a job under that installation is right, goes through the provider, and
# says why in one line. The doctor says the same.
falls_back() {
  ends 0 launch "$1" 4 "$2/bin/verbline" exec -- LAUNCHER "$work/cases-$1" a_matched_receive_fills_a_strided_datatype
  says 'slower path' scripts/install "${@:3}"
  ran_on_verbline
  [ "$(open_mpi_path_taken "$err")" = provider ] || fail "the PML ran"
  doctor_warns "$1" "$2" 'slower path' "${@:3}"
}

# needs_the_pml PREFIX PHRASE: Open MPI 4 runs no job under that installation, and says why.
needs_the_pml() {
  ends 1 launch openmpi4 4 "$1/bin/verbline" exec -- LAUNCHER "$work/cases-openmpi4" "$small_case"
  grep -aq "^verbline: .*Open MPI 4 needs the PML, but .*$2.*scripts/install" "$err" || fail "no line says why"
  ! grep -aq passed "$out" || fail "the job ran"
  doctor_warns openmpi4 "$1" 'needs the PML' "$2"
}

# doctor_warns MPI PREFIX PHRASE...
doctor_warns() {
  local phrase
  ln -sf "$(mpi_program "$1" mpiexec)" "$scratch/mpiexec"
  ends 0 env PATH="$scratch:$PATH" "$2/bin/verbline" doctor --transport shm
  for phrase in "${@:3}"; do
    [[ $(grep -EA 1 '^warning +mpi ' "$out") == *"$phrase"* ]] || fail "the doctor lacks \`$phrase\`"
  done
}

exec_a_pml_that_does_not_fit_never_runs() {
  local prefix=$scratch/prefix glue=$scratch/prefix/lib/verbline/glue info=${prefixes[openmpi]}/bin/ompi_info headers new
  copy_tool "$prefix/bin"
  cp -rl "$work/prefix/lib" "$prefix/"
  ends 0 env PATH="${prefixes[openmpi]}/bin:$PATH" "$prefix/bin/verbline" doctor --transport shm
  grep -Eq '^ok +mpi +Open MPI .* takes the PML' "$out" || fail "the doctor does not name the PML"

  new=$glue/openmpi-$(open_mpi_version "$info").so
  mv "$glue"/openmpi-4.1.*.so "$new"
  needs_the_pml "$prefix" 'is not built'
  falls_back openmpi "$prefix" 'Open MPI 5.0'

  mapfile -t headers < <(glue_headers "$info")
  mkdir -p "$scratch/ompi/communicator"
  sed 's/^ *int  *c_my_rank;/long added; &/' "${headers[1]}/ompi/communicator/communicator.h" > "$scratch/ompi/communicator/communicator.h"
  rm "$new"
  compile_glue "$info" "$prefix/lib/verbline/mca_pml_verbline.so" "$new" "$scratch" "${headers[@]}"
  falls_back openmpi "$prefix" 'the size of ompi_communicator_t differs' --open-mpi-source

  rm -r "$prefix/lib/verbline"
  falls_back openmpi "$prefix" 'mca_pml_verbline.so is missing'
  needs_the_pml "$prefix" 'mca_pml_verbline.so is missing'
}

exec_a_failed_peer_is_an_error_that_names_it() {
  local mpi
  for mpi in openmpi openmpi4; do
    # The job's status is the dead rank's, or 0, as the launcher sees fit.
    launch "$mpi" 2 "$verbline" exec -- LAUNCHER --enable-recovery "$work/cases-$mpi" outlive > "$out" 2> "$err" || true
    [ "$(grep -Ec '^(receive|send): verbline: rank 1 .* peer [0-9a-f]+/1 ' "$out")" = 2 ] || fail "$mpi did not name rank 1 twice"
  done
}

exec_an_mpich_without_libfabric_is_refused() {
  # By the launcher, when the program says nothing.
  refused "$verbline" exec -- mpiexec.mpich -n 2 echo ran
  says libmpich ch4:ucx ch4:ofi
  # By the program, whatever the launcher.
  refused "$verbline" exec -- "$(mpi_program mpich mpiexec)" -n 1 /usr/bin/mpichversion
  says libmpich ch4:ucx
  # And a program's own MPI outranks the launcher's.
  ends 0 env VERBLINE_STATS=1 timeout 60 "$verbline" exec -- mpiexec.mpich -n 1 "${prefixes[mpich]}/bin/mpichversion"
}

exec_an_mpich_hidden_in_a_script_fails_rather_than_take_ucx() {
  local mpi
  echo 'int MPI_Init(void *, void *), MPI_Finalize(void); int main(void) { return MPI_Init(0, 0) || MPI_Finalize(); }' \
    | gcc -x c - -l:libmpich.so.12 -o "$scratch/app"
  ends 0 env UCX_TLS=self "$scratch/app"
  if UCX_TLS=self "$verbline" exec -- sh -c "exec '$scratch/app'" > "$out" 2> "$err"; then fail "it ran"; fi
  says UCX_TLS=self
  grep -q this_MPI_cannot_use_Verbline "$out" "$err" || fail "it failed for another reason"
  # A program whose MPI has been checked keeps UCX for its own use.
  for mpi in "${!prefixes[@]}"; do
    ends 0 env UCX_TLS=self "$verbline" exec -- sh -c 'echo "$UCX_TLS"' "$work/cases-$mpi"
    [[ $(< "$out") == self && ! -s $err ]] || fail "UCX_TLS was overruled under $mpi"
  done
}

exec_an_open_mpi_without_libfabric_is_refused() {
  # Debian's components are files, so a directory can lack them.
  refused env "OMPI_MCA_mca_base_component_path=$scratch" "$verbline" exec -- mpiexec.openmpi -n 1 echo ran
  says 'without btl ofi' --with-ofi
}

exec_other_mpis_are_judged_by_their_version_text() {
  build() {
    echo "int MPI_Get_library_version(char *text, int *len) { __builtin_strcpy(text, \"$1\"); return 0; }" \
      | gcc -x c - -shared -fPIC -o "$scratch/libmpi.so"
    echo 'int main(void) { return 5; }' | gcc -x c - -Wl,--no-as-needed,-rpath,"$scratch" -L"$scratch" -lmpi -o "$scratch/app"
  }
  build 'MPICH Version: 3.4\nMPICH Device:\tch3:nemesis\n'
  refused "$verbline" exec -- "$scratch/app"
  says ch3:nemesis ch4:ofi
  build 'Some other MPI'
  ends 5 "$verbline" exec -- "$scratch/app"
  says warning 'neither MPICH nor Open MPI' VERBLINE_STATS
}

exec_a_missing_or_broken_provider_is_refused() {
  local provider=$scratch/lib/libfabric/libverbline-fi.so whole=$work/prefix/lib/libfabric/libverbline-fi.so
  copy_tool "$scratch/bin"
  refused "$scratch/bin/verbline" exec -- echo ran
  says "$provider" missing scripts/install
  ends 0 env "FI_PROVIDER_PATH=/nowhere:${whole%/*}" "$scratch/bin/verbline" exec -- printenv FI_PROVIDER_PATH
  [ "$(< "$out")" = "${whole%/*}:/nowhere" ] || fail "the user's path was not used"

  mkdir -p "${provider%/*}"
  echo text > "$provider"
  refused "$scratch/bin/verbline" exec -- echo ran
  says "$provider" 'will not load' scripts/install
  head -c 100000 "$whole" > "$provider"
  refused "$scratch/bin/verbline" exec -- echo ran
  says "$provider" 'will not load'
  gcc -shared -x c /dev/null -o "$provider"
  refused "$scratch/bin/verbline" exec -- echo ran
  says fi_prov_ini
}

exec_the_provider_is_found_in_a_cargo_target_directory() {
  copy_tool "$scratch/release"
  touch "$scratch/release/.cargo-lock"
  refused "$scratch/release/verbline" exec -- echo ran
  says 'cargo build --release --package verbline-fi'
  ln "$work/prefix/lib/libfabric/libverbline-fi.so" "$scratch/release/libverbline_fi.so"
  ends 0 launch mpich 4 "$scratch/release/verbline" exec -- LAUNCHER "$work/cases-mpich" "$small_case"
  ran_on_verbline
}

# nodes_have RANKS MPI WORD...: a job that the words start finds so many ranks on each node.
nodes_have() {
  ends 0 launch "$2" 4 env -u MPIR_CVAR_NOLOCAL "TEST_RANKS_PER_NODE=$1" "${@:3}" "$work/cases-$2" \
    a_shared_window_is_read_in_place_beside_messages
  ! grep -q '^verbline: ' "$err" || fail "it warned"
}

exec_the_ranks_of_one_host_are_one_node() {
  local mpi
  for mpi in "${!prefixes[@]}"; do nodes_have 4 "$mpi" "$verbline" exec -- LAUNCHER; done
}

exec_the_user_decides_whether_mpich_takes_each_rank_for_a_node() {
  nodes_have 1 mpich MPIR_CVAR_NOLOCAL=1 "$verbline" exec -- LAUNCHER
  ran_on_verbline
  nodes_have 1 mpich "$verbline" exec -- LAUNCHER -env MPIR_CVAR_NOLOCAL 1
  ran_on_verbline
  nodes_have 4 mpich MPIR_CVAR_NOLOCAL=0 "$verbline" exec -- LAUNCHER -env MPIR_CVAR_NOLOCAL 0
}

# two_jobs_meet WORD...: the words start a job of two ranks.
two_jobs_meet() {
  mkfifo "$scratch/port"
  "$@" accept "$scratch/port" &> "$scratch/first" &
  ends 0 "$@" connect "$scratch/port"
  wait $! || fail "the job that accepts failed: $(cat "$scratch/first")"
  cat "$scratch/first" >> "$err"
  ran_on_verbline
}

exec_two_mpich_jobs_that_were_started_apart_connect_and_accept() {
  two_jobs_meet launch mpich 2 "$verbline" exec -- LAUNCHER "$work/cases-mpich"
}

# Its jobs can meet only under one server, whose variables the ranks get.
exec_two_open_mpi_jobs_that_were_started_apart_connect_and_accept() {
  local bin=${prefixes[openmpi]}/bin server
  VERBLINE_STATS=1 timeout 120 "$verbline" exec -- "$bin/prte" --allow-run-as-root --report-uri "$scratch/uri" \
    &> "$scratch/server" &
  server=$!
  until grep -qs 'DVM ready' "$scratch/server"; do
    kill -0 "$server" || die "the server ended: $(cat "$scratch/server")"
    sleep 0.1
  done
  two_jobs_meet timeout 60 "$bin/prun" --allow-run-as-root --dvm-uri "file:$scratch/uri" \
    --map-by :oversubscribe --bind-to none -n 2 "$work/cases-openmpi"
  ends 0 "$bin/pterm" --dvm-uri "file:$scratch/uri"
  wait "$server"
}

# As under mpi4py, the MPI's symbols are not global. No launcher has set a variable.
exec_an_mpi_is_recognised_in_a_singleton_that_loads_it_late() {
  local library
  gcc -x c - -o "$scratch/app" << 'END'
#include <dlfcn.h>
int main(int count, char **words) {
    void *mpi = dlopen(words[count - 1], RTLD_NOW | RTLD_LOCAL);
    int (*init)(void *, void *) = dlsym(mpi, "MPI_Init"), (*finalize)(void) = dlsym(mpi, "MPI_Finalize");
    return init(0, 0) || finalize();
}
END
  for library in "${prefixes[mpich]}/lib/libmpi.so" "${prefixes[openmpi]}/lib/libmpi.so"; do
    ends 0 env FI_LOG_LEVEL=info timeout 60 "$verbline" exec -- "$scratch/app" "$library"
    grep -aq 'this is an MPI program' "$err" || fail "$library was not recognised"
  done
}

exec_conflicting_variables_are_overruled_aloud() {
  # The first and the last are what conda's activation sets while it builds a package.
  local mpi theirs=(FI_PROVIDER=tcp MPIR_CVAR_CH4_NETMOD=ucx HYDRA_ENV=none
    OMPI_MCA_opal_common_ofi_provider_include=tcp OMPI_MCA_pml=ob1)
  for mpi in "${!prefixes[@]}"; do
    ends 0 launch "$mpi" 4 env "${theirs[@]}" "$verbline" exec -- LAUNCHER "$work/cases-$mpi" "$small_case"
    says warning unset "${theirs[@]}"
    ran_on_verbline
  done
}

exec_conflicting_flags_are_refused() {
  local flags
  for flags in '--mca pml cm' '-mca btl self,tcp' '-genv FI_PROVIDER tcp' '-env MPIR_CVAR_CH4_NETMOD ucx' \
    FI_PROVIDER=tcp FI_PROVIDER_PATH=/nowhere -genvnone -envlist; do
    # shellcheck disable=SC2086 # Several words.
    refused "$verbline" exec -- echo -n 2 $flags ./app
    says "\`$flags\`" remove
  done
  refused "$verbline" exec -- srun --export=NONE ./app
  says --export=NONE
  refused "$verbline" exec -- srun --export ALL,FI_PROVIDER=tcp ./app
  says FI_PROVIDER=tcp
  ends 0 "$verbline" exec -- echo --mca pml ob1 --mca pml verbline --mca btl self -x FI_LOG_LEVEL=warn -genv A B ./app --export=none --mca pml
}

exec_open_mpi_4_passes_the_variables_to_another_host_beside_the_users() {
  # The other host is this one, with no environment. The solver's run shows the same of Open MPI 5.
  printf '%s\n' '#!/bin/sh' 'shift' 'exec env -i PATH=/usr/bin:/bin HOME=/ sh -c "$*"' > "$scratch/shell"
  chmod +x "$scratch/shell"
  ends 0 env KEPT=1 LEFT=1 VERBLINE_EAGER_LIMIT=1k timeout 60 "$verbline" exec -- mpiexec.openmpi -n 1 --host 127.0.0.2 \
    --mca oob_tcp_if_include lo --mca plm_rsh_agent "$scratch/shell" -x KEPT \
    sh -c 'echo "$KEPT,$LEFT,$VERBLINE_EAGER_LIMIT,$FI_PROVIDER,$FI_PROVIDER_PATH"'
  [ "$(< "$out")" = "1,,1k,verbline,$work/prefix/lib/libfabric" ] || fail "the rank has other variables"
}

exec_env_prints_what_exec_sets_from_any_prefix() {
  local prefix=$scratch/$'a b\'"$(false)`\\\n;*' set
  copy_tool "$prefix/bin"
  cp -rl "$work/prefix/lib" "$prefix/"
  set=$(env -i PATH=/usr/bin:/bin "$prefix/bin/verbline" exec -- sh -c 'env | sort | grep -v ^_=')
  ends 0 env -i PATH=/usr/bin:/bin sh -c 'eval "$("$0" env true)" && env | sort | grep -v ^_=' "$prefix/bin/verbline"
  [ "$(< "$out")" = "$set" ] || fail "exec sets: $set"
  ends 0 sh -c 'eval "$("$0" env true)" && test -f "$FI_PROVIDER_PATH/libverbline-fi.so"' "$prefix/bin/verbline"
}

exec_env_runs_a_job_script_on_verbline() {
  local mpi
  for mpi in mpich openmpi; do
    # The second shows that a script may do it twice.
    ends 0 launch "$mpi" 4 sh -c 'eval "$("$0" env -- "$1")" && eval "$("$0" env -- "$1")" && "$@"' "$verbline" \
      LAUNCHER "$work/cases-$mpi" "$small_case"
    ran_on_verbline
    ! grep -q '^verbline: ' "$err" || fail "it warned of its own variables"
  done
}

exec_env_makes_eval_fail_when_the_mpi_cannot_be_used() {
  ln -s /usr/bin/mpiexec.mpich "$scratch/mpiexec"
  refused env "PATH=$scratch:$PATH" sh -c 'eval "$("$0" env)" && echo ran' "$verbline"
  says ch4:ucx
}

run_exec_tests() {
  local name passed=0 scratch=$work/scratch out=$work/out err=$work/err
  export VERBLINE_TRANSPORT=shm
  for name in $(compgen -A function exec_); do
    echo "test $name"
    rm -rf "$scratch"
    mkdir "$scratch"
    "$name" || fail "$name failed"
    passed=$((passed + 1))
  done
  echo "test result: ok. $passed passed"
}
