//! The servers' settings files.

use std::fmt::Debug;

use apogeemq_node::Settings;

use super::{Parser, Shape, samples, scratch};

pub const TOML: Parser = Parser {
    name: "settings_toml",
    shape: Shape::Text,
    samples: || {
        let uncommented = |file: &str| {
            String::from_iter(file.split_inclusive('\n').filter(|it| !it.starts_with('#')))
        };
        samples([
            uncommented(include_str!("../../../../deploy/config/broker.toml")),
            uncommented(include_str!("../../../../deploy/config/nameserver.toml")),
            "nameservers = 'a:1'\nmax_body_size = 0x1000\nsegment_size = \"1 MiB\"\n\
             delay_levels = ['1s', '2h 30m']\nflush_interval = '0.5s'\nretention_size = '9GB'"
                .into(),
        ])
    },
    check: |input| {
        loads(apogeemq_broker::Config::settings, "broker.toml", input)
            | loads(apogeemq_nameserver::Config::settings, "nameserver.toml", input)
    },
    memory_kib: 1 << 10,
};

pub const BROKER_CONF: Parser = Parser {
    name: "broker_conf",
    shape: Shape::Text,
    samples: || {
        samples([
            "brokerName = broker-a\nbrokerId=0\nbrokerRole:SYNC_MASTER # why\nnamesrvAddr=a:1;\\\n  b:2\n\
             brokerIP1=10.0.0.1\nlistenPort=10911\ninSyncReplicas=2\ntotalReplicas=3\ndeleteWhen=04\n",
            "brokerName=\\u0062\r\nnamesrvAddr=a:1\r\nbrokerIP1=::1\r\nfileReservedTime=48\r\nmaxMessageSize=65536\r\n\
             messageDelayLevel=1s 5m 2h 1d\r\nmappedFileSizeCommitLog=1073741824\r\nsyncFlushTimeout=5000\r\n\
             metricsExporterType=PROM\r\nmetricsPromExporterPort=5557\r\nretention_size=1GiB\r\n",
        ])
    },
    check: |input| loads(apogeemq_broker::Config::settings, "broker.conf", input),
    memory_kib: 1 << 10,
};

/// What is said of a file is fit for a terminal, and Windows's way of saving it changes nothing.
fn loads<C: Debug + 'static>(settings: fn() -> Settings<C>, name: &str, input: &[u8]) -> bool {
    let load = |bytes: &[u8]| {
        let dir = scratch::folder(&[(name, bytes)]);
        let arguments = ["server".into(), "-c".into(), dir.path().join(name)];
        let (config, said) = match settings().load(arguments, |_| None) {
            Ok(loaded) => (Some(format!("{:?}", loaded.config)), loaded.warnings.concat()),
            Err(error) => (None, error.to_string()),
        };
        assert!(!said.contains(|it: char| it.is_control() && it != '\n'), "{said:?}");
        config
    };
    let Some(config) = load(input) else { return false };
    if let Some(text) = str::from_utf8(input).ok().filter(|it| !it.contains(['\r', '\u{feff}'])) {
        // A string of several lines would have the new line ends in it.
        if !text.contains("\"\"\"") && !text.contains("'''") {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert_eq!(load(windows.as_bytes()), Some(config));
        }
    }
    true
}
