//! A bounded cache of results that depend on some inputs of a call.

use std::sync::Mutex;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::lock;
use crate::plan::Variables;
use crate::scalar::Value;

/// With this many entries, all are dropped.
const MAX_ENTRY_COUNT: usize = 256;

type Key = SmallVec<Option<Value>, 12>;

pub struct Memo<T> {
    key_indices: Vec<usize>,
    entries: Mutex<FxHashMap<Key, T>>,
}

impl<T: Clone> Memo<T> {
    pub fn new(key_indices: Vec<usize>) -> Self {
        Self { key_indices, entries: Mutex::default() }
    }

    pub fn depends_on(&self, index: usize) -> bool {
        self.key_indices.contains(&index)
    }

    pub fn get(&self, inputs: &Variables) -> Option<T> {
        lock(&self.entries).get(&self.create_key(inputs)).cloned()
    }

    pub fn insert(&self, inputs: &Variables, value: T) {
        let mut entries = lock(&self.entries);
        if entries.len() >= MAX_ENTRY_COUNT {
            entries.clear();
        }
        entries.insert(self.create_key(inputs), value);
    }

    fn create_key(&self, inputs: &Variables) -> Key {
        self.key_indices.iter().map(|index| inputs.get(*index).copied().flatten()).collect()
    }
}
