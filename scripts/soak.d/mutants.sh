# shellcheck shell=bash disable=SC2154
# Breaks the code on purpose, in a copy, and expects a model or a fuzzing harness to notice each break.
# One build holds them all, and each is switched on in its turn.

# each_mutant ACTION: calls ACTION TEST RULE FILE [EXPRESSION REPLACEMENT]..., where a harness has no RULE.
each_mutant() {
  local connections=src/protocol/connections credits=src/protocol/eager/credits.rs vc=src/protocol/vc
  local handshake=$connections/handshake.rs recv=src/protocol/rendezvous/recv.rs
  "$1" handshake_head_to_head 'only one connection is made' $handshake \
    'request.epoch <= ours.epoch' false 'session.epoch > latest.epoch' true
  "$1" handshake_head_to_head 'without a fault everything arrives' $handshake \
    'self.dialing() == Some(link)' true
  "$1" handshake_head_to_head 'both sides keep the same link' $handshake \
    'self.dialing().or(self.active()) == Some(link)' true
  "$1" handshake_head_to_head 'messages come once and in order' $connections/mod.rs \
    'self.peers[peer].waiting.push_back(operation)' 'self.peers[peer].waiting.push_front(operation)'
  "$1" handshake_behind_lost_messages 'a loss is reported' $connections/mod.rs \
    'self.peers[peer].failure = Some(error.clone())' '()'
  "$1" handshake_with_a_restart 'a dead process never displaces its successor' $handshake \
    'answered > activated' true
  "$1" handshake_with_a_restart 'no run goes on for ever' $handshake \
    'answered > activated' false
  "$1" handshake_with_a_restart 'a restarted process is heard' $connections/missed.rs \
    'lost.incarnation == asked.incarnation' true
  "$1" closing_one_peer 'the pair can always connect again' $handshake \
    'request.epoch.max(self.epoch)' request.epoch

  local replay=src/protocol/eager/replay.rs resume=$connections/resume.rs
  "$1" resuming_from_both_sides 'without a fault everything arrives' $replay 'self.frames.push_front(records)' \
    'self.frames.push_front(Vec::new())'
  "$1" resuming_from_both_sides 'no peer is accused' src/protocol/eager/channel/links.rs \
    'self.replay.start_at(taken, self.sent)' 'self.replay.start_at(taken.saturating_sub(1), self.sent)'
  "$1" resuming_while_links_fail 'no peer is accused' src/protocol/eager/channel/links.rs 'self.sent = taken' '()'
  "$1" resuming_from_both_sides 'only one connection is made' $vc/outage.rs \
    'env.timers.clear(Timer::Outage(self.peer))' '()'
  "$1" resuming_from_both_sides 'every credit has a buffer' $vc/outage.rs 'self.channel.pay_for_cack()' '()'
  "$1" resuming_with_a_restart 'no connection moves to a restarted process' $connections/dial.rs 'has_restarted || is_missed' is_missed
  "$1" resuming_a_second_connection 'a side that removes its peer and comes back is heard' $resume \
    'id.epoch == claim.epoch' true
  "$1" handshake_with_a_loss 'without a fault everything arrives' $resume 'is_new && claim.is_unheard' false
  "$1" deep::handshake_with_a_loss 'only one connection is made' $resume 'asked.epoch <= claim.epoch' false
  "$1" closing_behind_data 'a lone close loses nothing' $resume 'Err(Record::Goodbye)' 'Err(Record::Cnak)'
  "$1" idle_close_against_a_send 'without a fault everything arrives' $vc/idle.rs \
    'self.channel.sent() == frame + 1 && is_alone' true
  "$1" idle_close_against_a_send 'without a fault everything arrives' $vc/idle.rs 'theirs.taken == sent' true
  "$1" idle_close_with_a_loss 'no peer is accused' src/protocol/eager/replay.rs 'self.doubtful += 1' '()'

  "$1" credits_of_the_least_window 'every wait ends' $credits 'self.owed > 2' 'self.owed > 3'
  "$1" credits_of_the_least_window 'without a fault everything arrives' $credits \
    'self.held > 0' false
  "$1" handshake_behind_lost_messages 'no run goes on for ever' $credits \
    'self.owed >= self.limit / 2' 'self.owed > 0' 'self.owed > 2' true
  "$1" credits_that_grow_and_shrink 'every frame has a buffer' $credits \
    'self.limit -= 1' 'self.owed += 1'
  "$1" credits_that_grow_and_shrink 'no peer is accused' $credits \
    'self.owed == self.limit' 'self.owed + 2 >= self.limit'

  "$1" closing_behind_data 'a lone close loses nothing' $vc/transmit.rs \
    'self.closing == Closing::Draining && is_drained()' 'self.closing == Closing::Draining'
  "$1" closing_with_a_timeout 'a close that succeeds has delivered' src/protocol/peers.rs \
    'vc.is_undrained()' false
  "$1" closing_behind_data 'nothing panics' $vc/mod.rs 'env.timers.clear(Timer::Close(self.peer))' '()'
  "$1" closing_with_no_receives 'closing needs no deadline' $recv \
    'channel.send_control(Record::RdAck { transfer: number, declined: true })' '()'
  "$1" closing_with_no_receives 'a synchronous send that succeeds was received' src/protocol/rendezvous/send.rs \
    'Stage::Declined(error.into())' Stage::Acknowledged

  "$1" address_bytes '' src/address.rs 'bytes.iter().all(|&byte| byte == 0)' true
  "$1" region_key '' src/key.rs 'address.checked_add(len).is_some()' true
  "$1" private_data '' $connections/proof.rs 'mac.verify_truncated_left(proof).is_ok()' true
  "$1" live_handshake '' $connections/proof.rs 'mac.verify_truncated_left(proof).is_ok()' true
  "$1" frame '' src/protocol/wire/reader.rs 'body.0.is_empty()' true
  "$1" live_frames '' $vc/mod.rs 'self.sends.fail(env, &error)' '()'
  "$1" pmi '' src/job/pmi.rs 'value < below' true
  "$1" launcher '' src/job/start.rs 'rank >= size' false
  "$1" shm '' src/device/shm/segment.rs '!sealed' false
}

plant() {
  local file=$3 text
  number=$((number + 1))
  shift 3
  while [ $# -gt 0 ]; do
    [ "$(grep -oF -- "$1" "$file" | wc -l)" = 1 ] || die "$file does not hold \`$1\` exactly once: mend that mutant"
    text=$(< "$copy/$file")
    printf '%s\n' "${text/"$1"/"(if !crate::is_mutant($number) { $1 } else { $2 })"}" > "$copy/$file"
    shift 2
  done
}

hunt() {
  local test=models::$1 complaint="the rule \"$2\" is broken" log
  [ -n "$2" ] || test=fuzzing::tests::$1 complaint="${1//_/-} fails on"
  number=$((number + 1)) log=$out/$number.log
  if ! MUTANT=$number MODEL_RULE=$2 timeout 300 "$program" --include-ignored --exact "$test" &> "$log" && grep -qF "$complaint" "$log"; then
    echo "caught by $1${2:+ ($2)}: \`$4\` as \`$5\`"
  else
    say "missed by $1${2:+ ($2)}: \`$4\` as \`$5\`; see $log"
    missed=$((missed + 1))
  fi
}

run() {
  need_build_tools jq
  local copy=$out/copy number=0 missed=0 program target
  target=$(cargo metadata --no-deps --format-version 1 | jq -r .target_directory)
  rm -rf "$copy"
  mkdir "$copy"
  cp -a Cargo.* src tests benches examples docs ci ffi fuzz "$copy"
  # Another version keeps the copy's output apart, while it shares the dependencies' builds.
  sed -i '0,/^version = "[0-9.]*/s//&-mutants/' "$copy/Cargo.toml"
  # Cargo builds the tool with every test, and these have no use for it.
  printf '//! Unused.\nfn main() {}\n' > "$copy/src/bin/verbline/main.rs"
  each_mutant plant
  cat >> "$copy/src/lib.rs" << 'END'
fn is_mutant(number: u32) -> bool {
    static CHOSEN: std::sync::OnceLock<Option<u32>> = std::sync::OnceLock::new();
    *CHOSEN.get_or_init(|| std::env::var("MUTANT").ok()?.parse().ok()) == Some(number)
}
END
  sed -i '1i #![allow(warnings)]' "$copy/src/lib.rs"
  cargo update --offline --quiet --workspace --manifest-path "$copy/Cargo.toml"
  program=$(root=$copy cargo_executables .profile.test test --test kit --no-run --target-dir "$target")
  "$program" models:: fuzzing:: &> "$out/0.log" || die "the checks fail with nothing broken: see $out/0.log"
  number=0
  each_mutant hunt
  [ "$missed" = 0 ] || die "$missed of $number breaks went unnoticed"
  echo "all $number breaks were noticed"
}
