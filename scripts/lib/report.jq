# From the benchmark's summary to the text of one part's report. $part names it.

def places($count): pow(10; $count) as $scale | . * $scale | round / $scale | tostring;
def figure: places(if . < 1 then 4 elif . < 10 then 3 elif . < 1000 then 1 else 0 end);
def padding($width): [range($width - length) | " "] | add // "";
def left($width): . + padding($width);
def right($width): padding($width) + .;
def line: "  " + (.[0] | left(18)) + (.[1:] | map(right(11)) | add);

def verdict:
  [if .ratio then "ratio \(.ratio | places(2)) against \(.against)" else empty end,
   if .target then "target \(.bound) \(.target)", ({true: "met", false: "MISSED", null: "NOT MEASURED"}[.met | tostring])
   else empty end]
  | if length > 0 then ": " + join(", ") else "" end;

def states:
  .states[]? | "  \(.state) state, \(.rounds) of the rounds: \(.ours | figure) and \(.theirs | figure)" + verdict;

def contender:
  if .samples == 0 then [.name, "missing"] | line
  else ([.name, (.median, .min, .max | figure), "\((.spread // 0) * 100 | round)%", (.ratio // empty | places(2))] | line)
    + if .failures > 0 then "  failed rounds: \(.failures)" else "" end
  end;

# The sizes of a sweep, and figures that were taken once, get a line each.
def is_brief: (.work | startswith("sweep: ")) or (.part | startswith("counted"));

def brief:
  (.verbline.samples > 1) as $repeated
  | "\(.work), \(.unit): "
  + ([.verbline, .rivals[] | .name + " " + if .samples == 0 then "missing"
      else (.median | figure) + if $repeated then " (\((.spread // 0) * 100 | round)%)" else "" end end] | join(", "))
  + verdict + (.states // [] | if length > 1 then map("; \(.state) \(.ratio | places(2))") | add else "" end);

map(select(.part == $part))
| (.[] | select(is_brief | not) | "", .work + verdict, ([.unit, "median", "min", "max", "spread", "ratio"] | line), (.verbline, .rivals[] | contender), states),
  (map(select(is_brief) | brief) | select(length > 0) | "", .[])
