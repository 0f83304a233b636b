//! Shortens a description by whole sentences.

const MAX_SENTENCE_CHARS: usize = 200;
const MAX_WARNINGS: usize = 2;

/// A sentence with one of these says what a model must not find out by trying.
const WARNINGS: [&str; 10] = [
    "caution",
    "deprecated",
    "do not ",
    "don't ",
    "important",
    "irreversib",
    "must ",
    "never ",
    "permanent",
    "warning",
];

const ABBREVIATIONS: [&str; 4] = ["e.g.", "i.e.", "etc.", "vs."];

/// The first sentence, and the first few that warn. Never empty, unless the description is.
pub fn gist(description: &str) -> String {
    let mut sentences = sentences(description).into_iter();
    let first = sentences.next();
    let warns = |sentence: &String| {
        let lowered = sentence.to_lowercase();
        WARNINGS.iter().any(|word| lowered.contains(word))
    };
    let kept = first
        .into_iter()
        .chain(sentences.filter(warns).take(MAX_WARNINGS));
    kept.map(cut).collect::<Vec<_>>().join(" ")
}

fn sentences(text: &str) -> Vec<String> {
    let mut sentences = Vec::new();
    let mut current = String::new();
    for line in text.lines().map(str::trim) {
        // A wrapped line goes on with its sentence. A blank one, or an item of a list, does not.
        if !line.starts_with(char::is_alphanumeric)
            && !current.is_empty()
            && !current.ends_with(':')
        {
            sentences.push(std::mem::take(&mut current));
        }
        for word in line.split_inclusive('。').flat_map(str::split_whitespace) {
            if !current.is_empty() {
                current.push(' ');
            }
            current.push_str(word);
            let is_short = ABBREVIATIONS
                .iter()
                .any(|abbreviation| word.ends_with(abbreviation))
                || current.len() < 4;
            if word.ends_with(['.', '!', '?', '。']) && !is_short {
                sentences.push(std::mem::take(&mut current));
            }
        }
    }
    sentences.extend((!current.is_empty()).then_some(current));
    sentences
}

fn cut(mut sentence: String) -> String {
    if let Some((end, _)) = sentence.char_indices().nth(MAX_SENTENCE_CHARS) {
        sentence.truncate(end);
        sentence.truncate(
            sentence
                .rfind(' ')
                .filter(|at| *at > end / 2)
                .unwrap_or(end),
        );
        sentence.push('…');
    }
    sentence
}
