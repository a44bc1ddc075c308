use std::time::Duration;

use apogeemq_node::Loaded;

use super::addresses::best_address;
use crate::{Config, Flush, Role};

const NAMED: &str = "brokerName=b\nbrokerIP1=10.1.2.3\n";
const SECRET: &str = "cluster_secret_file=s\n";
const TLS: &str = "tls_cert=c\ntls_key=k\ntls_ca=a\n";

fn load_as(
    name: &str,
    file: impl AsRef<[u8]>,
    variables: &[(&str, &str)],
    flags: &[&str],
) -> Result<Loaded<Config>, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(name);
    std::fs::write(&path, file).unwrap();
    let variable = |name: &str| variables.iter().find(|(n, _)| *n == name).map(|(_, v)| v.into());
    let arguments = [&["apogee-broker", "-c", path.to_str().unwrap()], flags].concat();
    let shorten = |text: &str| text.replace(&format!("{}/", dir.path().display()), "");
    let loaded = Config::settings().load(arguments, variable);
    let mut loaded = loaded.map_err(|error| shorten(&error.to_string()))?;
    loaded.warnings.iter_mut().for_each(|warning| *warning = shorten(warning));
    Ok(loaded)
}

/// Loads `file` followed by the keys that would otherwise depend on the machine.
fn load(file: &str) -> Result<Loaded<Config>, String> {
    load_as("broker.conf", format!("{file}\n{NAMED}"), &[], &[])
}

#[track_caller]
fn config(file: &str) -> Config {
    load(file).unwrap().config
}

#[track_caller]
fn warnings(file: &str) -> String {
    load(file).unwrap().warnings.join("\n")
}

#[track_caller]
fn assert_refused(file: &str, start: &str) {
    let error = load(file).unwrap_err();
    assert!(error.starts_with(&format!("broker.conf, line {start}")), "{error}");
}

#[test]
fn every_key_with_a_meaning_reaches_its_setting() {
    let conf = "brokerClusterName=Shop\nbrokerId=0\nnamesrvAddr=a:1;b:2;\nlistenPort=20911\n\
        bindAddress=10.1.2.4\nbrokerRole=SYNC_MASTER\nflushDiskType=SYNC_FLUSH\ninSyncReplicas=3\n\
        flushIntervalCommitLog=100\nsyncFlushTimeout=1500\nslaveTimeout=2500\nfileReservedTime=048\n\
        storePathRootDir=/no/store\nmappedFileSizeCommitLog=2147483647\nmaxMessageSize=65536\n\
        messageDelayLevel=1s 2m 3h 4d\ntransactionTimeOut=7000\ntransactionCheckInterval=8000\n\
        transactionCheckMax=9\nautoCreateTopicEnable=false\nautoCreateSubscriptionGroup=FALSE\n\
        defaultTopicQueueNums=4\nmetricsExporterType=PROM\nmetricsPromExporterPort=5558\n\
        brokerPermission=6\naclEnable=false\ntraceTopicEnable=true\nlog_level=debug";
    let toml = "cluster='Shop'\nname='b'\nnameservers=['a:1','b:2']\nlisten='10.1.2.4:20911'\n\
        advertise='10.1.2.3:20911'\nvip_port=20909\nrole='SYNC_MASTER'\nflush='SYNC_FLUSH'\n\
        min_in_sync=3\nflush_interval='100ms'\nflush_timeout='1500ms'\nreplication_timeout='2500ms'\n\
        retention='2d'\ndata_dir='/no/store'\nsegment_size='1GiB'\nmax_body_size='64KB'\n\
        delay_levels='1s 2m 3h 4d'\ntransaction_check_after='7s'\ntransaction_check_interval='8s'\n\
        transaction_max_checks=9\nauto_create_topics=false\nauto_create_groups=false\n\
        default_queues=4\nhttp='10.1.2.4:5558'\nlog_level='debug'";
    let expected = load_as("broker.toml", toml, &[], &[]).unwrap();
    assert_eq!(format!("{:#?}", load(conf).unwrap()), format!("{expected:#?}"));
}

#[test]
fn the_way_a_file_is_written_changes_nothing() {
    let expected = format!("{:?}", load("flushDiskType=SYNC_FLUSH\nnamesrvAddr=a:1;b:2").unwrap());
    let files: [&[u8]; 9] = [
        "\u{feff}flushDiskType = SYNC_FLUSH  \r\n# 同步刷盘\r\n\r\n\tnamesrvAddr\t=\ta:1; b:2\r\n"
            .as_bytes(),
        // In GBK, the second byte of a character can be a backslash.
        b"#\xCB\xA2\xC5\xCC\xD5\x5C\nflushDiskType=SYNC_FLUSH # \xD5\x5C\nnamesrvAddr=a:1;b:2",
        b"! note\rflushDiskType:SYNC_FLUSH\rnamesrvAddr a:1;b:2\r",
        b"flushDiskType=SYNC_\\\r\n   FLUSH\nnamesrvAddr=a:1;\\\n\tb:2\\\n",
        b"flush\\u0044iskType=SYNC\\u005fFLUSH\nnamesrvAddr=a\\:1;b\\:2",
        "\u{3000}flushDiskType＝SYNC_FLUSH\u{a0}\n\u{feff}namesrvAddr：a:1,b:2".as_bytes(),
        b"flushDiskType=sync_flush\t#safe\nnamesrvAddr=a:1;b:2 # was = c:3",
        b"flushDiskType=SYNC_FLUSH\nnamesrvAddr=a:1;b:2\nflushDiskType=SYNC_FLUSH",
        b"#flushDiskType=ASYNC_FLUSH\\\nflushDiskType=SYNC_FLUSH\nnamesrvAddr=a:1;b:2",
    ];
    for file in files {
        let loaded = load_as("broker.conf", [file, b"\n", NAMED.as_bytes()].concat(), &[], &[]);
        assert_eq!(format!("{:?}", loaded.unwrap()), expected, "{}", file.escape_ascii());
    }
    let path = config("storePathRootDir=/数据/a\\ \\#\\\\b#\\ud83d\\ude80").data_dir;
    assert_eq!(path.to_str(), Some("/数据/a #\\b#🚀"));
}

#[test]
fn a_mistake_is_reported_with_its_line_and_rocketmqs_key() {
    assert_refused(
        "\r\n\r\nflushDiskType=SYNC",
        "3: bad value for `flushDiskType`: \"SYNC\" is not",
    );
    assert_refused("fileReservedTime=48h", "1: bad value for `fileReservedTime`: \"48h\" is not a");
    assert_refused("fileReservedTime=0", "1: bad value for `fileReservedTime`");
    assert_refused("a=\\\nb\nlistenPort=70000", "3: bad value for `listenPort`");
    assert_refused("bindAddress=10.0.0.1:10911", "1: bad value for `bindAddress`");
    assert_refused("brokerRole=SLAVE", "1: `brokerRole` is SLAVE, which needs a `brokerId`");
    assert_refused("storePathRootDir=D:\\users", "1: `\\u` needs four hex digits");
    assert_refused(
        "storePathRootDir=D:\\rocketmq",
        "1: the value of `storePathRootDir` has a control",
    );
    assert_refused("data_dir = \"/data\"", "1: the value of `data_dir` takes no quotes");
    assert_refused("brokerConfigPaths=a.conf:b.conf", "1: `brokerConfigPaths` makes this");
    assert_refused(
        "fetchNamesrvAddrByAddressServer=true",
        "1: `fetchNamesrvAddrByAddressServer` is",
    );
    let error = load_as("broker.conf", b"\nstorePathRootDir=/\xCA\xFD", &[], &[]).unwrap_err();
    assert!(error.contains("line 2: the value of `storePathRootDir` is not UTF-8"), "{error}");
    let error = load("max_frame_size=1MiB\nmaxMessageSize=2000000").unwrap_err();
    assert!(error.ends_with("`max_body_size` comes from `maxMessageSize` (broker.conf, line 2)"));
}

#[test]
fn a_file_is_known_by_its_name_or_else_by_its_keys() {
    let vip_port = |name, file| load_as(name, file, &[], &[]).map(|loaded| loaded.config.vip_port);
    assert_eq!(vip_port("a.properties", "name=b"), Ok(Some(10909)));
    assert_eq!(vip_port("broker.conf.bak", NAMED), Ok(Some(10909)));
    assert_eq!(vip_port("settings", "name = 'b'"), Ok(None));
    assert!(vip_port("broker.toml", NAMED).unwrap_err().contains("not valid TOML"));
}

#[test]
fn rocketmqs_defaults_come_with_its_file() {
    let Loaded { config, warnings, .. } = load_as("broker.conf", "", &[], &[]).unwrap();
    assert_eq!((&*config.listen, config.vip_port), ("0.0.0.0:10911", Some(10909)));
    assert_eq!(config.name, gethostname::gethostname().to_str().unwrap());
    let guess = config.advertise.unwrap();
    let sent_to = format!("sent to {}, which", guess.strip_suffix(":10911").unwrap());
    assert!(warnings[0].contains(&sent_to), "{warnings:?}");

    let config = load_as("broker.conf", "name=b\nbrokerIP1=fd00::7", &[], &[]).unwrap().config;
    assert_eq!((&*config.listen, &*config.advertise.unwrap()), ("[::]:10911", "[fd00::7]:10911"));

    let best = |all: &[&str]| {
        best_address(&all.iter().map(|ip| ip.parse().unwrap()).collect::<Vec<_>>()).to_string()
    };
    assert_eq!(best(&["127.0.0.1", "10.0.0.1", "203.0.113.9"]), "203.0.113.9");
    assert_eq!(best(&["127.0.0.1", "169.254.1.1", "10.0.0.1"]), "10.0.0.1");
    assert_eq!(best(&[]), "127.0.0.1");
}

#[test]
fn addresses_follow_the_listen_that_wins() {
    let addresses = |file, flags: &[&str]| {
        let config = load_as("broker.conf", file, &[], flags).unwrap().config;
        (config.advertise, config.vip_port)
    };
    let listen = ["--listen", "127.0.0.1:7000"];
    assert_eq!(addresses("name=b\nlistenPort=9", &listen), (None, Some(6998)));
    assert_eq!(addresses(NAMED, &listen), (Some("10.1.2.3:7000".into()), Some(6998)));
    assert_eq!(addresses("name=b", &["--listen", "127.0.0.1:0"]), (None, None));
    assert_eq!(
        addresses(NAMED, &["--advertise", "h:1", "--vip-port", "off"]),
        (Some("h:1".into()), None)
    );
}

#[test]
fn our_keys_variables_and_flags_win_and_namesrv_addr_is_the_last_resort() {
    let nameserver = |file: &str, variables: &[_], flags: &[_]| {
        let loaded = load_as("broker.conf", format!("{NAMED}{file}"), variables, flags);
        loaded.unwrap().config.nameservers.join(" ")
    };
    let variables = [("NAMESRV_ADDR", "old:1;old:2"), ("APOGEE_NAMESERVERS", "variable:1")];
    let both = "nameservers=own:1\nnamesrvAddr=file:1";
    assert_eq!(nameserver("namesrvAddr=", &variables[..1], &[]), "old:1 old:2");
    assert_eq!(nameserver("namesrvAddr=file:1", &variables[..1], &[]), "file:1");
    assert_eq!(nameserver(both, &variables[..1], &[]), "own:1");
    assert_eq!(nameserver(both, &variables, &[]), "variable:1");
    assert_eq!(nameserver(both, &variables, &["-n", "flag:1;flag:2"]), "flag:1 flag:2");
    assert_refused("flush=SYNC_FLUSH\nflushDiskType=NEVER", "2: bad value for `flushDiskType`");
}

#[test]
fn keys_without_a_meaning_are_named_in_one_warning() {
    let file = "deleteWhen=04\nhaListenPort=1\nlistenPrt=1\nenablePropertyFilter=false\n\
        recallMessageEnable=true\nflushIntervalConsumeQueue=1\nteam=payments\n主节点\nflushDiskType=";
    assert_eq!(
        warnings(file),
        "broker.conf: ignoring keys that have no meaning here: deleteWhen, haListenPort, listenPrt \
         (unknown; did you mean `listenPort`?), enablePropertyFilter (always on), \
         flushIntervalConsumeQueue, team (unknown), line 8 (unknown), flushDiskType (empty)"
    );
    let twice = load("flushDiskType=SYNC_FLUSH\nflushDiskType=ASYNC_FLUSH").unwrap();
    assert_eq!(twice.config.flush, Some(Flush::Async));
    assert!(twice.warnings[0].contains("line 1: `flushDiskType` is set again"));
}

#[test]
fn a_misspelling_that_costs_safety_stops_the_start() {
    for (written, meant) in [
        ("flushDiskTyp", "flushDiskType"),
        ("FlushDiskType", "flushDiskType"),
        ("brokerRoel", "brokerRole"),
        ("aclEnabled", "aclEnable"),
        ("authenticationEnable", "authenticationEnabled"),
        ("clusterSecretFile", "cluster_secret_file"),
    ] {
        let error = format!("1: unknown key ({written}); did you mean `{meant}`?");
        assert_refused(&format!("{written}=true"), &error);
    }
    assert_refused(
        "enableACL=true",
        "1: unknown key (enableACL), which seems to be about security",
    );
    assert!(warnings("aclEnabled=false\nauthor=me").contains("`aclEnable`?), author (unknown)"));
}

#[test]
fn a_security_key_is_honoured_or_stops_the_start() {
    let refused = |line: &str, settings: &str| {
        let (key, _) = line.split_once('=').unwrap();
        assert_refused(&format!("{line}\n{settings}"), &format!("1: `{key}` cannot be honoured"));
    };
    for line in ["aclEnable=true", "authenticationEnabled=TRUE", "authorizationEnabled=true"] {
        refused(line, "");
        refused(line, &format!("{SECRET}auth_mode=permissive"));
        assert!(warnings(&format!("{line}\n{SECRET}")).contains("plain_acl.yml, are not read"));
    }
    assert_refused("aclEnable=yes", "1: bad value for `aclEnable`");
    for line in [
        "brokerPermission=4",
        "brokerPermission=2",
        "rejectTransactionMessage=true",
        "migrateAuthFromV1Enabled=true",
        "authorizationProvider=com.example.Ldap",
        "tls.protocols=TLSv1.3",
    ] {
        refused(line, &format!("{SECRET}{TLS}"));
    }
    for (line, too_weak, enough) in [
        ("useTLS=true", "permissive", "preferred"),
        ("tls.server.mode=enforcing", "preferred", "required"),
        ("tls.server.need.client.auth=require", "required", "mutual"),
    ] {
        refused(line, "");
        refused(line, &format!("{TLS}tls_mode={too_weak}"));
        assert_eq!(warnings(&format!("{line}\n{TLS}tls_mode={enough}")), "");
    }
    refused("tls.server.certPath=/c.pem", "");
}

#[test]
fn no_secret_is_repeated() {
    for lines in [
        r#"initAuthenticationUser={"username":"root","password":"hunter22"}"#,
        r#"innerClientAuthenticationCredentials={"accessKey":"a","secretKey":"hunter22"}"#,
        "innerClientAuthenticationCredentials={\n\"secretKey\":\"hunter22\"\n}",
        "tls.server.keyPassword=\nhunter22",
        "tls.server.keyPassword=hunter22",
        "objectStoreSecretKey=hunter22\nobjectStoreSecretKey=hunter22b",
        "secretKey=hunter22\nhunter22==\nhunter22 x",
        "brokerClusterName=a\\\nsecretKey=hunter22",
        "brokerRole=SLAVE secretKey=hunter22",
        "brokerRole=SLAVE\\\ninitAuthenticationUser {\"password\":\"hunter22\"}",
        "aclEnable=hunter22",
    ] {
        for settings in [String::new(), format!("{SECRET}{TLS}")] {
            let all = format!("{:?}", load(&format!("{lines}\n{settings}")));
            assert!(all.contains("broker.conf") && !all.contains("hunter22"), "{all}");
        }
    }
}

#[test]
fn each_way_to_replicate_becomes_a_set_that_promises_as_much() {
    let place = |file: &str| {
        let config = config(file);
        (config.id, config.role(), config.min_in_sync)
    };
    let sync = "brokerRole=SYNC_MASTER\ninSyncReplicas=3\nminInSyncReplicas=2\nenableAutoInSyncReplicas=true";
    assert_eq!(place("brokerRole=SYNC_MASTER"), (0, Role::SyncMaster, 2));
    assert_eq!(place(sync), (0, Role::SyncMaster, 3));
    assert_eq!(place(&format!("{sync}\nenableSlaveActingMaster=true")), (0, Role::SyncMaster, 2));
    assert_eq!(place("brokerId=2\nbrokerRole=SLAVE"), (2, Role::Slave, 2));
    assert_eq!(place("brokerId=1\nbrokerRole=ASYNC_MASTER"), (0, Role::AsyncMaster, 2));
    assert!(warnings("brokerId=1").contains("so this is broker 0"));
    assert!(warnings("inSyncReplicas=2").contains("does nothing under ASYNC_MASTER"));
    assert!(warnings("brokerId=1\nbrokerRole=SLAVE\nflushDiskType=SYNC_FLUSH").contains("only if"));

    let dledger = "enableDLegerCommitLog=true\ndLegerPeers=n1-h-1:1;n0-h:1;n2-h:2;n3-h:3;n4-h:4\n";
    assert_eq!(place(&format!("{dledger}dLegerSelfId=n0")), (0, Role::SyncMaster, 3));
    assert_eq!(place(&format!("{dledger}dLegerSelfId=n1")), (1, Role::Slave, 3));
    assert_refused(
        &format!("{dledger}dLegerSelfId=n9"),
        "3: `dLegerSelfId` is \"n9\", which is not",
    );

    let controlled = "enableControllerMode=true\nbrokerId=-1\nbrokerRole=SLAVE\n";
    assert_refused(controlled, "1: under `enableControllerMode`");
    assert_eq!(place(&format!("{controlled}id=0\nminInSyncReplicas=3")), (0, Role::SyncMaster, 3));
    assert_eq!(place(&format!("{controlled}id=1")), (1, Role::Slave, 2));
}

#[test]
fn storage_that_cannot_be_as_the_file_says_is_not_passed_over() {
    assert_refused(
        "storePathCommitLog=/big/commitlog",
        "1: `storePathCommitLog` cannot be followed",
    );
    let apart = warnings("storePathRootDir=/no/store\nstorePathCommitLog=/big/commitlog");
    assert!(apart.contains("see that it has the room"), "{apart}");
    assert_refused("messageStorePlugIn=a.Tiered", "1: `messageStorePlugIn` cannot be loaded");
    let kept = config("messageStorePlugIn=a.Tiered\nfileReservedTime=1\nretention=30d").retention;
    assert_eq!(kept, Duration::from_secs(30 * 24 * 3600));
}
