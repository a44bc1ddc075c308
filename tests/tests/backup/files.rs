//! Backups that are damaged or unfinished, and folders that are taken.

use std::fs;

use apogeemq_tests::Cluster;
use serde_json::json;
use tempfile::TempDir;

use crate::{apogee, back_up, fail, restore, send, succeed, text};

#[test]
fn damage_to_any_file_is_named_and_nothing_is_restored_from_it() {
    let cluster = Cluster::start();
    send(&cluster, "t", 0..100);
    let (backup, target) = (back_up(&cluster, ""), TempDir::new().unwrap());
    let (dir, into) = (text(backup.path()), text(target.path()));
    let verify = format!("backup verify {dir}");
    let shown = succeed(&cluster, &format!("{verify} --json")).json();
    assert_eq!(
        [&shown["sets"][0]["name"], &shown["sets"][0]["messages"]],
        [&json!("broker-a"), &json!(100)]
    );
    assert!(succeed(&cluster, &verify).stdout_text().contains("A whole backup of DefaultCluster"));

    for name in ["manifest", "catalog", "set-0.state", "set-0.log"] {
        let path = backup.path().join(name);
        let sound = fs::read(&path).unwrap();
        let mut flipped = sound.clone();
        flipped[sound.len() / 2] ^= 1;
        let part = if name == "catalog" { "--metadata" } else { "--set broker-a" };
        for bad in [&flipped[..], &sound[..sound.len() - 1], b""] {
            fs::write(&path, bad).unwrap();
            let why = format!("{name}\" is damaged");
            fail(&cluster, &verify, &why);
            fail(&cluster, &format!("backup restore {dir} {part} --into {into}"), &why);
            assert_eq!(fs::read_dir(into).unwrap().count(), 0);
        }
        fs::remove_file(&path).unwrap();
        fail(&cluster, &verify, name);
        fs::write(&path, sound).unwrap();
    }
    succeed(&cluster, &verify);

    let manifest = backup.path().join("manifest");
    let later = fs::read_to_string(&manifest).unwrap().replacen("BACKUP 1", "BACKUP 2", 1);
    fs::write(&manifest, later).unwrap();
    fail(&cluster, &verify, "format version 2");
}

#[test]
fn nothing_is_overwritten_and_what_is_not_there_is_refused() {
    let cluster = Cluster::builder().sets(2).start();
    let (only_b, metadata) = (back_up(&cluster, "--set broker-b"), back_up(&cluster, "--metadata"));
    let target = TempDir::new().unwrap();
    let [only_b, metadata, into] = [&only_b, &metadata, &target].map(|dir| text(dir.path()));
    let live = text(cluster.broker(1).data_dir());

    for (line, why) in [
        (format!("backup create {only_b}"), "not empty"),
        (format!("backup create {into} --set broker-z"), "no broker set \"broker-z\""),
        (format!("backup restore {only_b} --set broker-b --into {live}"), "not empty"),
        (format!("backup restore {metadata} --metadata --into {live}"), "not empty"),
        (format!("nameserver recover --from-backup {metadata} --into {live}"), "not empty"),
        (format!("backup restore {only_b} --set broker-a --into {into}"), "no set \"broker-a\""),
        (format!("backup restore {metadata} --set broker-b --into {into}"), "no set \"broker-b\""),
        (format!("backup restore {only_b} --metadata --into {into}"), "has no metadata"),
        (format!("nameserver recover --from-folder {only_b} --into {into}"), "not the data folder"),
        (format!("nameserver recover --from-backup {metadata} --into {into}"), "with a quorum"),
    ] {
        fail(&cluster, &line, why);
        assert_eq!(fs::read_dir(into).unwrap().count(), 0, "{line}");
    }
    let running = text(cluster.nameserver(0).data_dir());
    fail(&cluster, &format!("nameserver recover --from-folder {running} --into {into}"), "in use");
    apogee(&cluster, &format!("backup restore {only_b} --into {into}")).run().assert_exit(2);

    // A set that is out of reach fails the whole backup.
    cluster.broker(1).kill();
    let create = cluster.apogee(["backup", "create", into, "--timeout", "2s"]).run();
    create.assert_exit(1).assert_stderr("not a whole backup");
    fail(&cluster, &format!("backup verify {into}"), "an unfinished one");

    // This is what a restore that was killed leaves behind.
    cluster.broker(1).wipe();
    restore(&cluster, only_b.as_ref(), "--set broker-b", cluster.broker(1).data_dir());
    fs::write(cluster.broker(1).data_dir().join("unfinished-restore"), "").unwrap();
    cluster.broker(1).program().run().assert_exit(1).assert_stderr("did not finish");
}
