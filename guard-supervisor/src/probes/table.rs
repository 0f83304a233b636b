//! A hash map that the probes may change at any moment.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Mutex,
};

use aya::{
    Ebpf,
    maps::{HashMap, IterableMap, Map, MapData},
};
use aya_obj::generated::BPF_ANY;
use bytemuck::Pod;
use guard_host::{sync::lock, sys::Plain};

use super::take;

/// A BPF hash map with plain keys and values.
pub struct Table<K, V>(Mutex<HashMap<MapData, Plain<K>, Plain<V>>>);

impl<K: Pod, V: Pod> Table<K, V> {
    pub(super) fn take(ebpf: &mut Ebpf, name: &str) -> anyhow::Result<Self> {
        Ok(Self(Mutex::new(take(ebpf, name)?)))
    }

    /// One that another supervisor made.
    pub fn open(descriptor: &OwnedFd) -> anyhow::Result<Self> {
        let map = Map::HashMap(MapData::from_fd(descriptor.try_clone()?)?);
        Ok(Self(Mutex::new(map.try_into()?)))
    }

    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        lock(&self.0).map().fd().as_fd().try_clone_to_owned()
    }

    pub fn entries(&self) -> Vec<(K, V)> {
        lock(&self.0)
            .iter()
            .flatten()
            .map(|(key, it)| (key.0, it.0))
            .collect()
    }

    pub fn get(&self, key: K) -> Option<V> {
        lock(&self.0).get(&Plain(key), 0).ok().map(|it| it.0)
    }

    pub fn values(&self) -> Vec<V> {
        lock(&self.0).iter().flatten().map(|(_, it)| it.0).collect()
    }

    pub fn set(&self, key: K, value: V) -> io::Result<()> {
        self.store(key, value, BPF_ANY)
    }

    pub(super) fn store(&self, key: K, value: V, flags: u32) -> io::Result<()> {
        let stored = lock(&self.0).insert(Plain(key), Plain(value), flags.into());
        stored.map_err(io::Error::other)
    }

    pub fn remove(&self, key: K) {
        // The probes may have got there first.
        let _ = lock(&self.0).remove(&Plain(key));
    }
}
