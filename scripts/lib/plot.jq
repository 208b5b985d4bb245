# From the benchmark's summary to an SVG: how many times better Verbline is than its best rival, for
# each timed row that has a target, and below that for each size of each sweep. The scales are
# logarithmic.

def width: 760;
def ahead: "#2a78b5";
def behind: "#d9732b";
def groups: [["shm", "Shared memory"], ["open-mpi", "Shared memory, through Open MPI"],
  ["mpi-shm", "Shared memory, through MPICH"], ["softroce", "SoftRoCE"],
  ["open-mpi-softroce", "SoftRoCE, through Open MPI"], ["mpi", "SoftRoCE, through MPICH"]];

def sweeps: [["open-mpi-sizes", "sweep: latency at ", "Shared memory, through Open MPI: latency at each size"],
  ["open-mpi-sizes", "sweep: bandwidth at ", "Shared memory, through Open MPI: bandwidth at each size"],
  ["mpi", "sweep: ", "SoftRoCE, through MPICH: bandwidth at each size"]];

def tenths: . * 10 | round / 10;
def times: (if . < 10 then . * 100 | round / 100 else tenths end | tostring) + "×";
def text($x; $y; $style): "<text x='\($x | tenths)' y='\($y | tenths)' \($style)>\(@html)</text>";
def line($x1; $y1; $x2; $y2; $style):
  "<line x1='\($x1 | tenths)' y1='\($y1 | tenths)' x2='\($x2 | tenths)' y2='\($y2 | tenths)' \($style)/>";
def grid: if . == 0 then "stroke='#555'" else "stroke='#e2e2e2'" end;

# Turns ratios and targets so that more is better.
def turned: (if .bound == "at most" then .ratio = 1 / .ratio | .target = 1 / .target else . end)
  | .colour = if .met then ahead else behind end;

# The powers of two between which all the rows lie.
def powers: [1, (.[] | .ratio, .target) | log2] | [(min - 0.05 | floor), (max + 0.05 | ceil)];

def bars($top):
  powers as [$low, $high]
  | def x: 230 + (log2 - $low) / ($high - $low) * 340;
  . as $rows
  | [groups[] as [$part, $title] | $rows | map(select(.part == $part)) | select(length > 0) | {$title}, .[]]
  | ($top + 22 * length) as $bottom
  | (range($low; $high + 1) | (pow(2; .) | x) as $x
      | line($x; $top; $x; $bottom; grid), (pow(2; .) | times | text($x; $bottom + 16; "text-anchor='middle'"))),
    (to_entries[] | ($top + 22 * .key) as $y | .value
      | if .title then .title | text(16; $y + 16; "font-weight='bold'")
        else ([1, .ratio | x] | sort) as [$from, $to]
        | (.work | text(28; $y + 15; "")),
          "<rect x='\($from | tenths)' y='\($y + 4)' width='\([$to - $from, 2] | max | tenths)' height='14' fill='\(.colour)'/>",
          line(.target | x; $y + 1; .target | x; $y + 21; "stroke='#000' stroke-width='2.5'"),
          (.ratio | times | text(626; $y + 15; "text-anchor='end' font-weight='bold'")),
          (.against | text(634; $y + 15; ""))
        end);

def sweep($top; $prefix; $title):
  powers as [$low, $high] | length as $count
  | def y: $top + 190 - (log2 - $low) / ($high - $low) * 160;
  def x: 80 + . * 640 / ([$count - 1, 1] | max);
  ($title | text(16; $top + 12; "font-weight='bold'")),
  (range($low; $high + 1) | (pow(2; .) | y) as $y
    | line(70; $y; 730; $y; grid), (pow(2; .) | times | text(62; $y + 4; "text-anchor='end'"))),
  line(70; .[0].target | y; 730; .[0].target | y; "stroke='#000' stroke-width='1.5' stroke-dasharray='5 4'"),
  "<polyline fill='none' stroke='#999' points='\([to_entries[] | "\(.key | x | tenths),\(.value.ratio | y | tenths)"] | join(" "))'/>",
  (to_entries[] | (.key | x) as $x
    | "<circle cx='\($x | tenths)' cy='\(.value.ratio | y | tenths)' r='4' fill='\(.value.colour)'/>",
      (select(.key % 2 == 0) | .value.work | ltrimstr($prefix) | text($x; $top + 208; "text-anchor='middle'")));

map(select(.target and .ratio and .ratio > 0) | turned)
| [sweeps[] as [$part, $prefix, $title]
  | {$prefix, $title, rows: map(select(.part == $part and (.work | startswith($prefix))))} | select(.rows != [])] as $sweeps
| map(select((.part | IN(groups[][0])) and (.work | startswith("sweep: ") | not))) as $rows
| (56 + 22 * ($rows | length + (map(.part) | unique | length)) + 36) as $middle
| ($middle + 222 * ($sweeps | length)) as $height
| "<svg xmlns='http://www.w3.org/2000/svg' width='\(width)' height='\($height)' viewBox='0 0 \(width) \($height)' font-family='sans-serif' font-size='12' fill='#222'>",
  "<rect width='100%' height='100%' fill='#fff'/>",
  ("Verbline over its best rival: above 1× is better" | text(16; 24; "font-size='15' font-weight='bold'")),
  ("Black marks the target. Blue meets it and orange misses it. Latency ratios are inverted." | text(16; 43; "fill='#555'")),
  ($rows | select(length > 0) | bars(56)),
  ($sweeps | to_entries[] | .key as $index | .value | . as {$prefix, $title} | .rows | sweep($middle + 222 * $index; $prefix; $title)),
  "</svg>"
