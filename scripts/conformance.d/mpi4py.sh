# shellcheck shell=bash
# shellcheck disable=SC2154 # See scripts/lib/jobs.sh for what a suite is given.
# The tests in mpi4py's source package, one job for each module, on mpi4py's own wheel.
# NumPy is left out: it would repeat the same calls on a second kind of array.

mpi4py_version=4.1.2
mpi4py_home=$outside/mpi4py-$mpi4py_version

# The modules that also run on four ranks.
mpi4py_wide='p2p_obj|p2p_obj_matched|cco_obj|cco_obj_inter|cco_ngh_buf|comm_inter|dynproc|util_sync'

mpi4py_fetch() {
  local pip=("$mpi4py_home/venv/bin/pip" --quiet --disable-pip-version-check)
  say "installing mpi4py $mpi4py_version and its tests into $mpi4py_home"
  need_packages python3-venv
  /usr/bin/python3 -m venv --clear "$mpi4py_home/venv"
  "${pip[@]}" install --only-binary :all: "mpi4py==$mpi4py_version"
  "${pip[@]}" download --no-deps --no-binary mpi4py --dest "$mpi4py_home" "mpi4py==$mpi4py_version"
  tar -x -f "$mpi4py_home/mpi4py-$mpi4py_version.tar.gz" -C "$mpi4py_home" --strip-components 1
  # A guest cannot write here, and would compile each module in every job.
  "$mpi4py_home/venv/bin/python" -m compileall -q "$mpi4py_home/test"
}

mpi4py_jobs() {
  local module
  once "$mpi4py_home/fetched" mpi4py_fetch
  for module in "$mpi4py_home"/test/test_*.py; do
    module=${module##*/test_}
    module=${module%.py}
    printf '%s\n' {mpich,openmpi}/"$module"/2
    [[ ! $module =~ ^($mpi4py_wide)$ ]] || printf '%s\n' {mpich,openmpi}/"$module"/4
  done
}

mpi4py_install() { :; }

# Each rank reports to a file of its own, since their lines would mix.
mpi4py_run() {
  local status=0 pattern arguments=()
  while read -r pattern; do arguments+=(-x "$pattern"); done < <(excluded_tests)
  # shellcheck disable=SC2016 # The rank's shell expands these.
  launch sh -c 'exec "$@" 2> "rank.$(uname -n).$$"' sh "$mpi4py_home/venv/bin/python" "$mpi4py_home/test/main.py" \
    --verbose --no-builddir --no-numpy -i "^test_$name.py\$" "${arguments[@]}" || status=$?
  tail -v -n +1 rank.*
  return "$status"
}

# A test counts as passed only if no rank skipped it.
mpi4py_count() {
  awk -v ranks="$ranks" '
    /^Ran [0-9]+ tests? in/ { ran = $2 }
    /^OK( \(|$)/ { reports++; if (match($0, /skipped=[0-9]+/) && (n = substr($0, RSTART + 8) + 0) > skipped) skipped = n }
    END { if (reports != ranks) exit 1; print ran - skipped, skipped + 0 }' "$log"
}
