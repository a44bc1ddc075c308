//! What Raft entries hold. These are on disk, so their field numbers never change.

use apogeemq_protocol::checksum::crc32c;
use apogeemq_protocol::wire;

/// One entry.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Command {
    /// The proposer's settings travel with the command, so that nameservers whose settings differ
    /// still decide alike.
    #[prost(message, required, tag = "1")]
    pub limits: Limits,
    #[prost(
        oneof = "Action",
        tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 30, 31, 32, 33, 34, 35, 36, 37, 40, 41, 50, 51, 52, 53, 54, 60, 61"
    )]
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
    /// Zero sets none.
    #[prost(uint64, tag = "5")]
    pub queues: u64,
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
    #[prost(message, tag = "8")]
    CreateGroup(wire::CreateGroup),
    #[prost(string, tag = "9")]
    DeleteGroup(String),
    #[prost(message, tag = "10")]
    Register(Registration),
    #[prost(message, tag = "11")]
    RemoveBroker(wire::RemoveBroker),
    #[prost(message, tag = "12")]
    Judge(Verdict),
    #[prost(message, tag = "13")]
    Decide(Petition),
    #[prost(message, tag = "14")]
    ElectMaster(wire::ElectMaster),
    #[prost(message, tag = "15")]
    ChangeMembers(MemberChange),
    #[prost(message, tag = "16")]
    RemoveSet(wire::RemoveSet),
    #[prost(message, tag = "17")]
    SetFilter(wire::SetFilter),
    #[prost(message, tag = "18")]
    PauseGroup(wire::PauseGroup),
    #[prost(message, tag = "19")]
    UpdateGroup(wire::UpdateGroup),
    #[prost(message, tag = "20")]
    GrowTopic(wire::GrowTopic),
    #[prost(message, tag = "30")]
    CreateUser(wire::User),
    #[prost(message, tag = "31")]
    UpdateUser(UserUpdate),
    #[prost(string, tag = "32")]
    DeleteUser(String),
    #[prost(message, tag = "33")]
    UseTopicUpTo(wire::UseTopic),
    /// Creates one of RocketMQ's standard topics, on each set or on the set of its name.
    #[prost(string, tag = "34")]
    UseStandardTopic(String),
    #[prost(message, tag = "35")]
    PutShare(wire::PutShare),
    #[prost(message, tag = "36")]
    WithdrawShare(wire::WithdrawShare),
    #[prost(message, tag = "37")]
    WithdrawGroup(wire::WithdrawGroup),
    #[prost(message, tag = "40")]
    DrainSet(wire::DrainSet),
    #[prost(message, tag = "41")]
    UpdateSet(wire::UpdateSet),
    #[prost(message, tag = "50")]
    UpdateTopic(wire::UpdateTopic),
    #[prost(message, tag = "51")]
    Bind(wire::Bind),
    #[prost(message, tag = "52")]
    Unbind(wire::Unbind),
    #[prost(message, tag = "53")]
    CreateUnnamedGroup(wire::CreateUnnamedGroup),
    #[prost(message, tag = "54")]
    NoteUsage(UsageReport),
    /// Says what a nameserver understands.
    #[prost(message, tag = "60")]
    NoteLevel(wire::ServerLevel),
    /// Raises the cluster's format level to this.
    #[prost(uint32, tag = "61")]
    Upgrade(u32),
}

impl Action {
    /// Whether it is one with which services and brokers make sure, as they start, that something exists.
    pub fn only_ensures(&self) -> bool {
        use Action::*;
        matches!(
            self,
            UseTopic(_)
                | UseTopicUpTo(_)
                | UseStandardTopic(_)
                | CreateTopic(_)
                | CreateGroup(_)
                | Subscribe(_)
                | Bind(_)
                | Register(_)
        )
    }
}

/// What a process has found as the master of its set.
#[derive(Clone, PartialEq, prost::Message)]
pub struct UsageReport {
    #[prost(message, required, tag = "1")]
    pub process: Process,
    #[prost(message, required, tag = "2")]
    pub usage: wire::Usage,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct UserUpdate {
    /// Without its secret.
    #[prost(message, required, tag = "1")]
    pub request: wire::UpdateUser,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub sealed_secret: Option<Vec<u8>>,
    /// If given, the update does nothing unless the user still has this sealed secret.
    #[prost(bytes = "vec", optional, tag = "3")]
    pub replaces: Option<Vec<u8>>,
}

/// Starts the cluster. Each leader that finds none proposes one, and the first to commit holds.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Found {
    #[prost(fixed64, tag = "1")]
    pub cluster_id: u64,
    #[prost(message, repeated, tag = "2")]
    pub nameservers: Vec<wire::Nameserver>,
    /// The leader's own, so that a new cluster needs no upgrade.
    #[prost(uint32, tag = "3")]
    pub format_level: u32,
}

/// Adds a nameserver or removes one.
#[derive(Clone, PartialEq, prost::Message)]
pub struct MemberChange {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Missing for a removal.
    #[prost(string, optional, tag = "2")]
    pub address: Option<String>,
    /// The ids before the change. The proposer has checked the quorum for these and no others.
    #[prost(uint64, repeated, tag = "3")]
    pub members: Vec<u64>,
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

/// What a process asks for as the master of its set.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Petition {
    #[prost(message, required, tag = "1")]
    pub process: Process,
    #[prost(oneof = "Motion", tags = "2, 3")]
    pub motion: Option<Motion>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Motion {
    #[prost(message, tag = "2")]
    ChangeInSync(wire::ChangeInSync),
    #[prost(message, tag = "3")]
    Resign(wire::Resign),
}

impl Motion {
    /// The revision of the set at which alone it takes effect.
    pub fn revision(&self) -> u64 {
        match self {
            Self::ChangeInSync(change) => change.revision,
            Self::Resign(resign) => resign.revision,
        }
    }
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

impl Process {
    /// Stands for it between nameservers.
    pub fn fingerprint(&self) -> u64 {
        let place = u64::from(crc32c(self.set.as_bytes())) << 32 | u64::from(self.broker_id);
        // Multiplying spreads the bits, so that near incarnations do not cancel near ids.
        place ^ self.incarnation.wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }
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
