//! What Raft entries hold. These are on disk, so their field numbers never change.

use apogeemq_protocol::wire;

/// One entry.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Command {
    /// The proposer's settings travel with the command, so that nameservers whose settings differ
    /// still decide alike.
    #[prost(message, required, tag = "1")]
    pub limits: Limits,
    #[prost(oneof = "Action", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12")]
    pub action: Option<Action>,
}

impl Command {
    /// Bytes that are no command give one without an action, which every nameserver refuses alike.
    pub fn from_entry(data: &[u8]) -> Self {
        prost::Message::decode(data).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Limits {
    #[prost(uint64, tag = "1")]
    pub topics: u64,
    #[prost(uint64, tag = "2")]
    pub groups: u64,
    #[prost(uint64, tag = "3")]
    pub subscriptions: u64,
    #[prost(uint64, tag = "4")]
    pub brokers: u64,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Action {
    #[prost(message, tag = "2")]
    Found(Found),
    /// Gives a nameserver a new address.
    #[prost(message, tag = "3")]
    MoveNameserver(wire::Nameserver),
    #[prost(message, tag = "4")]
    CreateTopic(wire::CreateTopic),
    /// Creates the topic of this name on first use.
    #[prost(string, tag = "5")]
    UseTopic(String),
    #[prost(string, tag = "6")]
    DeleteTopic(String),
    #[prost(message, tag = "7")]
    Subscribe(wire::Subscribe),
    #[prost(string, tag = "8")]
    CreateGroup(String),
    #[prost(string, tag = "9")]
    DeleteGroup(String),
    #[prost(message, tag = "10")]
    Register(Registration),
    #[prost(message, tag = "11")]
    RemoveBroker(wire::RemoveBroker),
    #[prost(message, tag = "12")]
    Judge(Verdict),
}

/// Starts the cluster. Each leader that finds none proposes one, and the first to commit holds.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Found {
    #[prost(fixed64, tag = "1")]
    pub cluster_id: u64,
    #[prost(message, repeated, tag = "2")]
    pub nameservers: Vec<wire::Nameserver>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Registration {
    #[prost(message, required, tag = "1")]
    pub request: wire::Register,
    /// The incarnation that the proposer found in this broker's place. If another has come since,
    /// this registration was overtaken and must not displace it.
    #[prost(fixed64, optional, tag = "2")]
    pub replaces: Option<u64>,
}

/// The leader's finding on a broker.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Verdict {
    #[prost(message, required, tag = "1")]
    pub process: Process,
    #[prost(bool, tag = "2")]
    pub alive: bool,
}

/// One run of one broker.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Process {
    #[prost(string, tag = "1")]
    pub set: String,
    #[prost(uint32, tag = "2")]
    pub broker_id: u32,
    #[prost(fixed64, tag = "3")]
    pub store_id: u64,
    #[prost(fixed64, tag = "4")]
    pub incarnation: u64,
}

impl From<&wire::Register> for Process {
    fn from(request: &wire::Register) -> Self {
        let wire::Register { broker_id, store_id, incarnation, .. } = *request;
        Self { set: request.set.clone(), broker_id, store_id, incarnation }
    }
}

impl std::fmt::Display for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "broker {} of set {:?}", self.broker_id, self.set)
    }
}
