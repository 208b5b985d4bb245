# From the benchmark's samples to one comparison per kind of work, against its best rival.
# A sample's value is null if the run failed. A contender with no other sample is missing.
# Its `line_ns` are the times of a cache line before and after its run, and $slow_ns divides the states.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

# As group_by, but in the order of first appearance.
def grouped(key): to_entries | group_by(.value | key) | sort_by(.[0].key) | map(map(.value));

def over($base): if . == null or $base == null or $base == 0 then null else . / $base end;

def figures:
  {name: .[0].name, counts: .[0].counts, failures: map(select(.value == null)) | length}
  + (map(.value | numbers)
    | {samples: length}
    + if length > 0 then {median: median, min: min, max: max, spread: (median as $median | max - min | over($median))} else {} end);

# Verbline's figure over that rival's in each round. A round is in a state only if both runs were, throughout.
def ratios($rival):
  [grouped(.round)[] | [(.[] | select(.name == "verbline")), (.[] | select(.name == $rival))]
    | .[1].value as $theirs
    | {ratio: (.[0].value | over($theirs)), ours: .[0].value, $theirs,
       state: ([.[].line_ns[]? | if . >= $slow_ns then "slow" else "quick" end] | unique | if length == 1 then .[0] else null end)}
    | select(.ratio)];

def middle(figure): if length > 0 then map(figure) | median else null end;

def meets($bound; $target): if $target == null or . == null then null elif $bound == "at most" then . <= $target else . >= $target end;

def compare:
  . as $samples
  | (grouped(.name) | map(figures)) as $contenders
  | .[0] as {$bound, $target, $slow_target}
  | .[0] | {part, work, unit, bound, target, absolute: (.absolute == true)}
  | .verbline = ($contenders[] | select(.name == "verbline") | del(.counts))
  | .rivals = ($contenders | map(select(.name != "verbline") | .name as $name | .ratio = ($samples | ratios($name) | middle(.ratio))))
  | (.unit | IN("messages/s", "MiB/s")) as $more_is_better
  # The best rival is the one against which Verbline does worst.
  | def best: if $more_is_better then min_by(.ratio) else max_by(.ratio) end;
  (.rivals | map(select(.counts and .ratio)) | best) as $best
  | .against = $best.name
  | .ratio = $best.ratio
  | .states = [("quick", "slow") as $state
      | [.rivals[] | select(.counts) | .name as $against | $samples | ratios($against) | map(select(.state == $state))
        | select(length > 0) | {$state, $against, $bound, rounds: length, ratio: middle(.ratio), ours: middle(.ours), theirs: middle(.theirs)}]
      | best // empty
      | (if $state == "slow" then $slow_target // $target else $target end) as $its_target
      | .target = $its_target | .met = (.ratio | meets($bound; $its_target))]
  | .met = (if .absolute then .verbline.median else .ratio end | meets($bound; $target))
  | if .met and (.absolute | not) then .met = all(.states[]; .met) else . end;

grouped([.part, .work]) | map(compare)
