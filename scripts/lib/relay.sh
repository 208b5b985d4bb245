# shellcheck shell=bash
# Guests have no ssh. In its place the first leaves commands in a directory that both can write, and
# the second runs them.

# make_relay DIRECTORY: empties it, and makes DIRECTORY/shell, which takes HOST COMMAND... as ssh does.
make_relay() {
  rm -rf "$1"
  mkdir -p "$1"
  cat > "$1/shell" << 'END'
#!/bin/sh
shift
rm -f "$0.$$.done"
printf '%s\n' "$*" > "$0.$$.new" && mv "$0.$$.new" "$0.$$.command"
# MPICH takes an early end for a failure.
until [ -e "$0.$$.done" ]; do sleep 0.5; done
END
  chmod +x "$1/shell"
}

# relay_flags MPI DIRECTORY RANKS: prints the flags, a line each, with which that MPI's launcher
# starts half of the ranks in each guest.
relay_flags() {
  local hosts="192.0.2.1:$(($3 / 2)),192.0.2.2:$(($3 / 2))"
  case $1 in
    mpich) printf '%s\n' -launcher rsh -launcher-exec "$2/shell" -localhost 192.0.2.1 -hosts "$hosts" ;;
    openmpi) printf '%s\n' --prtemca plm_ssh_agent "$2/shell" --host "$hosts" ;;
    openmpi4) printf '%s\n' --mca plm_rsh_agent "$2/shell" --host "$hosts" ;;
  esac
}

# serve_relay DIRECTORY: runs the commands, until `end_relay`. As under ssh they inherit no variable,
# so ranks have only what their MPI passes on.
serve_relay() {
  local file command
  until [ -e "$1/finished" ]; do
    for file in "$1"/*.command; do
      [ -e "$file" ] || continue
      command=$(< "$file")
      rm "$file"
      {
        env -i PATH=/usr/bin:/bin:/usr/sbin:/sbin HOME="$HOME" TMPDIR="${TMPDIR:-/tmp}" bash -c "$command" || true
        : > "${file%.*}.done"
      } &
    done
    sleep 0.5
  done
}

end_relay() { : > "$1/finished"; }
