//! How a group hands out its messages.

use apogeemq_protocol::wire;

use crate::{Error, RefusalCode};

/// Which of a group's members get a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharing {
    /// One of them.
    #[default]
    Clustering,
    /// Each of them.
    Broadcasting,
}

/// Which of a group's messages wait for each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// None do.
    #[default]
    None,
    /// A message is begun only once the one before it in its queue is finished.
    Queue,
    /// A message is begun only once the one before it with the same order key is finished.
    Key,
}

/// What a member says about its group. What it does not state, it adopts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mode {
    pub sharing: Option<Sharing>,
    pub order: Option<Order>,
    pub exclusive: Option<bool>,
}

impl Mode {
    /// What a nameserver checks for a member that subscribes, for one that does not.
    pub(super) fn check(self, group: &str, settings: &wire::GroupSettings) -> Result<(), Error> {
        let differences = [
            (
                self.sharing.is_some_and(|it| it.to_wire() != settings.sharing()),
                "does not broadcast",
            ),
            (self.order.is_some_and(|it| it.to_wire() != settings.order()), "has another order"),
            (self.exclusive.is_some_and(|it| it != settings.exclusive), "is not exclusive"),
        ];
        differences.iter().find(|(differs, _)| *differs).map_or(Ok(()), |(_, difference)| {
            let reason =
                format!("the group {group:?} {difference}, unlike what this consumer states");
            Err(Error::Refused { code: RefusalCode::Conflict, reason })
        })
    }
}

impl Sharing {
    pub(crate) fn to_wire(self) -> wire::Sharing {
        match self {
            Self::Clustering => wire::Sharing::Clustering,
            Self::Broadcasting => wire::Sharing::Broadcasting,
        }
    }

    pub(crate) fn from_wire(sharing: wire::Sharing) -> Self {
        match sharing {
            wire::Sharing::Clustering => Self::Clustering,
            wire::Sharing::Broadcasting => Self::Broadcasting,
        }
    }
}

impl Order {
    pub(crate) fn to_wire(self) -> wire::Order {
        match self {
            Self::None => wire::Order::None,
            Self::Queue => wire::Order::Queue,
            Self::Key => wire::Order::Key,
        }
    }

    pub(crate) fn from_wire(order: wire::Order) -> Self {
        match order {
            wire::Order::None => Self::None,
            wire::Order::Queue => Self::Queue,
            wire::Order::Key => Self::Key,
        }
    }
}
