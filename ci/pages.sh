# shellcheck shell=bash
# Reads commands and code out of the manual, so that a stage runs what a reader would.

# blocks LANGUAGE PAGE [HEADING]: prints the fenced blocks, each ended by a zero byte.
blocks() {
  awk -v language="$1" -v wanted="${3:-}" '
    /^```/ {
      if (chosen) printf "%c", 0
      fenced = !fenced
      chosen = fenced && $0 == "```" language && (wanted == "" || wanted == heading)
      next
    }
    !fenced && sub(/^#+ /, "") { heading = $0 }
    chosen' "$2"
}

# block LANGUAGE PAGE HEADING: prints what that section has in that language, which must be something.
block() { blocks "$@" | tr -d '\0' | grep '' || die "$2 has no $1 block under \"$3\""; }

# commands PAGE: prints each line of its shell blocks, and then the commands in its prose.
commands() {
  blocks sh "$1" | tr -d '\0' | sed -e ':join' -e '/\\$/ { N; s/\\\n *//; b join }' -e 's/\(^\| \+\)#.*//; /^$/d'
  # shellcheck disable=SC2016 # The backticks are Markdown's.
  sed '/^```/,/^```/d' "$1" | tr '\n' ' ' | { grep -o '`[^`]*`' || true; } | sed -En 's/^`((cargo|scripts\/\S+) .*)`$/\1/p'
}

# The README's sweep between two guests, which the two-hosts stage runs.
two_host_sweep() { commands README.md | grep "^scripts/softroce '.*' '" || die "README.md has no command for two guests"; }
