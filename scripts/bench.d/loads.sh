# shellcheck shell=bash
# Loads other than one quiet pair of processes, on shared memory.
# shellcheck source=scripts/bench.d/shared/loads.sh
. scripts/bench.d/shared/loads.sh

table() {
  connecting 64
  work 'seven senders to one receiver' messages/s
  contender verbline load messages_per_s incast 7
  contender 'one sender' load messages_per_s incast 1
  work 'the slowest of seven senders over the quickest' ratio
  contender verbline load fairness incast 7
  mixed_sizes
  work 'two threads with endpoints of their own' messages/s
  contender verbline load messages_per_s apart 2
  contender 'one thread' load messages_per_s apart 1
  work 'two threads that share endpoints' messages/s
  contender verbline load messages_per_s sharing 2
  contender 'one thread' load messages_per_s apart 1
  crowded_cores
}

run() { VERBLINE_TRANSPORT=shm run_rounds table; }
