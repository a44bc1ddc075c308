//! The receiving end of a member, which decides what is handed out when.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::claim::{Claim, Confirmation, Grip};
use super::inbox::Leased;
use super::ledger::{Hold, Ledger};
use super::member::Member;
use super::settlement::Fate;
use super::{Delivery, suspect};
use crate::{AckMode, Error};

/// How soon to look again at ordered runs that have to wait. That follows only a fault.
const RECHECK_INTERVAL: Duration = Duration::from_millis(50);

/// What is behind both a [`Consumer`](super::Consumer) and a [`Listener`](super::Listener).
pub(super) struct Feed {
    pub member: Arc<Member>,
    /// The run that is being handed out, which takes no lock.
    current: Option<Leased>,
    /// How many messages waited behind that run when it was taken.
    behind: u64,
    /// Ordered runs that had to wait, and when to give them back to the inbox.
    waiting: Option<(Vec<Leased>, Pin<Box<Sleep>>)>,
    gate: Gate,
    /// An undecodable message's error, which comes after the batch that it ended.
    undecodable: Option<Error>,
    /// `None` if each message is settled by itself.
    pub ledger: Option<Arc<Ledger>>,
    /// The automatic acks that the next message waits for.
    unconfirmed: Vec<Confirmation>,
}

/// What keeps a suspect apart from other messages.
enum Gate {
    Open,
    /// The next message is a suspect. This gives the time to begin it by, unless it is gone.
    Before(BoxFuture<'static, Option<Instant>>),
    /// The broker knows that the next message is being begun.
    Cleared(Instant),
    /// The last message was a suspect.
    After(BoxFuture<'static, ()>),
}

impl Feed {
    pub fn new(member: Arc<Member>) -> Self {
        let has_ledger = member.terms.ack_mode != AckMode::Client && !member.terms.is_listener;
        Self {
            ledger: has_ledger.then(|| Ledger::new(member.terms.ack_mode)),
            unconfirmed: Vec::new(),
            member,
            current: None,
            behind: 0,
            waiting: None,
            gate: Gate::Open,
            undecodable: None,
        }
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery>, Error>> {
        if !ready!(self.poll_ready(cx))? {
            return Poll::Ready(Ok(None));
        }
        let delivery = self.hand_out();
        self.park();
        Poll::Ready(delivery.map(Some))
    }

    /// Waits for one message, and then up to `wait` for `most`. Nothing is taken before the end.
    pub async fn next_batch(
        &mut self,
        most: usize,
        wait: Duration,
    ) -> Result<Option<Vec<Delivery>>, Error> {
        loop {
            if !poll_fn(|cx| self.poll_ready(cx)).await? {
                return Ok(None);
            }
            if let Gate::Cleared(_) = self.gate {
                let delivery = self.hand_out();
                self.park();
                return Ok(Some(vec![delivery?]));
            }
            if let Some(Leased { lease, messages }) = &self.current
                && !wait.is_zero()
            {
                // A wait that used up the lease would never let anything through.
                let spare = lease.begin_by().saturating_duration_since(Instant::now()) / 2;
                let missing = (most as u64).saturating_sub(messages.remaining());
                let filled = poll_fn(|cx| self.member.inbox.poll_filled(cx, missing));
                _ = timeout(wait.min(spare), filled).await;
            }
            let batch = self.gather(most);
            if !batch.is_empty() {
                return Ok(Some(batch));
            }
        }
    }

    pub async fn close(self) -> Result<(), Error> {
        let member = self.member.clone();
        for claim in self.ledger.iter().flat_map(|ledger| ledger.take_all()) {
            match member.terms.ack_mode {
                AckMode::Auto | AckMode::Lazy => drop(claim.ack()),
                AckMode::Client | AckMode::Cumulative => claim.abandon(),
            }
        }
        drop(self);
        member.closed().await
    }

    /// Takes what can be had at once, short of a suspect.
    fn gather(&mut self, most: usize) -> Vec<Delivery> {
        // Bodies grow when they are decompressed, so the credit alone does not bound a batch.
        let (mut batch, mut room) = (Vec::new(), self.member.terms.bytes);
        let mut is_open = true;
        while is_open && self.advance(None).is_some_and(|run| !run.messages.are_suspects()) {
            while is_open && self.current.as_ref().is_some_and(|run| run.messages.remaining() > 0) {
                if self.pass_expired() {
                    continue;
                }
                match self.hand_out() {
                    Ok(delivery) => {
                        room = room.saturating_sub(delivery.body().len() as u64);
                        batch.push(delivery);
                    }
                    Err(error) => self.undecodable = Some(error),
                }
                is_open = batch.len() < most && room > 0 && self.undecodable.is_none();
            }
            self.park();
        }
        batch
    }

    /// Ready with `true` when the current run's next message may be handed out, and with `false`
    /// after the end.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Error>> {
        // Without this, a loop over a full inbox keeps the link from writing its acks.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        if self.ledger.is_some() {
            ready!(self.poll_acks(cx));
        }
        if let Some(error) = self.undecodable.take() {
            return Poll::Ready(Err(error));
        }
        loop {
            ready!(self.poll_gate(cx));
            if let Some((runs, _)) = self.waiting.take_if(|(_, due)| due.poll_unpin(cx).is_ready())
            {
                runs.into_iter().rev().for_each(|run| self.member.inbox.resume(run));
            }
            let Some(Leased { lease, messages }) = self.advance(Some(cx.waker())) else {
                if let Some(error) = self.member.inbox.take_end() {
                    return Poll::Ready(error.map_or(Ok(false), Err));
                }
                if self.waiting.as_mut().is_some_and(|(_, due)| due.poll_unpin(cx).is_ready()) {
                    continue;
                }
                return Poll::Pending;
            };
            if messages.are_suspects() {
                let (queue, offset) = (messages.queue(), messages.offsets.start);
                let grip = Grip { lease: lease.clone(), queue, offset };
                if let Gate::Open = self.gate {
                    self.gate = Gate::Before(suspect::begin(self.member.clone(), grip).boxed());
                    continue;
                }
            }
            budget.made_progress();
            return Poll::Ready(Ok(true));
        }
    }

    /// Acks what was handed out before, if the mode says so.
    fn poll_acks(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let acks = self.ledger.iter().flat_map(|ledger| ledger.take_all()).map(Claim::ack);
        match self.member.terms.ack_mode {
            AckMode::Auto => self.unconfirmed.extend(acks),
            AckMode::Lazy => acks.for_each(drop),
            AckMode::Client | AckMode::Cumulative => {}
        }
        while let Some(confirmation) = self.unconfirmed.last_mut() {
            // A stream outlasts a set that is away. The failure is logged, and `close` returns it.
            _ = ready!(confirmation.poll_unpin(cx));
            self.unconfirmed.pop();
        }
        Poll::Ready(())
    }

    fn poll_gate(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.gate {
            Gate::Open | Gate::Cleared(_) => {}
            Gate::Before(begun) => match ready!(begun.poll_unpin(cx)) {
                Some(begin_by) => self.gate = Gate::Cleared(begin_by),
                None => {
                    self.gate = Gate::Open;
                    self.current.take_if(|run| run.lease.chain.is_some());
                    self.current.iter_mut().for_each(|run| _ = run.messages.next());
                }
            },
            Gate::After(settled) => {
                ready!(settled.poll_unpin(cx));
                self.gate = Gate::Open;
            }
        }
        Poll::Ready(())
    }

    /// Moves on to a run whose next message may be begun. Without one, `waker` is woken at a change.
    fn advance(&mut self, waker: Option<&Waker>) -> Option<&Leased> {
        loop {
            if let Some(Leased { lease, messages }) = &self.current
                && messages.remaining() > 0
                && lease.tenure.is_live()
            {
                let now = Instant::now();
                let begin_by =
                    if let Gate::Cleared(by) = self.gate { by } else { lease.begin_by() };
                if now < begin_by {
                    if !lease.must_wait(now) {
                        if self.pass_expired() {
                            continue;
                        }
                        return self.current.as_ref();
                    }
                    let new = || (Vec::new(), Box::pin(sleep(RECHECK_INTERVAL)));
                    self.waiting.get_or_insert_with(new).0.extend(self.current.take());
                }
            }
            (self.current, self.gate) = (None, Gate::Open);
            let (run, behind) = self.member.inbox.take(waker)?;
            (self.current, self.behind) = (Some(run), behind);
        }
    }

    /// Gives up the current run's next message if its time to live is over, and says whether it was.
    #[inline]
    fn pass_expired(&mut self) -> bool {
        let Some(Leased { lease, messages }) = &mut self.current else { return false };
        if !messages.is_next_expired(|| lease.broker_time()) {
            return false;
        }
        let offset = messages.pass().expect("the run was seen to have a message");
        let claim = Claim::new(Grip { lease: lease.clone(), queue: messages.queue(), offset });
        drop(claim.fail(Fate::Expired, String::new()));
        // As after any failure, the broker takes back the rest of an ordered span.
        self.current.take_if(|run| run.lease.chain.is_some());
        self.gate = Gate::Open;
        true
    }

    fn hand_out(&mut self) -> Result<Delivery, Error> {
        let Leased { lease, messages } = self.current.as_mut().expect("a run was found");
        let (offset, message) = messages.next().expect("the run was seen to have a message");
        let claim = Claim::new(Grip { lease: lease.clone(), queue: messages.queue(), offset });
        if let Gate::Cleared(_) = self.gate {
            self.gate = Gate::After(suspect::make_room(self.member.clone()).boxed());
        }
        match message {
            Ok(message) => {
                let hold = match &self.ledger {
                    None => Hold::Own(claim),
                    Some(ledger) => ledger.enter(claim),
                };
                Ok(Delivery::new(message, hold, self.behind.saturating_add(messages.remaining())))
            }
            Err(error) => {
                drop(claim.fail(Fate::Scheduled, error.to_string()));
                Err(error)
            }
        }
    }

    /// Keeps the rest of an ordered run back until what was handed out of it is acked.
    fn park(&mut self) {
        if let Some(Leased { lease, messages }) =
            self.current.take_if(|run| run.lease.chain.is_some())
            && let Some(chain) = &lease.chain
        {
            chain.park(messages);
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        // These count as attempts, like dropped deliveries: a panic over one may be the cause.
        self.ledger.iter().flat_map(|ledger| ledger.take_all()).for_each(drop);
        self.member.close.cancel();
    }
}
