use super::*;

const T: Option<bool> = Some(true);
const F: Option<bool> = Some(false);
const U: Option<bool> = None;

fn check(cases: &[(&str, Option<bool>)]) {
    #[rustfmt::skip]
    let message = message(Some("paid"), &[
        ("n", "7"), ("padded", "007"), ("ten", "10"), ("x", "2.5"), ("minus", "-3"), ("sci", "1e3"),
        ("max", "9223372036854775807"), ("min", "-9223372036854775808"),
        ("huge", "9223372036854775808"), ("nan", "NaN"), ("inf", "inf"), ("spaced", " 7"),
        ("s", "hello"), ("empty", ""), ("quote", "it's"), ("sale", "5%_off!"), ("yes", "true"),
        ("no", "FALSE"), ("größe", "größer"), ("$a.b_1", "1"), ("a \"b\"", "2"), ("and", "3"),
        ("contains", "4"), ("TAGS", "own"), ("twice", "1"), ("twice", "2"),
    ]);
    for &(selector, expected) in cases {
        assert_eq!(truth(selector, &message), expected, "{selector}");
    }
}

#[test]
fn tags_and_selector_must_both_pass() {
    let messages = [Some("a"), Some("b c"), Some("A"), None].map(|tag| message(tag, &[("n", "1")]));
    for (tags, selector, expected, takes_all) in [
        ("", "", [true; 4], true),
        (" * ", " \n", [true; 4], true),
        ("a", "", [true, false, false, false], false),
        (" a||  b c ", "", [true, true, false, false], false),
        ("|| a || || ", "", [true, false, false, false], false),
        ("a|A || b || a*", "", [false; 4], false),
        ("a || A", "n = 1", [true, false, true, false], false),
        ("a || A", "n = 2", [false; 4], false),
        ("*", "TAGS IS NULL", [false, false, false, true], false),
    ] {
        assert_eq!(messages.each_ref().map(|it| passes(tags, selector, it)), expected, "{tags}");
        assert_eq!(Filter::parse(tags, selector).unwrap().takes_all(), takes_all, "{tags}");
    }
}

#[test]
fn logic_has_three_values() {
    let and = [[T, F, U], [F, F, F], [U, F, U]];
    let or = [[T, T, T], [T, F, U], [T, U, U]];
    for terms in [["TRUE", "FALSE", "NULL"], ["yes", "no", "s"], ["n = 7", "n = 8", "gone = 1"]] {
        for (row, left) in terms.iter().enumerate() {
            check(&[(&format!("NOT {left}"), [F, T, U][row])]);
            check(&[(&format!("NOT NOT {left}"), [T, F, U][row])]);
            for (column, right) in terms.iter().enumerate() {
                check(&[(&format!("{left} AND {right}"), and[row][column])]);
                check(&[(&format!("{left} OR {right}"), or[row][column])]);
            }
        }
    }
}

#[test]
fn comparisons_order_numbers() {
    for (operator, outcomes) in [
        ("=", [F, T, F]),
        ("<>", [T, F, T]),
        ("<", [F, F, T]),
        ("<=", [F, T, T]),
        (">", [T, F, F]),
        (">=", [T, T, F]),
    ] {
        for (left, rights) in [
            ("n", ["6", "7", "10"]),
            ("padded", ["6.9", "7.0", "7.1"]),
            ("x", ["2", "2.5", "3"]),
            ("-3", ["min", "minus", "n"]),
            ("max", ["9223372036854775806", "9223372036854775807", "9223372036854775808.0"]),
        ] {
            for (right, outcome) in rights.iter().zip(outcomes) {
                check(&[(&format!("{left} {operator} {right}"), outcome)]);
            }
        }
        for other in ["gone", "s", "empty", "nan", "inf", "spaced", "yes"] {
            check(&[(&format!("{other} {operator} 7"), U), (&format!("7 {operator} {other}"), U)]);
        }
    }
}

#[test]
#[rustfmt::skip]
fn text_takes_the_type_of_the_other_side() {
    check(&[
        ("s = 'hello'", T), ("s = 'Hello'", F), ("s <> 'x'", T), ("gone <> 'x'", U),
        ("padded = '7'", F), ("padded = n", F), ("padded = +n", T), ("n < ten", T), ("s < s", U),
        ("gone = gone", U), ("yes = TRUE", T), ("FALSE = no", T), ("no <> TRUE", T),
        ("n = TRUE", U), ("(n > 1) = yes", T), ("sci = 1000", T), ("huge > max", T),
    ]);
}

#[test]
#[rustfmt::skip]
fn literals_names_and_comments() {
    check(&[
        ("quote = 'it''s'", T), ("empty = ''", T), ("s = ''''", F), ("n = 7L", T), ("n = +7.", T),
        ("x = .25E+1", T), ("x = 250e-2", T), ("x = 2.5f", T), ("n = 7D", T), ("0x1e+1 = 31", T),
        ("min = -9223372036854775808", T), ("min < -9223372036854775807", T), ("-0.0 = 0", T),
        ("größe = 'größer'", T), ("$a.b_1 = 1", T), (r#""a ""b""" = 2"#, T), (r#""and" = 3"#, T),
        ("contains contains '4'", T), ("N = 7", U), ("TAGS = 'paid'", T), ("tags = 'paid'", U),
        (r#""TAGS" = 'own'"#, T), ("twice = 1", T), ("n /* ( */ = -- '\n 7", T), ("s = '--('", F),
    ]);
}

#[test]
#[rustfmt::skip]
fn arithmetic_and_precedence() {
    check(&[
        ("n + 1 = 8", T), ("n-1 = 6", T), ("n * x = 17.5", T), ("n / 2 = 3", T), ("-n / 2 = -3", T),
        ("n / 2.0 = 3.5", T), ("x + x = 5", T), ("n - x = 4.5", T), ("- -n = 7", T),
        ("1 + 2 * 3 = n", T), ("(1 + 2) * 3 = 9", T), ("ten - 2 - 1 = n", T), ("ten / 5 * 2 = 4", T),
        ("n / 0 = 0", U), ("x / 0 > 0", U), ("max + 1 > 0", U), ("min / -1 > 0", U), ("-min > 0", U),
        ("max * 2 > 0", U), ("1e308 * 10 > 0", U), ("s + 1 > 0", U), ("1 + gone > 0", U),
        ("TRUE OR TRUE AND FALSE", T), ("(TRUE OR TRUE) AND FALSE", F), ("NOT FALSE AND FALSE", F),
    ]);
}

#[test]
#[rustfmt::skip]
fn tests_and_their_negations() {
    for (subject, test, outcome) in [
        ("n", "BETWEEN 7 AND 7", T), ("n", "between 1 and 6", F), ("n", "BETWEEN 8 AND 9", F),
        ("n", "BETWEEN 9 AND 1", F), ("n + 1", "BETWEEN x AND ten - 1", T),
        ("s", "BETWEEN 1 AND 9", U), ("n", "BETWEEN gone AND 9", U), ("n", "BETWEEN gone AND 1", F),
        ("s", "IN ('a', 'hello')", T), ("s", "in ('a')", F), ("gone", "IN ('a')", U),
        ("minus", "IN (-3.0, 1)", T), ("n", "IN (1, -7)", F), ("s", "IN (1)", U),
        ("s", "LIKE 'h_l%'", T), ("s", "like 'hell'", F), ("s", "LIKE 'H%'", F),
        ("s", "LIKE 'h.*'", F), ("größe", "LIKE 'gr__er'", T), ("empty", "LIKE '%'", T),
        ("empty", "LIKE '_'", F), ("gone", "LIKE '%'", U), ("s", r"LIKE 'hell\o'", F),
        ("sale", "LIKE '_!%!_%!!' ESCAPE '!'", T), ("s", r"LIKE 'h\%' escape '\'", F),
        ("sale", "LIKE '5%%_off!' ESCAPE '%'", T),
        ("s", "CONTAINS 'ell'", T), ("s", "contains '%'", F), ("gone", "CONTAINS ''", U),
        ("s", "STARTSWITH 'he'", T), ("s", "StartsWith 'lo'", F), ("gone", "STARTSWITH 'h'", U),
        ("s", "ENDSWITH 'lo'", T), ("s", "endswith 'he'", F), ("gone", "ENDSWITH 'o'", U),
    ] {
        check(&[(&format!("{subject} {test}"), outcome)]);
        check(&[(&format!("{subject} NOT {test}"), outcome.map(|it| !it))]);
    }
    check(&[
        ("gone IS NULL", T), ("empty is null", F), ("gone IS NOT NULL", F), ("s Is Not Null", T),
        ("s + 1 IS NULL", T), ("(gone = 1) IS NULL", T), ("n BETWEEN 1 AND 9 AND no", F),
    ]);
}

#[test]
fn equality_ignores_only_the_spelling() {
    let parse = |tags, selector| Filter::parse(tags, selector).unwrap();
    let filter = parse("a || b", "n > -1 AND s NOT LIKE 'x%'");
    assert_eq!(filter, parse("b||a||b", " n>- 1\nand s not like'x%'"));
    assert_eq!(Filter::default(), parse("*", " "));
    for (tags, selector) in [
        ("a || B", "n > -1 AND s NOT LIKE 'x%'"),
        ("a || b", "N > -1 AND s NOT LIKE 'x%'"),
        ("a || b", "n >= -1 AND s NOT LIKE 'x%'"),
        ("a || b", "n > 1 AND s NOT LIKE 'x%'"),
        ("a || b", "n > -1 OR s NOT LIKE 'x%'"),
        ("a || b", "n > -1 AND s LIKE 'x%'"),
        ("a || b", "n > -1 AND s NOT LIKE 'x %'"),
    ] {
        assert_ne!(filter, parse(tags, selector), "{tags}, {selector}");
    }
}

#[test]
fn the_longest_and_deepest_selectors_fit_a_small_stack() {
    let chain = |link: &str, end| link.repeat((MAX_TEXT_BYTES - 8) / link.len()) + end;
    let selectors = [
        chain("f OR ", "t"),
        chain("t AND ", "t"),
        chain("n+", "n>2000"),
        chain("n*", "n=1"),
        chain("NOT NOT ", "t"),
        chain("-+- ", "n=1"),
        "f OR t AND NOT f=(".repeat(MAX_NESTING) + "t" + &")".repeat(MAX_NESTING),
        "0+1*-(".repeat(MAX_NESTING) + "n" + &")".repeat(MAX_NESTING) + "=1",
    ];
    let run = move || {
        let message = message(None, &[("t", "true"), ("f", "false"), ("n", "1")]);
        for selector in selectors {
            let filter = Filter::parse("", &selector).unwrap();
            assert!(filter.matches(&message.first().0), "{selector}");
            assert_eq!(filter.clone(), filter);
        }
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn like_does_not_backtrack() {
    let message = message(None, &[("s", &"a".repeat(MAX_TEXT_BYTES - 9))]);
    let like = |pattern: String| passes("", &format!("s LIKE '{pattern}'"), &message);
    assert!(!like("%a".repeat(2000) + "b"));
    assert!(like("%a".repeat(2000)));
    assert!(like("_".repeat(MAX_TEXT_BYTES - 9)));
}
