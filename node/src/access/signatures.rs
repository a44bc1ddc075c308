//! RocketMQ's clients do not log in. They sign each request with their user's secret.

use std::net::SocketAddr;
use std::sync::Arc;

use apogeemq_protocol::login::Secret;
use apogeemq_protocol::remoting::Command;
use apogeemq_protocol::remoting::code::version;
use apogeemq_protocol::wire::Refusal;
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use subtle::ConstantTimeEq;
use tokio::time::{Instant, sleep_until};

use super::{Access, Caller};
use crate::endpoint::opening::{DEADLINE, DoorLog};

/// Who has last signed on one connection.
#[derive(Debug)]
pub struct Signer {
    access: Arc<Access>,
    peer: SocketAddr,
    /// With the access key that it gave, or none.
    last: Option<(String, Arc<Caller>)>,
    /// Since when there has been none.
    nameless_since: Instant,
    log: Arc<DoorLog>,
}

impl Signer {
    pub(crate) fn new(access: Arc<Access>, peer: SocketAddr, log: Arc<DoorLog>) -> Self {
        Self { access, peer, last: None, nameless_since: Instant::now(), log }
    }

    /// The sender of `request`, if it is let in.
    pub fn identify(&mut self, request: &Command) -> Result<Arc<Caller>, Refusal> {
        let user = request.fields.get("AccessKey").unwrap_or_default();
        let proves = |secret: &Secret| is_signed(request, secret);
        if let Some((known, caller)) = &self.last
            && known == user
            && !caller.is_dismissed()
            && caller.secret().is_none_or(proves)
        {
            return Ok(caller.clone());
        }
        if self.last.take().is_some() {
            self.nameless_since = Instant::now();
        }
        let admitted = match user {
            "" => self.access.admit_anonymous(self.peer),
            user => self.access.admit(user, proves, self.peer),
        };
        let caller = Arc::new(admitted.inspect_err(|refusal| self.log.note(self.peer, refusal))?);
        Ok(self.last.insert((user.into(), caller)).1.clone())
    }

    /// Waits until the connection must end: its last signer has lost a right or its secret, or
    /// nobody who is let in has signed for as long as a login may take.
    pub async fn dismissal(&self) {
        match &self.last {
            Some((_, caller)) => _ = caller.dismissal().await,
            None => sleep_until(self.nameless_since + DEADLINE).await,
        }
    }
}

/// What a client puts in the field `Signature` of `request`: the HMAC-SHA1 of its other fields' values,
/// in the order of their names, and of its body.
pub fn signature(request: &Command, secret: &Secret) -> String {
    sign(request, secret, |_| true)
}

fn sign(request: &Command, secret: &Secret, covers: impl Fn(&str) -> bool) -> String {
    let signed = request.fields.iter().filter(|(name, _)| *name != "Signature" && covers(name));
    let mut fields: Vec<_> = signed.collect();
    fields.sort_unstable();
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.reveal().as_bytes());
    let mut mac = hmac::Context::with_key(&key);
    fields.iter().for_each(|(_, value)| mac.update(value.as_bytes()));
    mac.update(&request.body);
    BASE64_STANDARD.encode(mac.sign())
}

fn is_signed(request: &Command, secret: &Secret) -> bool {
    let shown = request.fields.get("Signature").unwrap_or_default();
    let is = |right: String| bool::from(right.as_bytes().ct_eq(shown.as_bytes()));
    // Old Java clients leave out the one, and Go's, which states an old version, the other.
    let without = |left_out| {
        request.version <= version::V4_9_3
            && request.fields.get(left_out).is_some()
            && is(sign(request, secret, |name| name != left_out))
    };
    is(signature(request, secret)) || without("_UNIQUE_KEY_QUERY") || without("SecurityToken")
}
