//! Guessing what was meant.

/// The candidate most like `word`, if any is much like it. Case and punctuation do not count, so
/// `maxBodySize` finds `max_body_size`.
pub(super) fn nearest<'a>(
    word: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    const LEAST_LIKENESS: f64 = 0.7;

    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    // The key of a table such as `[broker]` is the part after the dot.
    let word = letters(word.rsplit('.').next().unwrap_or(word));
    candidates
        .map(|candidate| (strsim::jaro_winkler(&word, &letters(candidate)), candidate))
        .filter(|(likeness, _)| *likeness >= LEAST_LIKENESS)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
