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
