use super::*;

/// The server `7-x` is user 7's, and a name with no number is in the policy.
struct Rig {
    catalogue: Registrar,
    family: Family,
    series: Series,
}

impl Rig {
    fn new() -> Self {
        let catalogue = Registrar::default();
        let family = catalogue.family("total", &["server", "tool", "rule"], "Blocks");
        let owner_of = |name: &str| match name.split_once('-').map(|(uid, _)| uid.parse()) {
            Some(Ok(uid)) => NameOwner::Users(vec![uid]),
            _ => NameOwner::Policy,
        };
        Self {
            family: family.unwrap(),
            catalogue,
            series: Series {
                owner_of: Box::new(owner_of),
                ..Series::default()
            },
        }
    }

    fn count(&mut self, server: &str, tool: &str, rule: &str) {
        self.series.add(&self.family, &[server, tool, rule], 1.0);
    }

    fn lines(&self) -> Vec<String> {
        let page = prometheus::TextEncoder::new().encode_to_string(&self.catalogue.gather());
        page.unwrap().lines().skip(2).map(Into::into).collect()
    }

    fn has(&self, server: &str, tool: &str, rule: &str) -> bool {
        let labels = format!(r#"{{rule="{rule}",server="{server}",tool="{tool}"}}"#);
        self.lines().iter().any(|line| line.contains(&labels))
    }

    fn flood(&mut self, users: usize, count: usize) {
        for n in 0..count {
            let server = format!("{}-s{}", n % users, n % 997);
            self.count(&server, &format!("t{n}"), &format!("r{n}"));
        }
    }
}

#[test]
fn one_users_flood_leaves_the_others_their_labels() {
    let mut rig = Rig::new();
    rig.flood(1, 5000);
    assert!(rig.lines().len() <= 2 * SERIES_PER_ACCOUNT + 1);
    rig.count("1-git", "push", "tools.deny");
    assert!(rig.has("1-git", "push", "tools.deny"));
}

#[test]
fn a_flood_by_everyone_is_bounded_loses_no_count_and_spares_the_policys_names() {
    let mut rig = Rig::new();
    rig.flood(100, 20_000);
    let lines = rig.lines();
    assert!(lines.len() <= SERIES_OF_ALL_USERS + SERIES_PER_ACCOUNT + 1);
    assert_eq!(rig.series.server_labels().count(), NAMES_OF_ALL_USERS);
    assert!(rig.series.shortcuts.len() <= MAX_SHORTCUTS);
    let value = |line: &String| line.rsplit_once(' ').unwrap().1.parse::<u32>().unwrap();
    assert_eq!(lines.iter().map(value).sum::<u32>(), 20_000);

    rig.count("git", "push", "tools.deny");
    rig.count("5-late", "push", "tools.deny");
    assert!(rig.has("git", "push", "tools.deny") && !rig.has("5-late", "push", "tools.deny"));
    rig.series.owner_of = Box::new(|_| NameOwner::Policy);
    rig.series.reconsider();
    rig.count("5-late", "push", "tools.deny");
    assert!(rig.has("5-late", "push", "tools.deny"));
}

#[test]
fn a_flood_of_tools_leaves_the_server_and_the_rule() {
    let mut rig = Rig::new();
    (0..2000).for_each(|n| rig.count("git", &format!("t{n}"), "tools.allow"));
    rig.count("git", "push", "pii.ssn");
    assert!(rig.has("git", OTHER, "pii.ssn"));
    assert_eq!(rig.lines().len(), SERIES_PER_ACCOUNT / 2 + 2);
}

#[test]
fn a_label_is_short_and_holds_no_control_character_or_personal_data() {
    let mut rig = Rig::new();
    let text = "1-x\u{1b}[2J 536-22-8145";
    let long = "1-x".repeat(5000);
    rig.count(text, text, "r\u{1b}");
    rig.count(&long, &long, &long);
    for line in rig.lines() {
        let is_clean = !line.contains('\u{1b}') && !line.contains("8145");
        assert!(is_clean && line.len() < 400, "{line}");
    }
}
