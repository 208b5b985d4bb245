//! A connection's side links, between the core and its [`Rails`].

use super::{Context, Vc};
use crate::device::{Device, LinkId, TransportAddresses};
use crate::protocol::env::Env;
use crate::protocol::rails::Rails;
use crate::protocol::wire::{RailRecord, Record};

impl Vc {
    /// `None` unless the endpoint has several adapters.
    pub fn rails(&self) -> Option<&Rails> {
        self.channel.rails.as_deref()
    }

    pub fn rails_mut(&mut self) -> Option<&mut Rails> {
        self.channel.rails.as_deref_mut()
    }

    /// Those of its links, if it has had a choice of rails.
    pub fn ways<D: Device>(&self, env: &Env<D>) -> TransportAddresses {
        self.rails().map(|rails| rails.ways(env)).unwrap_or_default()
    }

    /// Returns a link that has stalled.
    pub fn watch_rails<D: Device>(&mut self, cx: &mut Context<D>) -> Option<LinkId> {
        let (traffic, accesses) = (self.activity(), self.initiator.ended());
        let stalled = self.rails_mut()?.watch(&mut cx.env, traffic, accesses);
        self.flush_rails(&mut cx.env).then(|| self.schedule(&mut cx.turns));
        stalled
    }

    pub(super) fn on_rail_record<D: Device>(&mut self, cx: &mut Context<D>, record: RailRecord) {
        let Some(rails) = self.rails_mut() else { return };
        rails.on_record(&cx.env, record);
        if matches!(record, RailRecord::Want { .. }) {
            cx.turns.joining.push(self.peer);
        }
        self.schedule(&mut cx.turns);
    }

    pub fn on_bound<D: Device>(&mut self, cx: &mut Context<D>, link: LinkId, bind: u64) {
        self.rails_mut().into_iter().for_each(|rails| rails.on_bound(link, bind));
        self.schedule(&mut cx.turns);
    }

    /// Starts what is staged on the side links. Returns whether that has left records to send.
    pub(super) fn flush_rails<D: Device>(&mut self, env: &mut Env<D>) -> bool {
        let Some(mut rails) = self.channel.rails.take() else { return false };
        rails.sides().for_each(|link| env.device.flush(link));
        let is_over = self.closing.has_said() || self.closing.has_heard() || self.expects_close();
        let mut has_records = false;
        if !is_over && self.channel.has_link() {
            for record in rails.take_records(env) {
                self.channel.send_control(Record::Rail(record));
                has_records = true;
            }
        }
        self.channel.rails = Some(rails);
        has_records
    }

    /// Closes a side link if nothing at this end depends on it, and says whether it has.
    pub fn drop_side<D: Device>(&mut self, cx: &mut Context<D>, link: LinkId) -> bool {
        let is_dropped = !self.recvs.has_reads_on(link)
            && self.rails_mut().is_some_and(|rails| rails.remove_if_unused(link));
        if is_dropped {
            cx.close_side(link);
            self.schedule(&mut cx.turns);
        }
        is_dropped
    }

    pub(super) fn close_sides<D: Device>(&mut self, cx: &mut Context<D>) {
        let Some(rails) = self.channel.rails.as_deref_mut() else { return };
        if rails.is_writing_aside() {
            self.initiator.on_stripes_lost();
        }
        rails.sides().for_each(|link| cx.close_side(link));
        rails.clear();
    }

    /// A line for the report, if it has had side links.
    pub fn describe_rails(&self) -> String {
        let usage = self.rails().map(Rails::usage).filter(|usage| usage.len() > 1);
        let describe = |rail: crate::Rail| {
            format!(
                "{} {}, {} bytes",
                rail.device,
                if rail.is_up { "up" } else { "down" },
                rail.bytes
            )
        };
        let rails = usage.map(|usage| usage.into_iter().map(describe).collect::<Vec<_>>());
        rails.map(|rails| format!("\n    rails: {}", rails.join("; "))).unwrap_or_default()
    }
}
