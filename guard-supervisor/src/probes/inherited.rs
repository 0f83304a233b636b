//! The last supervisor's probes, which go on stopping servers until its successor's take over.

use std::{collections::BTreeMap, os::fd::OwnedFd, sync::Arc};

use anyhow::Context;
use aya::maps::{Array, Map, MapData, RingBuf};
use guard_common::Settings;
use guard_host::sys::Plain;

use super::HoldMaps;

/// The descriptors of maps and links, by name.
pub type Descriptors = BTreeMap<String, Arc<OwnedFd>>;

pub(super) const BIND_HOLDS: &str = "bind_holds";
pub(super) const EVENTS: &str = "events";
pub(super) const PROCESSES: &str = "processes";
pub(super) const SETTINGS: &str = "settings";

/// The maps and links of the last supervisor's probes.
pub struct InheritedProbes(pub Descriptors);

impl InheritedProbes {
    pub fn holds(&self) -> anyhow::Result<HoldMaps> {
        HoldMaps::open(self.descriptor(PROCESSES)?, self.descriptor(BIND_HOLDS)?)
    }

    /// Their links end only when the last holder has closed them, which may be a moment later.
    pub fn stop_nothing_more(&self) -> anyhow::Result<()> {
        let mut map: Array<_, Plain<Settings>> = Map::Array(self.map(SETTINGS)?).try_into()?;
        let Plain(settings) = map.get(&0, 0)?;
        let stops_until = 0;
        Ok(map.set(
            0,
            Plain(Settings {
                stops_until,
                ..settings
            }),
            0,
        )?)
    }

    /// The records that the last supervisor has not read, each as it was written.
    pub fn take_events(&self) -> anyhow::Result<Vec<Vec<u8>>> {
        let mut ring: RingBuf<_> = Map::RingBuf(self.map(EVENTS)?).try_into()?;
        Ok(std::iter::from_fn(|| Some(ring.next()?.to_vec())).collect())
    }

    fn map(&self, name: &str) -> anyhow::Result<MapData> {
        Ok(MapData::from_fd(self.descriptor(name)?.try_clone()?)?)
    }

    fn descriptor(&self, name: &str) -> anyhow::Result<&OwnedFd> {
        let found = self.0.get(name).map(Arc::as_ref);
        found.with_context(|| format!("the last probes' {name} were not kept"))
    }
}
