//! The further uids that `/etc/subuid` lets a user take on, as rootless containers do.

use std::{fs, io, ops::Range};

use nix::unistd::User;

/// Each line's user, by name or number, and range.
pub struct SubordinateIds(Vec<(String, Range<u64>)>);

impl SubordinateIds {
    pub fn read() -> io::Result<Self> {
        match fs::read("/etc/subuid") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self(Vec::new())),
            bytes => Ok(Self::parse(&String::from_utf8_lossy(&bytes?))),
        }
    }

    fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let mut fields = line.trim().split(':');
            let user = fields.next()?.into();
            let [first, count] = [fields.next()?, fields.next()?].map(str::parse::<u64>);
            let first = first.ok()?;
            Some((user, first..first.checked_add(count.ok()?)?))
        };
        Self(text.lines().filter_map(entry).collect())
    }

    /// The users who can act as `uid`, ending with itself. May block on the account database.
    pub fn controllers(&self, uid: u32) -> Vec<u32> {
        let id_of = |user: &str| {
            let account = User::from_name(user).ok().flatten();
            account.map(|it| it.uid.as_raw()).or(user.parse().ok())
        };
        let covering = self.0.iter().filter(|(_, it)| it.contains(&uid.into()));
        (covering.filter_map(|(user, _)| id_of(user)).chain([uid])).collect()
    }

    /// Whether one of `users` can act as `uid`.
    pub fn is_controlled_by(&self, uid: u32, users: &[u32]) -> bool {
        self.controllers(uid).iter().any(|it| users.contains(it))
    }
}

/// The user whose share pays for what `uid` takes, so that more uids bring no more quotas.
pub fn quota_uid(uid: u32) -> u32 {
    let controllers = SubordinateIds::read().map(|it| it.controllers(uid));
    controllers
        .ok()
        .and_then(|it| it.first().copied())
        .unwrap_or(uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_belongs_to_the_user_on_its_line() {
        let ids = SubordinateIds::parse("# note\nroot:100000:10\r\n61001:100009:2\n61002:x:1\n");
        assert_eq!(ids.controllers(100_000), [0, 100_000]);
        assert_eq!(ids.controllers(100_009), [0, 61001, 100_009]);
        assert_eq!(ids.controllers(100_011), [100_011]);
    }
}
