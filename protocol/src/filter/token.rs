//! Splits a selector into tokens.

use std::ops::Range;

/// Longer ones come first, so that `<=` is not read as `<`.
const SYMBOLS: [&str; 13] = ["<>", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "(", ")", ","];

#[derive(Debug, PartialEq)]
pub(super) enum Kind {
    /// A keyword or a bare name.
    Word,
    Symbol,
    /// Starts like a number. The parser reads it, once it knows the sign.
    Number,
    /// A `'string'`, without its quoting.
    Text(String),
    /// A `"name"`, without its quoting.
    Name(String),
    /// No token, with what was expected. The parser reports it, unless it finds an earlier mistake.
    Invalid(&'static str),
    End,
}

#[derive(Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    /// As written, so a quoted token never looks like a keyword or a symbol.
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn is(&self, keyword_or_symbol: &str) -> bool {
        self.text.eq_ignore_ascii_case(keyword_or_symbol)
    }

    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }
}

/// The last token, and no other, is [`Kind::End`] or [`Kind::Invalid`].
pub(super) fn split(selector: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut rest) = (Vec::new(), selector);
    loop {
        rest = skip_blanks(rest);
        let (kind, length) = first_token(rest);
        let last = matches!(kind, Kind::End | Kind::Invalid(_));
        tokens.push(Token { kind, text: &rest[..length], start: selector.len() - rest.len() });
        if last {
            return tokens;
        }
        rest = &rest[length..];
    }
}

/// Skips spaces and closed comments.
fn skip_blanks(mut rest: &str) -> &str {
    loop {
        rest = rest.trim_start();
        let block = || rest.strip_prefix("/*")?.split_once("*/");
        let line = || rest.strip_prefix("--")?.split_once(['\n', '\r']);
        match block().or_else(line) {
            Some((_, after)) => rest = after,
            None => return rest,
        }
    }
}

fn first_token(rest: &str) -> (Kind, usize) {
    let Some(first) = rest.chars().next() else { return (Kind::End, 0) };
    let invalid = |expected, length| (Kind::Invalid(expected), length);
    match (first, rest.as_bytes().get(1)) {
        ('\'', _) => match unquote(rest, first) {
            Some((text, length)) => (Kind::Text(text), length),
            None => invalid("a closing ' for this string", rest.len()),
        },
        ('"', _) => match unquote(rest, first) {
            Some((name, length)) if name.is_empty() => invalid("a name in the quotes", length),
            Some((name, length)) => (Kind::Name(name), length),
            None => invalid("a closing \" for this name", rest.len()),
        },
        ('/', Some(b'*')) => invalid("a closing */ for this comment", rest.len()),
        // `a = 1 --b` is arithmetic in JMS and a comment in SQL.
        ('-', Some(b'-')) => {
            invalid("a line break after this comment, or a space between two signs", rest.len())
        }
        ('!', Some(b'=')) => invalid("`<>`", 2),
        ('0'..='9', _) | ('.', Some(b'0'..=b'9')) => (Kind::Number, number_length(rest)),
        _ if first.is_alphabetic() || matches!(first, '_' | '$') => (Kind::Word, word_length(rest)),
        _ => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            Some(symbol) => (Kind::Symbol, symbol.len()),
            None => invalid("a name, a literal or an operator", first.len_utf8()),
        },
    }
}

fn word_length(rest: &str) -> usize {
    rest.find(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | '$' | '.')).unwrap_or(rest.len())
}

/// Letters after the digits are included, so that `10kg` is refused as a whole.
fn number_length(rest: &str) -> usize {
    let (word, after) = rest.split_at(word_length(rest));
    let in_exponent = word.ends_with(['e', 'E']) && !word.contains(['x', 'X']);
    match after.strip_prefix(['+', '-']) {
        Some(exponent) if in_exponent => word.len() + 1 + word_length(exponent),
        _ => word.len(),
    }
}

/// Reads from the opening quote to the closing one. Gives the content and the bytes read.
fn unquote(source: &str, quote: char) -> Option<(String, usize)> {
    let (mut content, mut rest) = (String::new(), source);
    loop {
        let (piece, after) = rest.strip_prefix(quote)?.split_once(quote)?;
        content.push_str(piece);
        if !after.starts_with(quote) {
            return Some((content, source.len() - after.len()));
        }
        content.push(quote);
        rest = after;
    }
}
