//! Binding groups to topics.

use std::collections::BTreeSet;

use apogeemq_protocol::limits::MAX_REQUEST_HEADER_BYTES;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::routing::{MAX_HEADER_BYTES, MAX_HEADERS, check_bindings};
use apogeemq_protocol::wire::{self, binding::Kind, request};

use super::Admin;
use crate::{Binding, Error};

/// Leaves room for the names, and for one more binding of the largest size.
const PART_BYTES: usize = MAX_REQUEST_HEADER_BYTES - 4 * (MAX_HEADER_BYTES + 16 * MAX_HEADERS);

impl Admin {
    /// Routes to `group` the messages of `topic` that match any of its bindings, each once. When it
    /// returns, that holds for whatever is sent. Bindings that the group has already are harmless.
    ///
    /// The first call subscribes the group, and creates it and the topic if the cluster allows that.
    /// It must come before the group first consumes the topic, which would subscribe it to
    /// everything. A list of over 250 KB goes in parts, so a failure may leave some of it bound.
    ///
    /// ```no_run
    /// # use apogeemq_client::{Binding, Client, Error};
    /// # async fn run(client: Client) -> Result<(), Error> {
    /// client.admin().bind("pager", "logs", [Binding::topic("*.error.#")]).await?;
    /// let errors = client.consumer("pager").topic("logs").subscribe().await?;
    /// # Ok(()) }
    /// ```
    pub async fn bind(
        &self,
        group: &str,
        topic: &str,
        bindings: impl IntoIterator<Item = Binding>,
    ) -> Result<(), Error> {
        let ask =
            |group, topic, bindings| request::Kind::Bind(wire::Bind { group, topic, bindings });
        self.change_bindings(group, topic, bindings.into_iter().collect(), ask).await
    }

    /// Removes bindings, on the terms of [`Self::bind`]. What they have routed stays with the group,
    /// also after the last is gone.
    pub async fn unbind(
        &self,
        group: &str,
        topic: &str,
        bindings: impl IntoIterator<Item = Binding>,
    ) -> Result<(), Error> {
        let ask =
            |group, topic, bindings| request::Kind::Unbind(wire::Unbind { group, topic, bindings });
        self.change_bindings(group, topic, bindings.into_iter().collect(), ask).await
    }

    async fn change_bindings(
        &self,
        group: &str,
        topic: &str,
        bindings: BTreeSet<Binding>,
        ask: fn(String, String, Vec<wire::Binding>) -> request::Kind,
    ) -> Result<(), Error> {
        NameKind::Group.check(group)?;
        NameKind::Topic.check(topic)?;
        let bindings: Vec<_> = bindings.iter().map(Binding::to_wire).collect();
        check_bindings(&bindings, wire::Routing::Any)
            .map_err(|error| Error::invalid(error.to_string()))?;
        for part in in_parts(bindings) {
            let change = ask(group.into(), topic.into(), part);
            let route: wire::Route = self.nameservers().ask(change, self.deadline()).await?;
            self.nameservers().saw_version(route.catalog_version);
        }
        self.until_in_effect(topic, self.deadline()).await
    }
}

/// At least one part, each of which fits in a request.
fn in_parts(bindings: Vec<wire::Binding>) -> Vec<Vec<wire::Binding>> {
    let (mut parts, mut part, mut bytes) = (Vec::new(), Vec::new(), 0);
    for binding in bindings {
        if bytes >= PART_BYTES {
            parts.push(std::mem::take(&mut part));
            bytes = 0;
        }
        // With the most that tags and lengths can add.
        bytes += 12
            + match &binding.kind {
                Some(Kind::Direct(key) | Kind::Topic(key)) => key.len(),
                Some(Kind::Headers(test)) => {
                    test.headers.iter().map(|it| 9 + it.name.len() + it.value().len()).sum()
                }
                Some(Kind::Fanout(_)) | None => 0,
            };
        part.push(binding);
    }
    parts.push(part);
    parts
}
