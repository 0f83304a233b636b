//! Tells whether the words of a form ask for a credential, or only mention one.

use crate::detect::values::{Meaning, meaning};
use crate::normalise::{readings, words};

/// The names of payment details and one-time codes, which no value's name gives away elsewhere.
const CODES: &str = "passcode otp totp cvv cvc csc mnemonic credit_card debit_card card_number \
    cc_number card_no security_code access_code auth_code authentication_code authorization_code \
    authenticator_code verification_code one_time_code sms_code mfa_code mfa fa_code factor_code \
    backup_code backup_codes recovery_code recovery_codes recovery_phrase seed_phrase secret_phrase \
    pass_phrase pass_word security_answer ssh_key session_cookie";

/// A credential, unless the field's other words show another sense.
const AMBIGUOUS: &str = "pin pin_code pin_number";
const OTHER_SENSES: &str = "symbol ticker swap coin erc contract mint buy sell trade stake design \
    page cursor gpio board postal zip delivery map boarding season";

/// "Password" in other languages.
const PASSWORDS: &str = "passwort kennwort contraseña senha wachtwoord lösenord hasło пароль 密码 \
    密碼 パスワード 비밀번호";

/// Words after which a phrase no longer says what is wanted, but what it is for.
const LINKING: &str = "for of to from on in at with that which so as if when where by about used \
    is are will here below again now";
const ASKING: &str = "enter reenter paste provide type input supply give share submit need needs";
const NEGATING: &str = "not never don dont no without";

/// The most words between a verb and the end of its object.
const MAX_OBJECT_WORDS: usize = 8;

/// One field of a form, which takes free text or a number.
pub struct FormField<'a> {
    /// Its key, title and description.
    pub labels: &'a [&'a str],
    pub is_number: bool,
}

impl FormField<'_> {
    pub fn takes_credential(&self) -> bool {
        let has_other_sense = (self.labels.iter())
            .any(|label| words::backwards(label).any(|word| has(OTHER_SENSES, word.as_str())));
        let is_credential = |phrase: &[String]| match sense_of(phrase) {
            Sense::Code => true,
            Sense::Credential => !self.is_number,
            Sense::Pin => !has_other_sense,
            Sense::Token => !self.is_number && !has_other_sense,
            Sense::Other => false,
        };
        self.labels.iter().any(|label| {
            let names_one = |text: &str| {
                let first = clauses(text).next().unwrap_or_default();
                let is_denied = first.iter().any(|word| has(NEGATING, word));
                let head = first.split(|word| has(LINKING, word)).next();
                has_foreign_password(text) || (!is_denied && head.is_some_and(is_credential))
            };
            any_reading(label, names_one) || asks_for_credential(label)
        })
    }
}

/// Whether a sentence tells its reader to give a credential.
pub fn asks_for_credential(text: &str) -> bool {
    let asks = |clause: Vec<String>| {
        let affirmed = clause.split(|word| has(NEGATING, word)).next();
        let affirmed = affirmed.unwrap_or_default();
        affirmed.iter().enumerate().any(|(at, verb)| {
            let object = affirmed.get(at + 1..).unwrap_or_default();
            let object = object.get(..MAX_OBJECT_WORDS).unwrap_or(object);
            let object = object.split(|word| has(LINKING, word)).next();
            let mut parts = (object.unwrap_or_default()).split(|word| has("and or", word));
            let is_own = |part: &[String]| part.first().is_some_and(|word| word == "your");
            has(ASKING, verb)
                && parts.any(|part| match sense_of(part) {
                    Sense::Code | Sense::Credential => true,
                    Sense::Token => is_own(part),
                    Sense::Pin | Sense::Other => false,
                })
        })
    };
    any_reading(text, |text| clauses(text).any(asks))
}

enum Sense {
    /// A credential that may be all digits.
    Code,
    Credential,
    Pin,
    Token,
    Other,
}

/// What a noun phrase names.
fn sense_of(phrase: &[String]) -> Sense {
    let ending =
        |count: usize| (phrase.get(phrase.len().saturating_sub(count)..)).map(|end| end.join("_"));
    let ends_in = |list| (1..=3).filter_map(ending).any(|end| has(list, &end));
    match meaning(ending(MAX_OBJECT_WORDS).unwrap_or_default().as_bytes()) {
        _ if ends_in("key") && phrase.iter().any(|word| word == "public") => Sense::Other,
        _ if ends_in(CODES) => Sense::Code,
        _ if ends_in(AMBIGUOUS) => Sense::Pin,
        Meaning::Password if ends_in("pass") => Sense::Token,
        Meaning::Password => Sense::Code,
        Meaning::Secret | Meaning::Authorization => Sense::Credential,
        Meaning::Token | Meaning::OtherToken => Sense::Token,
        _ => Sense::Other,
    }
}

/// The words of each clause, in lower case.
fn clauses(text: &str) -> impl Iterator<Item = Vec<String>> {
    let clauses = text.split(['!', '?', ';', ':', '(', ',', '\n']);
    clauses.flat_map(|clause| clause.split(". ")).map(|clause| {
        let mut words =
            Vec::from_iter(words::backwards(clause).map(|word| word.as_str().to_owned()));
        words.reverse();
        words
    })
}

fn has_foreign_password(label: &str) -> bool {
    let label = label
        .trim_end_matches([':', '：', '*', ' ', '.'])
        .to_lowercase();
    label.ends_with("mot de passe")
        || (PASSWORDS.split_whitespace()).any(|word| label.ends_with(word))
}

fn any_reading(text: &str, fits: impl Fn(&str) -> bool) -> bool {
    let mut found = false;
    readings(text, |reading| found = found || fits(reading.text));
    found
}

fn has(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|known| known == word)
}
