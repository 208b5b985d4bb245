//! Sizing credit windows: they grow on demand from buffers that all connections share, and shrink
//! when their peer goes quiet.

use super::Core;
use super::connection::Control;
use super::credits::MIN_WINDOW;
use super::wire::Record;
use crate::device::{Device, LinkId};

impl<D: Device> Core<D> {
    /// Doubles the window of a peer that ran out of credits, up to its share. A window above its
    /// share shrinks, so that early senders cannot keep the pool from later ones.
    #[inline(never)]
    pub(super) fn on_hunger(&mut self, link: LinkId) {
        let least = usize::from(MIN_WINDOW);
        let spare = self
            .settings
            .spare_credits
            .saturating_sub(self.receive_buffers - least * self.connections.len());
        let connection = &mut self.connections[link];
        if !std::mem::replace(&mut connection.hungry, true) {
            self.hungry.push(link);
        }
        let window = usize::from(connection.credits.window());
        let share = least + self.settings.spare_credits.div_ceil(self.hungry.len());
        let target = (2 * window).min(share).min(self.settings.max_credits);
        connection.credits.aim_at(target as u16);
        let added = self.device.add_receives(link, target.saturating_sub(window).min(spare) as u16);
        connection.credits.grow(added);
        self.receive_buffers += usize::from(added);
        self.mark_dirty(link);
    }

    /// A posted buffer cannot be taken back, so a quiet peer is asked to fill them.
    pub(super) fn shrink_quiet_windows(&mut self) {
        let mut hungry = std::mem::take(&mut self.hungry);
        hungry.retain(|&link| {
            let connection = &mut self.connections[link];
            if connection.farewell.is_some() || std::mem::take(&mut connection.lively) {
                return true;
            }
            connection.hungry = false;
            if connection.credits.aim_at(MIN_WINDOW) > 0 {
                // The buffers that stay are cycled too, so that the device can exchange them.
                let frames = connection.credits.window();
                self.send_control(link, Control::Record(Record::Shrink { frames }));
            }
            false
        });
        self.hungry = hungry;
    }
}
