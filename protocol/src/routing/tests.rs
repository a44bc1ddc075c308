use super::*;
use crate::MessageId;
use crate::batch::{Attributes, RunBuilder};
use crate::wire::Fanout;

fn binding(kind: Kind) -> Binding {
    Binding { kind: Some(kind) }
}

fn headers(any: bool, headers: &[(&str, Option<&str>)]) -> Binding {
    let header = |&(name, value): &(&str, Option<&str>)| Header {
        name: name.into(),
        value: value.map(Into::into),
    };
    binding(Kind::Headers(Headers { any, headers: headers.iter().map(header).collect() }))
}

/// The indexes of the `bindings` that a message matches.
fn matched(bindings: &[Binding], tag: Option<&str>, properties: &[(&str, &str)]) -> Vec<usize> {
    let mut router = Router::default();
    for (index, binding) in bindings.iter().enumerate() {
        [index, usize::MAX].into_iter().for_each(|target| router.add(binding, target));
        router.remove(binding, usize::MAX);
    }
    let properties = &Vec::from_iter(properties.iter().map(|&(a, b)| (a.into(), b.into())));
    let mut run = RunBuilder::default();
    let attributes = Attributes { tag, properties, ..Attributes::default() };
    run.push(&MessageId::from_bytes([1; 16]), &attributes, b"");
    let mut targets = Vec::new();
    router.select(&run.finish().unwrap().first().0, &mut targets);
    targets.extend(router.fanout());
    targets.sort();
    targets
}

#[test]
fn a_direct_binding_takes_its_key_and_no_wildcard() {
    let direct = ["a", "*", ""].map(|key| binding(Kind::Direct(key.into())));
    let bindings = [&direct[..], &[binding(Kind::Fanout(Fanout {}))]].concat();
    assert_eq!(matched(&bindings, Some("a"), &[]), [0, 3]);
    assert_eq!(matched(&bindings, Some("b"), &[]), [3]);
    assert_eq!(matched(&bindings, None, &[]), [2, 3]);
}

#[test]
fn headers_need_all_or_any() {
    let wanted = [("format", Some("pdf")), ("signed", None)];
    let bindings = [headers(false, &wanted), headers(true, &wanted)];
    assert_eq!(matched(&bindings, None, &[("signed", "no"), ("format", "pdf")]), [0, 1]);
    assert_eq!(matched(&bindings, None, &[("format", "pdf")]), [1]);
    assert!(matched(&bindings, None, &[("format", "zip")]).is_empty());
}

#[test]
fn patterns_agree_with_their_definition() {
    fn defined(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            (["#", rest @ ..], _) => (0..=key.len()).any(|skip| defined(rest, &key[skip..])),
            ([one, rest @ ..], [word, more @ ..]) => {
                [&"*", word].contains(&one) && defined(rest, more)
            }
            _ => pattern.is_empty() && key.is_empty(),
        }
    }
    let mut rng = fastrand::Rng::with_seed(9);
    let mut words =
        || Vec::from_iter((0..rng.usize(..5)).map(|_| ["a", "b", "*", "#"][rng.usize(..4)]));
    for _ in 0..2000 {
        let (patterns, key) = (Vec::from_iter((0..8).map(|_| words())), words());
        let bindings = Vec::from_iter(patterns.iter().map(|it| binding(Kind::Topic(it.join(".")))));
        let expected = Vec::from_iter((0..8).filter(|&at| defined(&patterns[at], &key)));
        assert_eq!(matched(&bindings, Some(&key.join(".")), &[]), expected, "{patterns:?} {key:?}");
    }
}

#[test]
fn a_pattern_that_would_make_a_search_go_back_is_matched_in_one_pass() {
    let hostile = [binding(Kind::Topic(format!("{}b", "#.a.".repeat(60))))];
    assert!(matched(&hostile, Some(&format!("{}a", "a.".repeat(126))), &[]).is_empty());
    assert_eq!(matched(&hostile, Some(&format!("{}b", "a.".repeat(126))), &[]), [0]);
}

#[test]
fn refusals_name_the_cause() {
    let refusal = |binding, routing| check_bindings(&[binding], routing).unwrap_err().to_string();
    assert_eq!(
        refusal(binding(Kind::Topic("a".into())), Routing::Direct),
        "the topic's routing is direct, so it takes no topic binding"
    );
    assert!(refusal(binding(Kind::Direct("k".repeat(256))), Routing::Any).contains("256 bytes"));
    assert!(refusal(headers(true, &[]), Routing::Any).contains("1 to 32"));
    assert!(refusal(Binding::default(), Routing::Any).contains("not known"));
}
