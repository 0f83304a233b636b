//! International bank account numbers.

use super::context::is_set_apart;
use super::kind::kind;
use super::{Finding, Kind};
use crate::simd::byte;

pub static IBAN: Kind = kind!(Contact, "pii", "iban", "a bank account number");

/// The length of each country's numbers.
fn length_in(country: [u8; 2]) -> Option<usize> {
    Some(match &country {
        b"NO" => 15,
        b"BE" => 16,
        b"DK" | b"FI" | b"FK" | b"FO" | b"GL" | b"NL" | b"SD" => 18,
        b"MK" | b"SI" => 19,
        b"AT" | b"BA" | b"EE" | b"KZ" | b"LT" | b"LU" | b"MN" | b"XK" => 20,
        b"CH" | b"HR" | b"LI" | b"LV" => 21,
        b"BG" | b"BH" | b"CR" | b"DE" | b"GB" | b"GE" | b"IE" | b"ME" | b"RS" | b"VA" => 22,
        b"AE" | b"GI" | b"IL" | b"IQ" | b"OM" | b"SO" | b"TL" => 23,
        b"AD" | b"CZ" | b"ES" | b"MD" | b"PK" | b"RO" | b"SA" | b"SE" | b"SK" | b"TN" | b"VG" => 24,
        b"LY" | b"PT" | b"ST" => 25,
        b"IS" | b"TR" => 26,
        b"BI" | b"DJ" | b"FR" | b"GR" | b"IT" | b"MC" | b"MR" | b"SM" => 27,
        b"AL" | b"AZ" | b"BY" | b"CY" | b"DO" | b"GT" | b"HN" | b"HU" | b"LB" | b"NI" | b"PL"
        | b"SV" => 28,
        b"BR" | b"EG" | b"PS" | b"QA" | b"UA" => 29,
        b"JO" | b"KW" | b"MU" | b"YE" => 30,
        b"MT" | b"SC" => 31,
        b"LC" => 32,
        b"RU" => 33,
        _ => return None,
    })
}

/// The number whose country code is at `start`, bare or printed in groups of four.
pub fn at(text: &[u8], start: usize) -> Option<Finding<'static>> {
    let head: &[u8; 4] = text.get(start..)?.first_chunk()?;
    let [first, second, ..] = *head;
    if !is_set_apart(text.get(..start)?.iter().rev()) {
        return None;
    }
    let length = length_in([first, second].map(|letter| letter.to_ascii_uppercase()))?;
    let mut end = start + head.len();
    let mut remainder = 0;
    let mut digits = 0;
    for index in head.len()..length {
        end += usize::from(index.is_multiple_of(4) && matches!(byte(text, end), b' ' | b'-'));
        let symbol = byte(text, end);
        // A token in mixed case passes the check one time in 97.
        if symbol.is_ascii_alphabetic() && symbol.is_ascii_lowercase() != first.is_ascii_lowercase()
        {
            return None;
        }
        remainder = append(remainder, symbol)?;
        digits += usize::from(symbol.is_ascii_digit());
        end += 1;
    }
    let remainder = (head.iter()).try_fold(remainder, |sum, &symbol| append(sum, symbol))?;
    // So does a hash that starts with `de` or `be`, but it is not nearly all digits.
    let is_account =
        remainder % 97 == 1 && length - digits <= if first.is_ascii_lowercase() { 9 } else { 20 };
    (is_account && is_set_apart(text.get(end..)?.iter())).then(|| Finding::real(&IBAN, start..end))
}

/// One step of the check of ISO 7064, in which a letter is two digits.
fn append(remainder: u64, symbol: u8) -> Option<u64> {
    let value = u64::from(char::from(symbol).to_digit(36)?);
    // It is divided only when it would soon overflow.
    let remainder = if remainder < 1 << 56 {
        remainder
    } else {
        remainder % 97
    };
    Some(remainder * if value < 10 { 10 } else { 100 } + value)
}
