# From the benchmark's samples to one comparison per kind of work, against its best rival.
# A sample's value is null if the run failed. A contender with no other sample is missing.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

# As group_by, but in the order of first appearance.
def grouped(key): to_entries | group_by(.value | key) | sort_by(.[0].key) | map(map(.value));

def over($base): if . == null or $base == null or $base == 0 then null else . / $base end;

def figures:
  {name: .[0].name, counts: .[0].counts, failures: map(select(.value == null)) | length}
  + (map(.value | numbers)
    | {samples: length}
    + if length > 0 then {median: median, min: min, max: max, spread: (median as $median | max - min | over($median))} else {} end);

def compare:
  (grouped(.name) | map(figures)) as $contenders
  | .[0] | {part, work, unit, bound, target, absolute: (.absolute == true)}
  | .verbline = ($contenders[] | select(.name == "verbline") | del(.counts))
  | .verbline.median as $ours
  | .rivals = ($contenders | map(select(.name != "verbline") | .median as $theirs | .ratio = ($ours | over($theirs))))
  | (.unit | IN("messages/s", "MiB/s")) as $more_is_better
  | (.rivals | map(select(.counts and .samples > 0)) | if $more_is_better then max_by(.median) else min_by(.median) end) as $best
  | .against = $best.name
  | .ratio = $best.ratio
  | (if .absolute then $ours else .ratio end) as $judged
  | .met = if .target == null or $judged == null then null
      elif .bound == "at most" then $judged <= .target
      else $judged >= .target end;

grouped([.part, .work]) | map(compare)
