//! What a producer asks for when an attempt fails.

/// How often a message may be stored when the answer to an attempt is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// It is not sent again after an attempt whose outcome is unknown.
    AtMostOnce,
    /// It is sent again. One that moves to another broker set may be stored on both, under one id.
    #[default]
    AtLeastOnce,
    /// It is sent again, but only to the same set, which recognises the repeat.
    ExactlyOnce,
}

/// The options that all the messages of a batch share, since a batch is retried whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Terms {
    pub guarantee: Guarantee,
    pub retries: u32,
    pub retry_shortfalls: bool,
    /// Whether the batch may go to another set once it has been written.
    pub moves: bool,
    pub timing: Timing,
    pub is_half: bool,
    pub is_mandatory: bool,
    /// A broker answers a batch without waiting only if none of its messages is persistent.
    pub is_persistent: bool,
}

/// Delayed messages have batches of their own, since a broker keeps a whole batch for the sake of
/// one pending message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timing {
    Now,
    Later,
    /// Messages with which no others may share a batch.
    Apart,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            guarantee: Guarantee::default(),
            retries: 2,
            retry_shortfalls: false,
            moves: false,
            timing: Timing::Now,
            is_half: false,
            is_mandatory: false,
            is_persistent: true,
        }
    }
}

impl Terms {
    /// Drops the options that cannot apply, so that sends which behave alike share batches.
    pub fn narrowed(self, could_go_elsewhere: bool) -> Self {
        let moves = self.moves && could_go_elsewhere && self.guarantee != Guarantee::ExactlyOnce;
        let guarantee = match self.guarantee {
            Guarantee::AtLeastOnce if !moves => Guarantee::ExactlyOnce,
            guarantee => guarantee,
        };
        let retry_shortfalls = self.retry_shortfalls && guarantee == Guarantee::AtLeastOnce;
        Self { guarantee, retry_shortfalls, moves, ..self }
    }
}
