//! One topic's messages in an outbox: which go straight to the cluster, and which by way of disk.
//!
//! | A message is | Then it is in | And its sender |
//! |---|---|---|
//! | fresh | `fresh`, and `direct` or a shipment | waits |
//! | kept | the spool, and `backlog` or a shipment | has been told |

mod delivery;
mod intake;
mod landing;
mod line;
mod packing;
mod standing;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::line::{Bucket, Line};
use self::standing::Standing;
use super::OutboxError;
use super::desk::{Desk, Input};
use super::letter::Fresh;
use super::shipment::{Shipment, may_pass};
use super::spool::{Label, Manifest};
use crate::Error;
use crate::cluster::{Route, RouteWatch, Share};

/// Between questions about a route, should they fail at once.
const ASKING_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Topic {
    name: Arc<str>,
    watch: RouteWatch,
    route: Option<Arc<Route>>,
    is_asking: bool,
    /// Why there is no route, once somebody has waited for one in vain.
    route_failure: Option<Error>,
    sets: BTreeMap<String, Standing>,
    /// The share that was last offered messages first.
    turn: usize,
    fresh: HashMap<u64, Fresh>,
    direct: Line,
    backlog: Line,
    /// How many kept messages each order key has. Its later sends queue behind them.
    held_keys: HashMap<u32, usize>,
    /// No two have an order key in common.
    shipments: Vec<Shipment>,
    /// Messages of a batch that was refused. Each goes alone, to find the one that is to blame.
    suspects: HashSet<u64>,
}

impl Topic {
    pub fn new(name: &str, desk: &Desk) -> Self {
        let watch = desk.routes.watch(name);
        let (mut changes, inputs) = (watch.clone(), desk.inputs.clone());
        desk.spawn(async move {
            while changes.changed().await.is_ok() && inputs.send(Input::Look).is_ok() {}
        });
        Self {
            name: name.into(),
            watch,
            route: None,
            is_asking: false,
            route_failure: None,
            sets: BTreeMap::new(),
            turn: 0,
            fresh: HashMap::new(),
            direct: Line::default(),
            backlog: Line::default(),
            held_keys: HashMap::new(),
            shipments: Vec::new(),
            suspects: HashSet::new(),
        }
    }

    pub fn accept(&mut self, fresh: Fresh) {
        let Label { number, key, .. } = fresh.letter.label;
        self.direct.insert(number, key, self.route.as_deref());
        self.fresh.insert(number, fresh);
    }

    /// Has a message that is on disk delivered.
    pub fn queue(&mut self, label: &Label) {
        self.hold(label.key);
        self.backlog.insert(label.number, label.key, self.route.as_deref());
    }

    /// Takes over a batch that an earlier process may have had stored.
    pub fn inherit(&mut self, manifest: Manifest, desk: &Desk) {
        manifest.numbers.iter().for_each(|&number| self.backlog.remove(None, number));
        let keys = manifest.numbers.iter().filter_map(|&n| desk.spool.label(n).key).collect();
        self.shipments.push(Shipment { is_in_doubt: true, ..Shipment::new(manifest, keys, true) });
    }

    pub fn has_fresh(&self) -> bool {
        !self.fresh.is_empty()
    }

    pub fn take_fresh(&mut self) -> impl Iterator<Item = Fresh> {
        self.fresh.drain().map(|(_, fresh)| fresh)
    }

    /// Takes in the route and the state of the links.
    pub fn review(&mut self, desk: &Desk) {
        let route = self.watch.borrow().route.clone();
        if route.as_ref().map(Arc::as_ptr) != self.route.as_ref().map(Arc::as_ptr) {
            self.direct.rearrange(route.as_deref());
            self.backlog.rearrange(route.as_deref());
            (self.route, self.route_failure) = (route, None);
        }
        for share in self.route.iter().flat_map(|route| &route.shares) {
            let standing = self.sets.entry(share.set.to_string());
            standing.or_insert_with(|| Standing::new(&desk.context)).review(share, desk.now);
        }
        let has_work = self.has_fresh() || self.has_kept();
        if self.route.is_none() && has_work && !std::mem::replace(&mut self.is_asking, true) {
            let (routes, name, inputs) =
                (desk.routes.clone(), self.name.clone(), desk.inputs.clone());
            let (deadline, is_repeat) = (desk.context.deadline(), self.route_failure.is_some());
            desk.spawn(async move {
                if is_repeat {
                    tokio::time::sleep(ASKING_PAUSE).await;
                }
                let failure = routes.fetch(&name, true, deadline).await.err();
                _ = inputs.send(Input::Asked(name, failure));
            });
        }
    }

    /// Takes the nameserver's answer. A route itself comes through the watch.
    pub fn on_asked(&mut self, failure: Option<Error>, desk: &mut Desk) -> Result<(), OutboxError> {
        self.is_asking = false;
        match failure {
            Some(error) if !may_pass(&error) => {
                self.route_failure = None;
                return self.refuse_all(&error, desk);
            }
            failure => self.route_failure = failure,
        }
        Ok(())
    }

    /// When something may next fall due.
    pub fn alarm(&self, now: Instant) -> Option<Instant> {
        let waiting = self.buckets().filter_map(|bucket| Some(self.direct.first(bucket)?.0));
        let shipped = self.shipments.iter().map(|shipment| shipment.manifest.numbers[0]);
        let oldest = waiting.chain(shipped).filter_map(|number| self.fresh.get(&number));
        let deadlines =
            oldest.flat_map(|fresh| [fresh.sender.sent_at + intake::CATCH_UP, fresh.deadline]);
        deadlines.chain(self.sets.values().flat_map(Standing::alarms)).filter(|&at| at > now).min()
    }

    pub fn has_kept(&self) -> bool {
        !self.backlog.is_empty() || self.shipments.iter().any(|shipment| shipment.is_kept)
    }

    /// Why none of the kept messages can be delivered now.
    pub fn obstacle(&self, desk: &Desk) -> Option<Error> {
        let waiting = self.buckets().filter(|&bucket| self.backlog.first(bucket).is_some());
        let shipped = self.shipments.iter().filter(|it| it.is_kept).map(|it| self.bucket_of(it));
        let outages = waiting.chain(shipped).map(|bucket| self.outage(bucket, desk));
        outages.collect::<Option<Vec<_>>>()?.pop()
    }

    /// Why there is no point in waiting for the sets that `bucket` may go to.
    fn outage(&self, bucket: Bucket, desk: &Desk) -> Option<Error> {
        let Some(route) = &self.route else {
            let link = &desk.routes.nameservers.link;
            return link.failure().or_else(|| self.route_failure.clone());
        };
        let outage = |share: &Share| self.sets[&*share.set].outage(share, desk.now);
        match bucket {
            Some(share) => outage(&route.shares[share]),
            None => route.shares.iter().map(outage).collect::<Option<Vec<_>>>()?.pop(),
        }
    }

    fn buckets(&self) -> impl Iterator<Item = Bucket> + use<> {
        let shares = self.route.as_ref().map_or(0, |route| route.shares.len());
        [None].into_iter().chain((0..shares).map(Some))
    }

    /// The share that `shipment` is for, unless the route has none such.
    fn bucket_of(&self, shipment: &Shipment) -> Bucket {
        let Manifest { topic_id, set, .. } = &shipment.manifest;
        let route = self.route.as_ref().filter(|route| route.topic_id == *topic_id)?;
        route.shares.iter().position(|share| *share.set == **set)
    }

    fn standing(&mut self, set: &str) -> &mut Standing {
        self.sets.get_mut(set).expect("every set that was in a route has a standing")
    }

    fn hold(&mut self, key: Option<u32>) {
        key.into_iter().for_each(|key| *self.held_keys.entry(key).or_default() += 1);
    }

    fn release(&mut self, label: &Label) {
        self.suspects.remove(&label.number);
        if let Some(key) = label.key
            && let Some(count) = self.held_keys.remove(&key).filter(|&count| count > 1)
        {
            self.held_keys.insert(key, count - 1);
        }
    }
}
