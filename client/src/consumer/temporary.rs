//! What a temporary consumer asks of a topic, and the changing of its bindings.
//!
//! No server remembers it, so each attachment states the bindings when it opens and follows them
//! from then on.

use std::sync::Arc;

use apogeemq_protocol::routing::check_bindings;
use apogeemq_protocol::wire;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};

use super::member::{Member, Topic};
use super::subscription::Grounds;
use crate::client::Core;
use crate::cluster::Route;
use crate::{Binding, Error, RefusalCode};

/// What metrics, traces and events give as its group. No group can have this name.
pub(super) const GROUP: &str = "(temporary)";

pub(super) struct Temporary {
    filter: wire::Filter,
    /// If not, it takes every message that passes the filter.
    is_bound: bool,
    pub bindings: watch::Sender<Bindings>,
    /// Held during a change, so that a refusal undoes no other.
    changing: Mutex<()>,
}

#[derive(Clone, Default)]
pub(super) struct Bindings {
    pub version: u64,
    pub list: Vec<wire::Binding>,
    /// Set if this version undoes the one before, which a broker refused.
    refusal: Option<Error>,
}

impl Temporary {
    /// Only a topic that does not exist yet needs the nameservers to change anything.
    pub async fn topic(
        core: &Core,
        name: &str,
        filter: wire::Filter,
        bindings: Option<&[Binding]>,
        deadline: Instant,
    ) -> Result<Topic, Error> {
        let mut list = Vec::new();
        bindings.into_iter().flatten().for_each(|binding| add(&mut list, binding.to_wire()));
        check_bindings(&list, wire::Routing::Any).map_err(|it| Error::invalid(it.to_string()))?;
        let route = match core.routes.current(name, deadline).await {
            Err(error) if error.refusal_code() == Some(RefusalCode::UnknownTopic) => {
                core.routes.fetch(name, true, deadline).await?
            }
            route => route?,
        };
        check(&list, &route)?;
        let temporary = Self {
            filter,
            is_bound: bindings.is_some(),
            bindings: watch::Sender::new(Bindings { list, ..Default::default() }),
            changing: Mutex::default(),
        };
        Ok((route, Grounds::Temporary(temporary)))
    }

    pub fn to_wire(&self, bindings: &Bindings) -> wire::Temporary {
        let (filter, bindings) = (Some(self.filter.clone()), bindings.list.clone());
        wire::Temporary { filter, bound: self.is_bound, bindings }
    }

    /// Goes back to what a broker still has, unless the bindings that it refused are out of date.
    pub fn undo(&self, refused: u64, kept: &Bindings, error: Error) {
        self.bindings.send_if_modified(|bindings| {
            let is_current = bindings.version == refused;
            if is_current {
                let (list, refusal) = (kept.list.clone(), Some(error));
                *bindings = Bindings { version: refused + 1, list, refusal };
            }
            is_current
        });
    }
}

pub(super) enum Change {
    Bind(Binding),
    Unbind(Binding),
}

/// Returns once every set with a live master goes by the change.
pub(super) async fn rebind(
    member: Arc<Member>,
    topic: String,
    change: Change,
) -> Result<(), Error> {
    if &*member.terms.group != GROUP {
        return Err(Error::invalid("a group's bindings are changed by `Admin::bind` and `unbind`"));
    }
    let subscription = member.subscriptions.lock().get(&*topic).cloned();
    let subscription = subscription
        .ok_or_else(|| Error::invalid(format!("the consumer has no topic {topic:?}")))?;
    let temporary = subscription.temporary().filter(|it| it.is_bound).ok_or_else(|| {
        Error::invalid(format!(
            "the consumer takes all of {topic:?}; start it with `bind` or `bindings` to choose"
        ))
    })?;
    let context = &member.core.context;
    let deadline = context.deadline();
    let turn = timeout_at(deadline, temporary.changing.lock()).await;
    let _turn = turn.map_err(|_| context.timed_out("another change of bindings was under way"))?;

    let Bindings { version, mut list, .. } = temporary.bindings.borrow().clone();
    match &change {
        Change::Bind(binding) => add(&mut list, binding.to_wire()),
        Change::Unbind(binding) => {
            let unwanted = binding.to_wire();
            list.retain(|binding| *binding != unwanted);
        }
    }
    let route = member.core.routes.watch(&topic).borrow().route.clone();
    check(&list, route.as_ref().unwrap_or(&subscription.route))?;
    let version = version + 1;
    temporary.bindings.send_replace(Bindings { version, list, refusal: None });
    subscription.until_attached(&member, version, deadline).await?;
    temporary.bindings.borrow().refusal.clone().map_or(Ok(()), Err)
}

fn add(list: &mut Vec<wire::Binding>, binding: wire::Binding) {
    if !list.contains(&binding) {
        list.push(binding);
    }
}

fn check(bindings: &[wire::Binding], route: &Route) -> Result<(), Error> {
    check_bindings(bindings, route.settings.routing())
        .map_err(|error| Error::invalid(format!("cannot bind to {:?}: {error}", route.topic)))
}
