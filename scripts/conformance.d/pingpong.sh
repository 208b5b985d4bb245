# shellcheck shell=bash
# shellcheck disable=SC2154 # See scripts/lib/jobs.sh for what a suite is given.
# Debian's fi_pingpong with its data checks, on Debian's libfabric 1 and on conda-forge's 2.

pingpong_jobs() { printf '%s\n' {libfabric1,libfabric2}/{msg,tagged}/2; }

pingpong_install() { need_packages libfabric-bin iproute2; }

pingpong_run() {
  local server status=0 port=$((20000 + RANDOM % 10000))
  local command=(fi_pingpong -p "$provider" -e rdm -m "$name" -c -S all -I 3)
  on_provider "${command[@]}" -B "$port" > server 2>&1 &
  server=$!
  until ss --no-header --listening --tcp "sport = $port" | grep . > /dev/null; do
    kill -0 "$server" 2> /dev/null || { cat server; return 1; }
    sleep 0.05
  done
  on_provider "${command[@]}" -P "$port" 127.0.0.1 || status=$?
  wait "$server" || status=$?
  sed 's/^/server: /' server
  return "$status"
}

# One test for each size.
pingpong_count() { grep -Ec '^[0-9.]+[kmg]? +3 +=3 ' "$log" | sed 's/$/ 0/'; }
