//! `trust install` and `trust remove`.
//!
//! A root goes into the system's store before the agent learns of it, and leaves after the agent has
//! been told, so no client is shown a certificate that it has no root for. A run that is cut short
//! leaves only what the next one finishes or clears.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use anyhow::Context;
use guard_engine::{Audit, receipt::Event};
use guard_host::{
    policy_file::is_absent,
    receipts::{Writer, note},
    state::StateDir,
    trust::{Root, Roots, RootsEditor, Since, list_path},
};

use super::{
    changes::Changes,
    environment,
    store::{Anchor, SystemStore},
};
use crate::commands::caller;

/// Makes `hosts` the ones that have a root.
pub fn install(
    state: &StateDir,
    hosts: &BTreeSet<&str>,
    changes: &mut Changes,
) -> anyhow::Result<()> {
    if hosts.is_empty() {
        return remove(state, changes);
    }
    let store = SystemStore::find()?;
    state.create()?;
    let mut editor = RootsEditor::open(state.path())
        .context("`guard-agent trust remove` clears a list that cannot be read")?;
    let old = editor.roots.hosts.clone();
    let mut deeds = dropped(&old, hosts);
    editor.roots.hosts.retain(|host, _| hosts.contains(&**host));
    for host in hosts {
        deeds.extend(prepare(&mut editor, state, store, host)?);
    }

    let mut present = store.anchors()?;
    present.extend(anchors(&old));
    let wanted = anchors(&editor.roots.hosts);
    let added = (store.add(&wanted, changes))
        .and_then(|()| environment::set(store.bundle(), changes))
        .and_then(|()| publish(&mut editor, store, &deeds));
    if let Err(error) = added {
        // The error to report is the first one.
        let _ = store.remove(&(&wanted - &present), changes);
        if old.is_empty() {
            let _ = environment::unset_all(changes);
        }
        return Err(error);
    }
    record(state, &deeds, changes);

    let stale = &present - &wanted;
    if !stale.is_empty() {
        store.remove(&stale, changes)?;
        // The links to an extended root take the places of those to its last term.
        store.add(&wanted, changes)?;
    }
    Ok(())
}

/// Gives the host a root and a certificate that will last, and says what that took.
fn prepare(
    editor: &mut RootsEditor,
    state: &StateDir,
    store: SystemStore,
    host: &str,
) -> anyhow::Result<Vec<String>> {
    let now = SystemTime::now();
    let usable =
        (editor.roots.hosts.get_mut(host)).filter(|root| root.check_keys(state.path()).is_ok());
    let Some(root) = usable else {
        editor.create(host, now)?;
        return Ok(vec![format!("made a root for {host}")]);
    };
    let mut deeds = Vec::new();
    // Running clients may never have read it, or have a term of it that is over.
    if !store.has(&Anchor::new(host, &root.pem))? || now >= root.expires() {
        root.trusted_since = None;
        deeds.push(format!("restored the root for {host}"));
    }
    let is_due = root.renewal_due(now) <= now;
    if root.needs_extending(now) {
        editor.extend(host, now)?;
        deeds.push(format!("extended the root for {host}"));
    }
    if is_due {
        editor.renew(host, now)?;
        deeds.push(format!("renewed the certificate for {host}"));
    }
    Ok(deeds)
}

/// Tells the agent, which watches the list.
fn publish(editor: &mut RootsEditor, store: SystemStore, deeds: &[String]) -> anyhow::Result<()> {
    if deeds.is_empty() && editor.roots.bundle == store.bundle() {
        return Ok(());
    }
    editor.roots.bundle = store.bundle().into();
    let now = Since::now()?;
    for root in editor.roots.hosts.values_mut() {
        root.trusted_since.get_or_insert_with(|| now.clone());
    }
    editor.save()
}

/// It needs neither the policy nor the state directory, so a package's removal can always run it.
pub fn remove(state: &StateDir, changes: &mut Changes) -> anyhow::Result<()> {
    let mut listed = BTreeSet::new();
    // Held to the end, so that no `install` runs meanwhile.
    let mut editor = None;
    if !is_absent(&list_path(state.path())) {
        let editor = editor.insert(RootsEditor::open_empty(state.path())?);
        let old = Roots::read(state.path()).ok().map(|roots| roots.hosts);
        editor.save()?;
        let deeds = match &old {
            Some(old) => dropped(old, &BTreeSet::new()),
            None => vec!["deleted every root".into()],
        };
        record(state, &deeds, changes);
        listed = anchors(&old.unwrap_or_default());
    }
    for store in SystemStore::ALL {
        let mut stale = store.anchors()?;
        if SystemStore::find().is_ok_and(|found| found == store) {
            stale.extend(listed.iter().cloned());
        }
        store.remove(&stale, changes)?;
    }
    environment::unset_all(changes)
}

fn anchors(roots: &BTreeMap<String, Root>) -> BTreeSet<Anchor> {
    (roots.iter())
        .map(|(host, root)| Anchor::new(host, &root.pem))
        .collect()
}

fn dropped(old: &BTreeMap<String, Root>, kept: &BTreeSet<&str>) -> Vec<String> {
    let gone = old.keys().filter(|host| !kept.contains(host.as_str()));
    gone.map(|host| format!("deleted the root for {host}"))
        .collect()
}

/// Each change to the list gets a receipt. A full disk must not keep a root from being removed.
fn record(state: &StateDir, deeds: &[String], changes: &mut Changes) {
    if deeds.is_empty() {
        return;
    }
    for deed in deeds {
        changes.note("edited", &list_path(state.path()), deed);
    }
    let drafts = (deeds.iter()).map(|deed| note(Event::Approval, caller()).saying(deed));
    let stored = Writer::open(state, Audit::APPEND_ONLY, false)
        .and_then(|mut writer| writer.store_and_seal(drafts.collect()));
    if let Err(error) = stored {
        log::warn!("the change has no receipt: {error:#}");
    }
}
