//! The ways in which a text writes a date that a call gives in ISO 8601.

const MONTHS: &str =
    "january february march april may june july august september october november december";

/// Folded spellings of the day that a value starts with. None if it is no date.
pub fn spellings(value: &str) -> Option<Vec<Vec<u8>>> {
    let iso = value.get(..10)?;
    let mut parts = iso.split('-').map(str::parse::<usize>);
    let _ = parts.next()?.ok()?;
    let month = parts.next()?.ok()?;
    let day = parts.next()?.ok()?;
    let month = MONTHS.split(' ').nth(month.checked_sub(1)?)?;
    let ending = match day {
        1 | 21 | 31 => "st",
        2 | 22 => "nd",
        3 | 23 => "rd",
        _ => "th",
    };
    let spellings = [
        iso.to_owned(),
        format!("{month} {day}"),
        format!("{month} {day}{ending}"),
        format!("{day} {month}"),
        format!("{day}{ending} {month}"),
        format!("{day}{ending} of {month}"),
    ];
    Some(spellings.map(String::into_bytes).into())
}
