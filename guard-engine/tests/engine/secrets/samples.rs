//! Fills the templates of the files beside this one, so that the repository holds no credential.
//!
//! `@{a20}` is twenty random characters of an alphabet, `@(…)` is base64, and `@[{…}]` is a part of
//! a JWT. `⏎` is a line end and `⇥` a tab.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

const LOWER: &str = "abcdefghijklmnopqrstuvwxyz";
const UPPER: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const DIGITS: &str = "0123456789";

fn alphabet(letter: &str) -> String {
    let alphanumeric_and = |others| [LOWER, UPPER, DIGITS, others].concat();
    match letter {
        "a" => alphanumeric_and(""),
        "b" => alphanumeric_and("+/"),
        "u" => alphanumeric_and("-_"),
        "t" => alphanumeric_and("-_.~"),
        "p" => alphanumeric_and("!#$%&()*+,-.:;=?@^_~"),
        // Django's secret keys
        "j" => [LOWER, DIGITS, "!@#$%^&*(-_=+)"].concat(),
        "w" => [LOWER, DIGITS].concat(),
        "L" => [LOWER, UPPER].concat(),
        "U" => [UPPER, DIGITS].concat(),
        "B" => [UPPER, "234567"].concat(),
        "x" => [DIGITS, "abcdef"].concat(),
        "X" => [DIGITS, "ABCDEF"].concat(),
        "d" => DIGITS.into(),
        _ => panic!("no alphabet {letter}"),
    }
}

/// The lines of a file that are no comments.
pub fn templates(file: &str) -> impl Iterator<Item = &str> {
    (file.lines()).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// A seeded source of values.
pub struct Generator(pub u64);

impl Generator {
    pub fn fill(&mut self, template: &str) -> String {
        let mut text = String::new();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('@') {
            text += before;
            let (filled, after) = match after.as_bytes().first() {
                Some(b'{') => self.enclosed(after, '}', Self::drawn),
                Some(b'(') => self.enclosed(after, ')', |generator, inner| {
                    STANDARD.encode(generator.fill(inner))
                }),
                Some(b'[') => self.enclosed(after, ']', |generator, inner| {
                    URL_SAFE_NO_PAD.encode(generator.fill(inner))
                }),
                _ => ("@".into(), after),
            };
            text += &filled;
            rest = after;
        }
        (text + rest).replace('⏎', "\n").replace('⇥', "\t")
    }

    fn enclosed<'t>(
        &mut self,
        text: &'t str,
        closing: char,
        fill: fn(&mut Self, &str) -> String,
    ) -> (String, &'t str) {
        let (inside, after) = text.split_at(1).1.split_once(closing).unwrap();
        (fill(self, inside), after)
    }

    fn drawn(&mut self, name: &str) -> String {
        match name {
            "uuid" => return self.fill("@{x8}-@{x4}-4@{x3}-a@{x3}-@{x12}"),
            "jwt" => return self.fill(r#"@[{"alg":"HS256"}].@[{"n":"@{a12}"}].@{u42}A"#),
            _ => {}
        }
        let (letter, length) = name.split_at(1);
        let alphabet = alphabet(letter).into_bytes();
        let draw = |_| {
            self.0 = (self.0.wrapping_mul(6364136223846793005)).wrapping_add(1442695040888963407);
            char::from(alphabet[(self.0 >> 33) as usize % alphabet.len()])
        };
        (0..length.parse().unwrap()).map(draw).collect()
    }
}
