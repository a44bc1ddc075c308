use fastrand::Rng;

use super::*;

#[test]
fn random_text_never_panics() {
    let values = ["a", "b", "TAGS", "0", "-1", "2.5", "9223372036854775807", "'a%'", "(a)", "null"];
    let operators = ["=", "<>", "<", "+", "-", "*", "/", "AND", "or", "NOT LIKE", "contains"];
    let noise: Vec<_> =
        "( ) , ' \" || * -- /* */ . 1e 0x ! é \u{a0} \n \0 NOT IS IN BETWEEN ESCAPE"
            .split(' ')
            .collect();
    let message = message(Some("a"), &[("a", "-9223372036854775808"), ("b", "é")]);
    let (mut rng, mut accepted) = (Rng::with_seed(5), 0);
    for _ in 0..20_000 {
        let mut text = String::new();
        for place in 0..rng.usize(1..10) {
            match rng.u8(..12) {
                0 => text.push(rng.char(..)),
                1..=3 => text += rng.choice(&noise).unwrap(),
                _ if place % 2 == 0 => text += rng.choice(values).unwrap(),
                _ => text += rng.choice(operators).unwrap(),
            }
            text += if rng.u8(..4) == 0 { "" } else { " " };
        }
        for (tags, selector) in [(text.as_str(), ""), ("", text.as_str())] {
            match Filter::parse(tags, selector) {
                Ok(filter) => {
                    assert!(filter.matches(&message.first().0) || !filter.takes_all(), "{text:?}");
                    accepted += usize::from(tags.is_empty());
                }
                Err(error) => {
                    assert!(!error.to_string().contains(char::is_control), "{text:?}");
                    let FilterError::Invalid { position, .. } = error else { panic!("{error}") };
                    assert!((1..=text.chars().count() + 1).contains(&position), "{text:?}");
                }
            }
        }
    }
    assert!(accepted > 500, "only {accepted} selectors reached evaluation");
}

/// LIKE by its definition, which takes exponential time.
fn like(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        (['%', rest @ ..], _) => (0..=text.len()).any(|skip| like(rest, &text[skip..])),
        ([step, pattern @ ..], [next, text @ ..]) => {
            (*step == '_' || step == next) && like(pattern, text)
        }
        _ => pattern.is_empty() && text.is_empty(),
    }
}

#[test]
fn like_agrees_with_its_definition() {
    let (mut rng, mut outcomes) = (Rng::with_seed(5), [0; 2]);
    for _ in 0..3000 {
        // A shared start moves the wildcards onto the border between two blocks of steps.
        let start = "x".repeat(if rng.bool() { 0 } else { rng.usize(58..66) });
        let mut draw = |alphabet: &[char]| -> Vec<char> {
            let tail = (0..rng.usize(..7)).map(|_| *rng.choice(alphabet).unwrap());
            start.chars().chain(tail).collect()
        };
        let (pattern, text) = (draw(&['a', 'é', '_', '%']), draw(&['a', 'é']));
        let expected = like(&pattern, &text);
        let (pattern, text) = (String::from_iter(pattern), String::from_iter(text));
        let actual = passes("", &format!("s LIKE '{pattern}'"), &message(None, &[("s", &text)]));
        assert_eq!(actual, expected, "{text} LIKE {pattern}");
        outcomes[usize::from(expected)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 300), "{outcomes:?}");
}
