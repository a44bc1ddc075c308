//! Filters, routing patterns, and the ids, names and addresses that people paste.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use apogeemq_client::{TraceContext, TransactionId};
use apogeemq_protocol::MessageId;
use apogeemq_protocol::batch::{Attributes, Run, RunBuilder};
use apogeemq_protocol::filter::Filter;
use apogeemq_protocol::names::NameKind;
use apogeemq_protocol::routing::{MAX_KEY_BYTES, Router, check_bindings};
use apogeemq_protocol::transport::parse_address_list;
use apogeemq_protocol::wire::{Binding, Routing, binding};

use super::{Parser, Shape, samples};

fn message(tag: &str) -> Run {
    let pairs = [("a", "-9223372036854775808"), ("b", "é%"), ("total", "100.5"), ("ok", "true")];
    let properties = &pairs.map(|(name, value)| (name.into(), value.into()));
    let (mut run, tag) = (RunBuilder::default(), Some(tag));
    let attributes = Attributes { tag, properties, ..Attributes::default() };
    run.push(&MessageId::from_bytes([7; 16]), &attributes, b"");
    run.finish().unwrap()
}

pub const FILTER: Parser = Parser {
    name: "filter",
    shape: Shape::Text,
    samples: || {
        samples([
            "(total * 2 - -1) / 0x1FL >= 1.5e3 OR NOT (a BETWEEN -5 AND 5) /* why */ AND ok = TRUE",
            "b LIKE '_!%%' ESCAPE '!' AND \"no name\" IS NULL AND TAGS IN ('paid', 'it''s')",
            "b NOT CONTAINS 'x' -- why\n OR b STARTSWITH 'é' OR a + 1 <> 9223372036854775807",
        ])
    },
    check: filter,
    memory_kib: 64,
};

/// Spacing and parentheses change nothing, no message passes both a selector and its negation, a
/// tag expression takes the tags that it lists, and a refusal is fit for a terminal.
fn filter(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let passes = |filter: &Filter, tag| filter.matches(&message(tag).first().0);
    let parse = |tags, selector: &str| {
        let is_plain = |error: &dyn Display| !error.to_string().contains(char::is_control);
        Filter::parse(tags, selector).inspect_err(|error| assert!(is_plain(error))).ok()
    };
    if let Some(tags) = parse(text, "") {
        let mut listed = text.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        assert!(listed.all(|tag| passes(&tags, tag)));
        assert_eq!(passes(&tags, "||"), tags.takes_all());
    }
    let Some(selector) = parse("", text) else { return false };
    // Each of these may be over a limit that the text itself is within.
    let passed = passes(&selector, "paid");
    assert!(parse("", &format!(" {text}\t")).is_none_or(|spaced| spaced == selector));
    assert!(parse("", &format!("({text})")).is_none_or(|it| passes(&it, "paid") == passed));
    assert!(parse("", &format!("NOT ({text})")).is_none_or(|it| !(passes(&it, "paid") && passed)));
    true
}

/// A routing key, and a pattern on each further line.
pub const PATTERN: Parser = Parser {
    name: "routing_pattern",
    shape: Shape::Text,
    samples: || {
        samples(["eu.error.disk\n*.error.#\n#.disk\n#.#.*\neu.*", "\n#\n*\n", "a..b\n#.*.#.b\na.*"])
    },
    check: pattern,
    memory_kib: 64,
};

/// Patterns that share a tree match what each does by its definition.
fn pattern(input: &[u8]) -> bool {
    let Some((key, patterns)) = str::from_utf8(input).ok().and_then(|it| it.split_once('\n'))
    else {
        return false;
    };
    let (mut router, mut expected, mut selected) = (Router::default(), Vec::new(), Vec::new());
    for (target, pattern) in patterns.split('\n').enumerate() {
        let bindings = [Binding { kind: Some(binding::Kind::Topic(pattern.into())) }];
        router.add(&bindings[0], target);
        let is_allowed = check_bindings(&bindings, Routing::Any).is_ok();
        expected.extend(
            (is_allowed && key.len() <= MAX_KEY_BYTES && fits(pattern, key)).then_some(target),
        );
    }
    router.select(&message(key).first().0, &mut selected);
    assert_eq!(selected, expected);
    !selected.is_empty()
}

fn fits(pattern: &str, key: &str) -> bool {
    let words = |text| Vec::from_iter(str::split(text, '.').filter(|_| !text.is_empty()));
    let key = words(key);
    // Whether the pattern so far can take just this many of the key's words.
    let mut takes = Vec::from_iter((0..=key.len()).map(|count| count == 0));
    for word in words(pattern) {
        let after = |count: usize| match word {
            "#" => takes[..=count].contains(&true),
            _ => count > 0 && takes[count - 1] && ["*", key[count - 1]].contains(&word),
        };
        takes = (0..=key.len()).map(after).collect();
    }
    takes[key.len()]
}

pub const IDS: Parser = Parser {
    name: "ids",
    shape: Shape::Text,
    samples: || {
        samples([
            "5F3A9C0E17B2D84619B58C31A7E00000",
            "a%b|c:set.1:7:3:1042:2",
            "00-5c1e0f7a9b3d4e62a8f0c4d2e6b17a90-1d2c3b4a5f6e7081-01",
            "shop=eu, tenant@vendor=1 2",
            "ns1:9876; [::1]:9876,10.0.0.1:1",
        ])
    },
    check: ids,
    memory_kib: 16,
};

/// Whatever is read comes back from the way in which it is shown, and no name leads out of a folder.
fn ids(input: &[u8]) -> bool {
    fn comes_back<T: FromStr + Display + PartialEq + Debug>(text: &str) -> bool {
        let read = text.parse::<T>().ok();
        read.inspect(|it| assert_eq!(it.to_string().parse().ok().as_ref(), Some(it))).is_some()
    }
    let Ok(text) = str::from_utf8(input) else { return false };
    assert!(text.parse::<MessageId>().ok().is_none_or(|id| id.to_string() == text));
    let context = TraceContext::new([1; 16], [1; 8], 0).unwrap();
    let state = context.with_state(text);
    let state = state.inspect(|it| assert_eq!(context.with_state(it.state()).as_ref(), Ok(it)));
    let list = parse_address_list(text);
    let list = list.inspect(|it| assert_eq!(parse_address_list(&it.join(",")).as_ref(), Ok(it)));
    let name = NameKind::Topic.check(text);
    match &name {
        Ok(()) => assert!(text.bytes().all(|it| it.is_ascii_graphic() && !b"./\\".contains(&it))),
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
    comes_back::<TransactionId>(text)
        | comes_back::<TraceContext>(text)
        | (state.is_ok() || list.is_ok() || name.is_ok())
}
