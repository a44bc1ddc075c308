//! The alert rules and the dashboard, against the metrics of real servers.

use std::collections::{BTreeMap, BTreeSet};

use apogeemq_tests::{Cluster, Program, wait_for, wait_until};
use regex::Regex;
use serde_json::Value;

use crate::hosts::{Load, Site};
use crate::{items, plans, read, shipped, text, write, yaml_documents};

/// An expression, and the words that present its result.
struct Query {
    name: String,
    expression: String,
    caption: String,
}

fn alerts() -> Vec<Query> {
    let file = &yaml_documents(&read(shipped("prometheus/alerts.yaml")))[0];
    let rules = items(&file["groups"]).flat_map(|group| items(&group["rules"]));
    let query = |rule: &Value| Query {
        name: text(&rule["alert"]),
        expression: text(&rule["expr"]),
        caption: text(&rule["annotations"]["summary"]),
    };
    rules.map(query).collect()
}

fn dashboard() -> Value {
    serde_json::from_str(&read(shipped("grafana/apogeemq.json"))).unwrap()
}

fn panels() -> Vec<Query> {
    let mut queries = Vec::new();
    for panel in items(&dashboard()["panels"]) {
        queries.extend(items(&panel["targets"]).map(|target| Query {
            name: text(&panel["title"]),
            expression: text(&target["expr"]),
            caption: target["legendFormat"].as_str().unwrap_or_default().into(),
        }));
    }
    queries
}

/// What the pattern's groups capture in each match.
fn find<'a, const N: usize>(pattern: &str, text: &'a str) -> Vec<[&'a str; N]> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.extract().1).collect()
}

/// For each metric, its labels and their values.
struct Served(BTreeMap<String, BTreeMap<String, BTreeSet<String>>>);

impl Served {
    fn by_a_cluster() -> Self {
        let cluster = Cluster::builder().replicas(2).monitored().start();
        cluster.apogee(["send", "orders", "first"]).run().assert_success();
        cluster
            .apogee(["consume", "orders", "--group", "g", "--count", "1"])
            .run()
            .assert_success();
        let scrapes: String = cluster.servers().map(|it| it.metrics().text().to_owned()).collect();
        let mut served = Self(BTreeMap::new());
        // Prometheus adds `up`, and these two labels to everything.
        for [metric, labels] in find(r"(?m)^(\w+)(.*) \S+$", &(scrapes + "\nup 1")) {
            let known = served.0.entry(metric.into()).or_default();
            for [label, value] in
                find(r#"(\w+)="(.*?)""#, &format!(r#"{labels} job="" instance="""#))
            {
                known.entry(label.into()).or_default().insert(value.into());
            }
        }
        served
    }

    /// The metrics, labels, statuses and causes that a query names and no server has.
    fn unknown(&self, Query { expression, caption, .. }: &Query) -> Vec<String> {
        let (mut unknown, mut labels) = (Vec::new(), BTreeSet::new());
        for [metric, matchers] in find(r"\b(apogee_\w+|up\b)(\{.*?\}|)", expression) {
            let Some(known) = self.0.get(metric) else {
                unknown.push(metric);
                continue;
            };
            labels.extend(known.keys().map(String::as_str));
            for [label, values] in find(r#"(\w+)[=!~]+"(.*?)""#, matchers) {
                match known.get(label) {
                    None => unknown.push(label),
                    Some(known) if ["status", "cause"].contains(&label) => {
                        unknown.extend(values.split('|').filter(|&value| !known.contains(value)));
                    }
                    Some(_) => {}
                }
            }
        }
        let lists = find(r"\b(?:by|without|on|ignoring) ?\((.*?)\)", expression);
        let listed = lists.iter().flat_map(|[list]| find(r"(\w+)", list));
        unknown.extend(listed.map(|[label]| label).filter(|label| !labels.contains(label)));
        // A caption can show only what the outermost aggregation has kept.
        if let Some([kept]) = find(r"\bby ?\((.*?)\)", expression).first() {
            labels.retain(|label| kept.split(", ").any(|kept| kept == *label));
        }
        let shown = find(r"\{\{ ?(?:\$labels\.)?(\w+)", caption);
        unknown
            .extend(shown.into_iter().map(|[label]| label).filter(|label| !labels.contains(label)));
        unknown.into_iter().map(String::from).collect()
    }
}

#[test]
fn rules_and_panels_name_only_metrics_and_labels_that_exist() {
    let (served, dashboard) = (Served::by_a_cluster(), dashboard());
    let variables = items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query");
    let variables = variables.map(|variable| {
        let query = text(&variable["query"]);
        let [series, label] = find(r"^label_values\((.*), (\w+)\)$", &query)[0];
        Query {
            name: query.clone(),
            expression: series.into(),
            caption: format!("{{{{{label}}}}}"),
        }
    });
    for query in alerts().into_iter().chain(panels()).chain(variables) {
        assert!(query.expression.contains("apogee"), "{} is not about a cluster", query.name);
        assert_eq!(served.unknown(&query), [""; 0], "in {}", query.name);
    }

    let misspelt = Query {
        name: String::new(),
        expression:
            r#"sum by (job, sett) (apogee_sends_total{status="OK", slave="1"} / apogee_no)"#.into(),
        caption: "{{ $labels.broker }}".into(),
    };
    assert_eq!(served.unknown(&misspelt), ["OK", "slave", "apogee_no", "sett", "broker"]);
}

#[test]
fn each_alert_has_its_entry_in_the_manual_and_a_case_in_which_it_fires() {
    let names: BTreeSet<_> = alerts().into_iter().map(|alert| alert.name).collect();
    for (file, pattern) in [
        ("../docs/operations.md", r"(?m)^\| `(Apogee\w+)` \|"),
        ("prometheus/alerts.test.yaml", r#"alertname="(\w+)""#),
    ] {
        let contents = read(shipped(file));
        let found = find(pattern, &contents).into_iter().map(|[name]| name.to_owned()).collect();
        let differing = &names ^ &found;
        assert!(differing.is_empty(), "only in the rules, or only in {file}: {differing:?}");
    }
}

/// The series that the Prometheus on this host's loopback gives, once it answers.
fn ask_prometheus(expression: &str) -> Vec<Value> {
    wait_for(&format!("Prometheus to answer {expression}"), || {
        let query = ["query", "instant", "-o", "json", "http://127.0.0.1:9090", expression];
        let output = Program::tool("promtool").args(query).run();
        output.status.success().then(|| items(&output.json()).cloned().collect())
    })
}

#[test]
#[ignore = "tests/deploy/hosts.sh runs it"]
fn prometheus_has_data_for_each_panel_and_notices_lost_replicas() {
    let site = Site::start(plans::compose(plans::Tls::On));
    let load = Load::start(&site);
    let folder = tempfile::tempdir().unwrap();
    let hurried = read(shipped("prometheus/prometheus.yaml")).replace("15s", "1s");
    write(folder.path().join("prometheus.yaml"), hurried);
    write(folder.path().join("alerts.yaml"), read(shipped("prometheus/alerts.yaml")));
    let flags = ["--config.file=prometheus.yaml", "--web.listen-address=127.0.0.1:9090"];
    let _prometheus = Program::tool("prometheus").args(flags).current_dir(&folder).spawn();

    wait_until("every server to be scraped", || ask_prometheus("apogee_ready").len() == 9);
    for Query { name, expression, .. } in panels() {
        let variables = [("$job", "apogee"), ("$set", ".+"), ("$__rate_interval", "1m")];
        let expression = variables.iter().fold(expression, |it, (from, to)| it.replace(from, to));
        let unfiltered = expression.trim_end_matches(" > 0");
        wait_until(&format!("data for {name}"), || !ask_prometheus(unfiltered).is_empty());
    }
    load.finish();

    // Other programs share this machine's disk, so a forecast from a few seconds means nothing.
    let raised = || -> BTreeSet<_> {
        let series = ask_prometheus(r#"ALERTS{alertname!~"ApogeeDiskFilling|ApogeeSendsSlow"}"#);
        series.iter().map(|series| text(&series["metric"]["alertname"])).collect()
    };
    wait_until("no alert to be pending", || raised().is_empty());
    site.groups()["broker-a"][1..].iter().for_each(|host| host.stop());
    let expected = ["ApogeeReplicaOutOfSync", "ApogeeServerDown", "ApogeeSetShortOfCopies"];
    wait_until(&format!("{expected:?}"), || raised().iter().eq(expected));
    alerts().iter().for_each(|alert| _ = ask_prometheus(&alert.expression));
}
