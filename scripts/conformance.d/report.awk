# The counts of scripts/conformance, from lines of PATH JOB VERDICT PASSED SKIPPED MESSAGES SECONDS CAUSE.

{
  split($2, name, "/")
  row = name[1] " " name[2]
  if (!(row in seen)) rows[seen[row] = ++row_count] = row
  jobs[row, $1]++
  verdicts[row, $1, $3]++
  if ($3 == "passed") {
    passed[row, $1] += $4
    skipped[row, $1] += $5
    messages[row, $1] += $6
    if ($6 > 0) carried[row, $1]++
  }
  if ($3 == "failed") {
    cause = $8
    for (field = 9; field <= NF; field++) cause = cause " " $field
    if ($1 == "stock" && !strict) notes = notes "fails on the stock provider, so it does not count: " $2 ": " cause "\n"
    else failures = failures "FAILED on " $1 ": " $2 ": " cause "\n"
  }
}

END {
  path_count = split("stock " transports, paths, " ")
  format = "%-9s %-11s %-6s %5s %7s %7s %9s %13s %8s %13s %10s\n"
  printf format, "suite", "stack", "path", "jobs", "passed", "failed", "excluded", "tests passed", "skipped", "with traffic", "messages"
  for (r = 1; r <= row_count; r++) {
    row = rows[r]
    split(row, name, " ")
    for (p = 1; p <= path_count; p++) {
      key = row SUBSEP paths[p]
      printf format, name[1], name[2], paths[p], jobs[key] + 0, verdicts[key, "passed"] + 0, verdicts[key, "failed"] + 0,
        verdicts[key, "excluded"] + 0, passed[key] + 0, skipped[key] + 0,
        p == 1 ? "" : carried[key] + 0, p == 1 ? "" : sprintf("%.0f", messages[key])
      if (p > 1 && !carried[key]) failures = failures "FAILED on " paths[p] ": no job of " row " passed with messages carried by Verbline\n"
    }
  }
  printf "%s%s", notes, failures
  exit failures != ""
}
