//! The pipelines of stored replies. Requesters choose their topics, so only the latest are kept.

use std::collections::VecDeque;
use std::sync::Arc;

use apogeemq_protocol::names::NameKind;
use parking_lot::Mutex;

use crate::Error;
use crate::client::Core;
use crate::producer::Pipeline;

/// There are more only while replies to more topics are under way.
const MAX_OUTLETS: usize = 128;

/// The last used is at the back. `None` once a shutdown has reached the producers.
pub(crate) struct Outlets(Mutex<Option<VecDeque<Arc<Outlet>>>>);

/// Its pipeline is not retired while a reply holds this.
pub(super) struct Outlet {
    topic: String,
    pub pipeline: Arc<Pipeline>,
}

impl Outlets {
    pub fn new() -> Self {
        Self(Mutex::new(Some(VecDeque::new())))
    }

    pub(super) fn get(&self, core: &Core, topic: &str) -> Result<Arc<Outlet>, Error> {
        NameKind::Topic.check(topic)?;
        let mut outlets = self.0.lock();
        let outlets = outlets.as_mut().ok_or(Error::Closed)?;
        let known = outlets.iter().rposition(|outlet| outlet.topic == topic);
        let outlet = known.and_then(|at| outlets.remove(at)).unwrap_or_else(|| {
            Arc::new(Outlet { topic: topic.into(), pipeline: core.new_pipeline(topic) })
        });
        outlets.push_back(outlet.clone());

        let mut excess = outlets.len().saturating_sub(MAX_OUTLETS);
        if excess > 0 {
            outlets.retain(|outlet| {
                let is_retired = excess > 0
                    && Arc::strong_count(outlet) == 1
                    && outlet.pipeline.retire_if_idle();
                excess -= usize::from(is_retired);
                !is_retired
            });
            core.routes.forget_unused();
        }
        Ok(outlet)
    }

    /// Refuses further replies, and returns the pipelines that are to be drained.
    pub fn close(&self) -> impl Iterator<Item = Arc<Pipeline>> + use<> {
        self.0.lock().take().into_iter().flatten().map(|outlet| outlet.pipeline.clone())
    }
}
