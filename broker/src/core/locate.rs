//! Finding a message by its handle.

use apogeemq_node::{Need, Principal};
use apogeemq_protocol::Handle;
use apogeemq_store::{Found, Pins};

use super::roles::not_master;
use super::{Cause, Core, Effect, Locate, Outcome, Refused, Ticket};
use crate::state::is_half;

impl Core {
    pub(super) fn locate(&mut self, ticket: Ticket, principal: &Principal, handle: Handle) {
        let principal = principal.clone();
        if handle.sequence() < self.state.tip.next && self.has_whole_log() {
            // While a copy of the pins is out, each change of them copies a bitmap.
            let is_in_log = handle.sequence() >= self.log_start.next;
            let pins = if is_in_log { Pins::default() } else { self.state.pins.clone() };
            self.outbox.effect(Effect::Locate(Locate { ticket, principal, handle }, pins));
        } else {
            self.on_located(Locate { ticket, principal, handle }, Ok(None));
        }
    }

    /// Only now is it known which right the question needs.
    pub(super) fn on_located(&mut self, locate: Locate, found: Result<Option<Found>, Refused>) {
        let outcome = found.and_then(|found| {
            let named = found.and_then(|it| Some((self.topic_name(it.queue.topic)?, it)));
            match &named {
                Some((topic, found)) => {
                    let is_own = is_half(found.queue) && locate.principal.may(Need::Publish(topic));
                    let need = if is_own { Need::Any } else { Need::Consume(topic) };
                    locate.principal.check(need).map_err(|reason| Cause::Denied.because(reason))?
                }
                None => _ = self.serving_master().ok_or_else(not_master)?,
            }
            let runs = named.into_iter().map(|(_, found)| found).collect();
            Ok(Outcome::found(self.state.tip.epoch, runs))
        });
        self.outbox.answer(locate.ticket, outcome);
    }
}
