use super::*;

fn refusal(tags: &str, selector: &str) -> FilterError {
    Filter::parse(tags, selector).expect_err(selector)
}

#[test]
fn a_bad_selector_is_refused_at_its_first_mistake() {
    let value = "a name, a literal or `(`";
    let string = "a string in single quotes";
    let escaped = "`%`, `_` or the escape character after each escape character";
    for (selector, position, expected, found) in [
        ("a =", 4, value, "the end"),
        ("a == 'x", 4, value, "`=`"),
        ("größe = 1 AND or", 15, value, "`or`"),
        ("()", 2, value, "`)`"),
        ("/**/", 5, value, "the end"),
        ("(a = 1", 7, "an operator or `)`", "the end"),
        ("a = 1)", 6, "an operator or the end", "`)`"),
        ("a = 1 b = 2", 7, "an operator or the end", "`b`"),
        ("1 < a < 3", 7, "an operator or the end", "`<`"),
        ("a != 1", 3, "`<>`", "`!=`"),
        ("a && b", 3, "a name, a literal or an operator", "`&`"),
        ("a = 'it''s", 5, "a closing ' for this string", "`'it''s`"),
        ("\"a = 1", 1, "a closing \" for this name", "`\"a = 1`"),
        ("\"\" = 1", 1, "a name in the quotes", "`\"\"`"),
        ("a /* b", 3, "a closing */ for this comment", "`/* b`"),
        ("a --b", 3, "a line break after this comment, or a space between two signs", "`--b`"),
        ("a = 10kg", 5, "a number", "`10kg`"),
        ("a = 1.2.3", 5, "a number", "`1.2.3`"),
        ("a = 1e+", 5, "a number", "`1e+`"),
        ("a = 0x", 5, "a number", "`0x`"),
        ("a = 010", 5, "an integer without a leading zero", "`010`"),
        ("a = 1e999", 5, "a number that fits a 64-bit float", "`1e999`"),
        (
            "a = 9223372036854775808",
            5,
            "an integer that fits 64 bits with its sign",
            "`9223372036854775808`",
        ),
        ("a IS 1", 6, "NULL or NOT NULL", "`1`"),
        ("a IS NOT", 9, "NULL", "the end"),
        ("a NOT = 1", 7, "BETWEEN, IN, LIKE, CONTAINS, STARTSWITH or ENDSWITH", "`=`"),
        ("a BETWEEN 1 OR 2", 13, "AND", "`OR`"),
        ("a IN 'x'", 6, "`(`", "`'x'`"),
        ("a IN ()", 7, "a string in single quotes, or a number", "`)`"),
        ("a IN ('x' 'y')", 11, "`,` or `)`", "`'y'`"),
        ("a IN ('x', 1)", 12, string, "`1`"),
        ("a IN (1, 'x')", 10, "a number", "`'x'`"),
        ("a LIKE b", 8, string, "`b`"),
        ("a CONTAINS \"x\"", 12, string, "`\"x\"`"),
        ("a LIKE 'x' ESCAPE '!!'", 19, "exactly one character", "`'!!'`"),
        ("a LIKE 'x!' ESCAPE '!'", 8, escaped, "`'x!'`"),
        ("a LIKE '!x' ESCAPE '!'", 8, escaped, "`'!x'`"),
        ("42", 1, "a condition", "`42`"),
        ("a AND (b + 1)", 7, "a condition", "`(b + 1)`"),
        ("'x' OR a", 1, "a condition", "`'x'`"),
        ("NOT -1", 5, "a condition", "`-1`"),
        ("TRUE = 1", 8, "a condition", "`1`"),
        ("'a' + 1", 1, "a number", "`'a'`"),
        ("a * TRUE > 1", 5, "a number", "`TRUE`"),
        ("-'a' = b", 2, "a number", "`'a'`"),
        ("a > 'text'", 5, "a number", "`'text'`"),
        ("NULL <= a", 1, "a number", "`NULL`"),
        ("a + 1 = '2'", 9, "a number", "`'2'`"),
        ("'a' BETWEEN 1 AND 2", 1, "a number", "`'a'`"),
        ("a BETWEEN 'a' AND 2", 11, "a number", "`'a'`"),
        ("a BETWEEN 1 AND 'z'", 17, "a number", "`'z'`"),
        ("'a' IN (1)", 1, "a number", "`'a'`"),
        ("1 IN ('a')", 1, "a string", "`1`"),
        ("a + 1 LIKE '1%'", 1, "a string", "`a + 1`"),
        ("1 ENDSWITH '1'", 1, "a string", "`1`"),
        ("a <> null", 6, "a value (use IS NULL or IS NOT NULL)", "`null`"),
    ] {
        let (part, found) = (FilterPart::Selector, found.to_owned());
        let wanted = FilterError::Invalid { part, position, expected, found };
        assert_eq!(refusal("", selector), wanted, "{selector}");
    }
}

#[test]
fn a_bad_tag_expression_is_refused() {
    for (tags, mistake) in [
        (" || ||", "2: expected a tag, found `||`"),
        ("é ||  * || b", "7: expected a tag (`*` must stand alone), found `*`"),
    ] {
        let error = refusal(tags, "a = 1");
        assert_eq!(error.to_string(), format!("the tag expression is wrong at position {mistake}"));
        assert_eq!(error.part(), FilterPart::Tags);
    }
}

#[test]
fn the_users_text_is_escaped_and_shortened() {
    assert_eq!(
        refusal("", &format!("a > '\x1b\n\u{202e}{}'", "x".repeat(100))).to_string(),
        format!(
            r"the selector is wrong at position 5: expected a number, found `'\u{{1b}}\n\u{{202e}}{}…`",
            "x".repeat(36)
        )
    );
}

#[test]
fn limits_give_the_actual_value() {
    let (longest, over) = ("é".repeat(2048), "é".repeat(2048) + "a");
    assert!(Filter::parse(&longest, &longest).is_ok());
    let too_long = "is 4097 bytes but the limit is 4096";
    assert_eq!(refusal(&over, "").to_string(), format!("the tag expression {too_long}"));
    assert_eq!(refusal("", &over).to_string(), format!("the selector {too_long}"));

    let nested = |depth| "(".repeat(depth) + "a" + &")".repeat(depth);
    assert!(Filter::parse("", &format!("{0} OR {0}", nested(32))).is_ok());
    for depth in [33, 2000] {
        let error = refusal("", &nested(depth));
        assert_eq!(error, FilterError::TooDeep { position: 33, depth, limit: 32 });
        assert_eq!(error.part(), FilterPart::Selector);
    }
}
