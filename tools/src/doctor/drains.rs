//! The checks of sets that are draining.

use apogeemq_client::Admin;
use apogeemq_client::admin::{Drain, SetInfo};

use super::Report;
use super::Severity::{Critical, Warning};
use crate::broker::stranded_topics;

pub async fn examine(admin: &Admin, sets: &[SetInfo], report: &mut Report) {
    for SetInfo { name, drain, .. } in sets {
        let problem = match drain {
            Drain::Off => continue,
            Drain::Unkeyed => "it is draining, and takes only sends with an order key",
            _ => "it is draining, so sends whose order keys lead to it fail",
        };
        report.add(
            (Warning, "draining", name),
            problem,
            format!("finish with `apogee set remove {name}`, or `apogee broker undrain {name}`"),
        );
    }
    match stranded_topics(admin, sets).await {
        Ok(topics) => topics.iter().for_each(|topic| {
            report.add(
                (Critical, "draining", topic),
                "every set of the topic is draining, so its sends fail",
                "give it another set with `apogee topic grow`, or undrain one",
            );
        }),
        Err(error) => report.add(
            (Warning, "unchecked", "topics"),
            format!("whether each has a set that is not draining is unknown: {error}"),
            "mend the nameservers, and run `apogee doctor` again",
        ),
    }
}
