//! How a broker is, for an operator who asks it directly.

use std::path::PathBuf;
use std::sync::Arc;

use apogeemq_protocol::Timestamp;
use apogeemq_store::Retention;

use super::{Vitals, readiness};
use crate::core::{Peer, Survey};

const MAX_NAMED_FILES: usize = 16;

#[derive(Debug)]
pub(crate) struct Checkup {
    pub me: Arc<Peer>,
    pub clock: Timestamp,
    pub unready: Option<String>,
    pub survey: Survey,
    pub retention: Retention,
    pub damaged_files: Vec<PathBuf>,
}

impl Vitals {
    /// It does not touch the disk, which may be what is wrong. `None` once the core has ended.
    pub async fn check_up(&self) -> Option<Checkup> {
        let survey = self.core.survey(0).await?;
        let outlook = self.core.outlook.borrow().clone();
        Some(Checkup {
            unready: readiness(&outlook).err(),
            me: outlook.me,
            clock: self.env.now(),
            survey,
            retention: self.retention,
            damaged_files: self.mender.unmended().into_iter().take(MAX_NAMED_FILES).collect(),
        })
    }
}
