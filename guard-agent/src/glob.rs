//! Turns names from the record into patterns for a policy.

/// A glob that matches this text and no other, also as one choice between braces.
pub fn exact(text: &str) -> String {
    let escape = |character| match character {
        // A policy takes a `$` at the end for a sign of a regex.
        '*' | '?' | '[' | ']' | '{' | '}' | ',' | '$' => format!("[{character}]"),
        '\\' | '^' => format!("\\{character}"),
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}

/// False if the record has only a masked or shortened form of a name.
pub fn is_whole(text: &str) -> bool {
    !text.contains("[REDACTED") && !text.ends_with('…')
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]
        #[test]
        fn a_name_is_never_a_wildcard(name in r"[a*?\[\]{},$^!\\/-]{1,6}", other in r"[a*,/]{0,3}") {
            let glob = globset::GlobBuilder::new(&format!("{{{},b}}", exact(&name)))
                .backslash_escape(true)
                .build();
            let glob = glob.unwrap().compile_matcher();
            prop_assert!(glob.is_match(&name));
            prop_assert_eq!(glob.is_match(&other), other == name);
        }
    }
}
