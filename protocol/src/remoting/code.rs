//! The numbers of requests, responses and versions.

#![allow(missing_docs, reason = "each is named for what it asks or says")]

/// What a client asks of a server.
pub mod request {
    pub const SEND: i32 = 10;
    pub const PULL: i32 = 11;
    pub const QUERY_MESSAGE: i32 = 12;
    pub const QUERY_OFFSET: i32 = 14;
    pub const COMMIT_OFFSET: i32 = 15;
    pub const OFFSET_BY_TIME: i32 = 29;
    pub const MAX_OFFSET: i32 = 30;
    pub const MIN_OFFSET: i32 = 31;
    pub const EARLIEST_STORE_TIME: i32 = 32;
    pub const VIEW_MESSAGE: i32 = 33;
    pub const HEARTBEAT: i32 = 34;
    pub const UNREGISTER: i32 = 35;
    pub const SEND_BACK: i32 = 36;
    pub const END_TRANSACTION: i32 = 37;
    pub const LIST_MEMBERS: i32 = 38;
    pub const LOCK_QUEUES: i32 = 41;
    pub const UNLOCK_QUEUES: i32 = 42;
    pub const CHECK_FILTER: i32 = 46;
    pub const GET_ROUTE: i32 = 105;
    pub const SEND_SHORT: i32 = 310;
    pub const SEND_BATCH: i32 = 320;
    pub const REPLY: i32 = 324;
    pub const REPLY_SHORT: i32 = 325;
    pub const LITE_PULL: i32 = 361;
    pub const RECALL: i32 = 370;
    /// Ours: a broker opens with it when it relays a client, so that no request is relayed twice.
    pub const RELAYING: i32 = 30_000;
}

/// What `mqadmin` and the dashboard ask of a server.
pub mod admin {
    pub const PUT_TOPIC: i32 = 17;
    pub const ALL_TOPIC_CONFIGS: i32 = 21;
    pub const UPDATE_CONFIG: i32 = 25;
    pub const GET_CONFIG: i32 = 26;
    pub const RUNTIME: i32 = 28;
    pub const PUT_VALUE: i32 = 100;
    pub const GET_VALUE: i32 = 101;
    pub const DELETE_VALUE: i32 = 102;
    pub const CLUSTER: i32 = 106;
    pub const PUT_GROUP: i32 = 200;
    pub const ALL_GROUP_CONFIGS: i32 = 201;
    pub const TOPIC_STATS: i32 = 202;
    pub const CONSUMER_CONNECTIONS: i32 = 203;
    pub const PRODUCER_CONNECTIONS: i32 = 204;
    pub const WIPE_WRITE_PERMISSION: i32 = 205;
    pub const ALL_TOPICS: i32 = 206;
    pub const DELETE_GROUP: i32 = 207;
    pub const CONSUME_STATS: i32 = 208;
    pub const DELETE_TOPIC: i32 = 215;
    pub const DELETE_ROUTE: i32 = 216;
    pub const RESET_OFFSET: i32 = 222;
    pub const TOPICS_OF_CLUSTER: i32 = 224;
    pub const GROUPS_OF_TOPIC: i32 = 300;
    pub const SYSTEM_TOPICS: i32 = 304;
    pub const SYSTEM_TOPICS_OF_BROKER: i32 = 305;
    /// A broker passes these two on to a client.
    pub const RUNNING_INFO: i32 = 307;
    pub const CONSUME_DIRECTLY: i32 = 309;
    pub const COUNTERS: i32 = 315;
    pub const ADD_WRITE_PERMISSION: i32 = 327;
    pub const TOPIC_CONFIG: i32 = 351;
    pub const GROUP_CONFIG: i32 = 352;
    /// Push consumers that leave rebalancing to the broker ask this too.
    pub const ASSIGNMENT: i32 = 400;
    pub const SET_CONSUME_MODE: i32 = 401;
    pub const CREATE_USER: i32 = 3001;
    pub const UPDATE_USER: i32 = 3002;
    pub const DELETE_USER: i32 = 3003;
    pub const GET_USER: i32 = 3004;
    pub const LIST_USERS: i32 = 3005;
    pub const CREATE_ACL: i32 = 3006;
    pub const UPDATE_ACL: i32 = 3007;
    pub const DELETE_ACL: i32 = 3008;
    pub const GET_ACL: i32 = 3009;
    pub const LIST_ACLS: i32 = 3010;
}

/// What a broker asks of a client.
pub mod push {
    pub const CHECK_TRANSACTION: i32 = 39;
    pub const MEMBERS_CHANGED: i32 = 40;
    pub const REPLY: i32 = 326;
}

/// How a request ended.
pub mod response {
    pub const SUCCESS: i32 = 0;
    pub const SYSTEM_ERROR: i32 = 1;
    pub const NOT_SUPPORTED: i32 = 3;
    pub const FLUSH_DISK_TIMEOUT: i32 = 10;
    pub const SLAVE_NOT_AVAILABLE: i32 = 11;
    pub const FLUSH_SLAVE_TIMEOUT: i32 = 12;
    pub const MESSAGE_ILLEGAL: i32 = 13;
    pub const SERVICE_NOT_AVAILABLE: i32 = 14;
    pub const NO_PERMISSION: i32 = 16;
    pub const TOPIC_NOT_EXIST: i32 = 17;
    pub const PULL_NOT_FOUND: i32 = 19;
    pub const PULL_RETRY_IMMEDIATELY: i32 = 20;
    pub const PULL_OFFSET_MOVED: i32 = 21;
    pub const QUERY_NOT_FOUND: i32 = 22;
    pub const SUBSCRIPTION_PARSE_FAILED: i32 = 23;
    pub const SUBSCRIPTION_NOT_EXIST: i32 = 24;
    pub const SUBSCRIPTION_NOT_LATEST: i32 = 25;
    pub const GROUP_NOT_EXIST: i32 = 26;
    pub const INVALID_PARAMETER: i32 = 29;
    pub const CONSUMER_NOT_ONLINE: i32 = 206;
    pub const CONSUMER_TIMEOUT: i32 = 207;
    pub const ILLEGAL_OPERATION: i32 = 604;
    pub const USER_NOT_EXIST: i32 = 3001;
    /// Ours, and only for a broker that relays: nothing was done, and the master is elsewhere.
    pub const NOT_MASTER: i32 = 30_000;
}

/// RocketMQ's releases, as its headers number them.
pub mod version {
    pub const V4_9_3: i32 = 399;
    pub const V4_9_4: i32 = 401;
    pub const V5_0_0: i32 = 413;
    pub const V5_1_0: i32 = 433;
    /// The one that ApogeeMQ's servers state.
    pub const V5_5_0: i32 = 513;
}
