//! The catalog as the data of a snapshot: a [`Head`], then its sets, topics, groups and users, each
//! behind its length.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogeemq_protocol::wire::{Group, Nameserver, Topic, User};
use prost::Message;

use super::nameservers::{MAX_NAMESERVERS, check_nameserver};
use super::{COUNTER_CEILING, Catalog, Change, Process, SetRecord, counters};

/// Above the largest item that the settings allow, which is a group with 16 MiB of filters and 2 MiB
/// of bindings. An item takes more memory decoded than encoded, so a peer must not be able to make
/// one of any size.
const MAX_ITEM_BYTES: usize = 24 << 20;

#[derive(PartialEq, prost::Message)]
struct Head {
    #[prost(uint64, tag = "1")]
    version: u64,
    #[prost(fixed64, tag = "2")]
    cluster_id: u64,
    #[prost(uint64, tag = "3")]
    last_id: u64,
    #[prost(message, repeated, tag = "4")]
    nameservers: Vec<Nameserver>,
    #[prost(message, repeated, tag = "5")]
    retired: Vec<Process>,
    #[prost(uint64, tag = "6")]
    sets: u64,
    #[prost(uint64, tag = "7")]
    topics: u64,
    #[prost(uint64, tag = "8")]
    groups: u64,
    /// Missing means the nameservers of now.
    #[prost(uint64, repeated, tag = "9")]
    founders: Vec<u64>,
    #[prost(uint64, repeated, tag = "10")]
    removed_nameservers: Vec<u64>,
    #[prost(uint64, tag = "11")]
    users: u64,
    #[prost(uint64, tag = "20")]
    recovered_at: u64,
    #[prost(btree_map = "string, uint64", tag = "40")]
    retired_sets: BTreeMap<String, u64>,
    #[prost(uint32, tag = "60")]
    format_level: u32,
    #[prost(btree_map = "uint64, uint32", tag = "61")]
    nameserver_levels: BTreeMap<u64, u32>,
}

impl Catalog {
    pub fn to_image(&self) -> Vec<u8> {
        let head = Head {
            version: self.version,
            cluster_id: self.cluster_id,
            last_id: self.last_id,
            nameservers: self.nameservers().collect(),
            retired: self.retired.iter().cloned().collect(),
            sets: self.sets.len() as u64,
            topics: self.topics.len() as u64,
            groups: self.groups.len() as u64,
            users: self.users.len() as u64,
            founders: self.founders.clone(),
            recovered_at: self.recovered_at,
            removed_nameservers: self.removed_nameservers.iter().copied().collect(),
            retired_sets: self.retired_sets.clone(),
            format_level: self.format_level,
            nameserver_levels: self.nameserver_levels.clone(),
        };
        let mut image = head.encode_length_delimited_to_vec();
        self.sets.values().for_each(|set| put(&**set, &mut image));
        self.topics.values().for_each(|topic| put(&**topic, &mut image));
        self.groups.values().for_each(|group| put(&**group, &mut image));
        self.users().for_each(|user| put(user, &mut image));
        image
    }

    /// The format level of an image, even if the rest of it cannot be read. Zero if that cannot either.
    pub fn level_of(mut image: &[u8]) -> u32 {
        take::<Head>(&mut image).map_or(0, |head| head.format_level)
    }

    /// Returns `None` for bytes that no catalog gives.
    pub fn from_image(mut image: &[u8]) -> Option<Self> {
        let head: Head = take(&mut image)?;
        let Head {
            version, cluster_id, last_id, nameservers, retired, sets, topics, groups, ..
        } = head;
        if nameservers.len() > MAX_NAMESERVERS
            || nameservers.iter().any(|n| check_nameserver(n).is_err())
        {
            return None;
        }
        let nameservers = nameservers.into_iter().map(|n| (n.id, n.address)).collect();
        let mut catalog = Self { version, cluster_id, last_id, ..Self::new(nameservers) };
        catalog.recovered_at = head.recovered_at;
        catalog.removed_nameservers.extend(head.removed_nameservers);
        catalog.retired_sets = head.retired_sets;
        catalog.format_level = head.format_level;
        catalog.nameserver_levels = head.nameserver_levels;
        if !head.founders.is_empty() {
            catalog.founders = head.founders;
        }
        retired.into_iter().for_each(|process| catalog.make(Change::Retired(process)));
        for _ in 0..sets {
            let whole = |set: &SetRecord| set.processes.len() == set.view.brokers.len();
            catalog.make(Change::Set(take(&mut image).filter(whole)?.into()));
        }
        for _ in 0..topics {
            let placed = |topic: &Topic| catalog.sets_of(topic).count() == topic.shares.len();
            catalog.make(Change::Topic(take(&mut image).filter(placed)?.into()));
        }
        for _ in 0..groups {
            catalog.make(Change::Group(take::<Group>(&mut image)?.into()));
        }
        for _ in 0..head.users {
            catalog.make(Change::User(take::<User>(&mut image)?.into()));
        }
        let counters = counters(catalog.topics(), catalog.groups.values().map(Arc::as_ref));
        let is_in_range = counters.chain([version, catalog.last_id]).all(|n| n < COUNTER_CEILING);
        (image.is_empty() && is_in_range).then_some(catalog)
    }
}

fn put(item: &impl Message, image: &mut Vec<u8>) {
    item.encode_length_delimited(image).expect("a vector grows as needed");
}

fn take<T: Message + Default>(image: &mut &[u8]) -> Option<T> {
    let length =
        prost::decode_length_delimiter(&mut *image).ok().filter(|n| *n <= MAX_ITEM_BYTES)?;
    T::decode(image.split_off(..length)?).ok()
}
