# From the benchmark's samples to one comparison per kind of work, against its best rival.
# A sample's value is null if the run failed. A rival with no other sample is missing.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

# As group_by, but in the order of first appearance.
def grouped(key): to_entries | group_by(.value | key) | sort_by(.[0].key) | map(map(.value));

def figures:
  {name: .[0].name, failures: map(select(.value == null)) | length}
  + (map(.value | numbers)
    | {samples: length}
    + if length > 0 then {median: median, min: min, max: max, spread: ((max - min) / median)} else {} end);

def compare:
  (grouped(.name) | map(figures)) as $contenders
  | .[0] | {part, work, unit, bound, target}
  | .verbline = ($contenders[] | select(.name == "verbline"))
  | .rivals = ($contenders - [.verbline])
  | (.bound == "at most") as $less_is_better
  | (.rivals | map(select(.samples > 0)) | if $less_is_better then min_by(.median) else max_by(.median) end) as $best
  | .against = $best.name
  | .ratio = if $best then .verbline.median / $best.median else null end
  | .met = if $best == null then null elif $less_is_better then .ratio <= .target else .ratio >= .target end;

grouped([.part, .work]) | map(compare)
