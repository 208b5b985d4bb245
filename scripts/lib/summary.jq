# From the benchmark's samples, {work, name, value} each, to one comparison per kind of work.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

def figures($work; $name):
  map(select(.work == $work and .name == $name) | .value)
  | if length == 0 then error("no samples of \($name) for \($work)") else . end
  | {name: $name, samples: length, median: median, min: min, max: max, spread: ((max - min) / median)};

def compare($work; $unit; $rival; $bound; $target):
  {$work, $unit, $bound, $target, tool: figures($work; "verbline"), rival: figures($work; $rival)}
  | .ratio = .tool.median / .rival.median
  | .met = if $bound == "at most" then .ratio <= $target else .ratio >= $target end;

[
  compare("8 B latency"; "us"; "ib_send_lat"; "at most"; 1.2),
  compare("8 B message rate"; "messages/s"; "ib_send_bw"; "at least"; 5),
  compare("1 MiB bandwidth"; "MiB/s"; "ib_read_bw"; "at least"; 0.9),
  compare("1 MiB from a reused Vec"; "MiB/s"; "pool"; "at least"; 0.95),
  compare("1 MiB put"; "MiB/s"; "ib_write_bw"; "at least"; 0.9),
  compare("1 MiB get"; "MiB/s"; "ib_read_bw"; "at least"; 0.9)
]
