//! The tuning profile: a file of the best choices for each kernel, device and size range.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::autoschedule::Choices;
use crate::diag::{Error, ErrorKind, Result};
use crate::ir::{Kernel, Value};
use crate::lower::{Plan, lower};
use crate::runtime::{self, Arguments, DeviceInfo, write_atomically};

const VERSION: u32 = 1;

/// The values of size parameters, by name.
pub type Sizes = BTreeMap<String, i64>;

/// Identifies the kernel and device of a profile entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    /// The kernel name.
    pub kernel: String,
    /// A hash of the kernel's IR, so that editing the kernel invalidates its entries.
    pub fingerprint: String,
    /// The device name.
    pub device: String,
    /// The code generation target: `cuda`, `opencl` or `c`.
    pub target: String,
}

/// The result of one tuning run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// The kernel and device that were tuned.
    pub key: Key,
    /// The inclusive range of each size parameter to which the entry applies.
    pub sizes: BTreeMap<String, [i64; 2]>,
    /// The knob values that differ from the cost model's defaults.
    pub choices: BTreeMap<String, i64>,
    /// The median run time with `choices`, in milliseconds.
    pub median_ms: f64,
    /// The median run time with the default choices, in milliseconds.
    pub untuned_ms: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    version: u32,
    entries: Vec<Entry>,
}

/// A tuning profile file. Every operation reads it anew.
#[derive(Clone, Debug)]
pub struct Profile {
    path: PathBuf,
}

impl Key {
    /// Computes the key of the unscheduled `kernel` on `device`.
    pub fn of(kernel: &Kernel, device: &DeviceInfo) -> Self {
        let digest = Sha256::digest(format!("{kernel}{}", kernel.strict_fp));
        let fingerprint = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        Self {
            kernel: kernel.name.to_string(),
            fingerprint,
            device: device.name.clone(),
            target: device.target.to_string(),
        }
    }
}

impl Entry {
    /// Returns the range from half to twice each size.
    pub fn compute_size_ranges(sizes: &Sizes) -> BTreeMap<String, [i64; 2]> {
        sizes.iter().map(|(name, size)| (name.clone(), [size / 2, size.saturating_mul(2)])).collect()
    }

    /// Returns the logarithmic distance of `sizes` from the centers of the ranges, or `None` if one is out of range. An
    /// unknown size counts as `i64::MAX`.
    fn compute_distance(&self, sizes: &Sizes) -> Option<f64> {
        let size_distance = |(name, [lower, upper]): (&String, &[i64; 2])| {
            let size =
                sizes.get(name).map_or(Some(&i64::MAX), |size| (lower..=upper).contains(&size).then_some(size))?;
            let logarithm = |value: i64| (value.max(1) as f64).ln();
            Some((2.0 * logarithm(*size) - logarithm(*lower) - logarithm(*upper)).abs())
        };
        self.sizes.iter().map(size_distance).sum()
    }

    /// Returns the entry that was tuned closest to `sizes`, among those whose ranges contain them.
    pub fn find_nearest<'a>(entries: &'a [Entry], sizes: &Sizes) -> Option<&'a Entry> {
        let applicable = entries.iter().filter_map(|entry| Some((entry.compute_distance(sizes)?, entry)));
        applicable.min_by(|first, second| first.0.total_cmp(&second.0)).map(|(_, entry)| entry)
    }
}

impl Profile {
    /// Refers to the profile at `path`, which need not exist.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// Returns the user's profile: `FORTILE_PROFILE`, or else `fortile/profile.json` in the user's data directory.
    pub fn locate_user_profile() -> Option<Self> {
        let configured_path = std::env::var_os("FORTILE_PROFILE").filter(|path| !path.is_empty()).map(PathBuf::from);
        configured_path.or_else(|| Some(dirs::data_dir()?.join("fortile/profile.json"))).map(Self::at)
    }

    /// Returns the path of the file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads all entries. A missing file has none.
    pub fn read_entries(&self) -> Result<Vec<Entry>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let create_error = |cause: String| {
            Error::new(ErrorKind::Input, format!("the profile {} {cause}", self.path.display()))
                .note("the file was not modified: repair it, remove it, or set another path in FORTILE_PROFILE")
        };
        let parse_error = |cause: serde_json::Error| create_error(format!("is damaged: {cause}"));
        let text = match fs::read_to_string(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(vec![]),
            read => read.map_err(|cause| create_error(format!("cannot be read: {cause}")))?,
        };
        let text = text.trim_start_matches('\u{feff}');
        match serde_json::from_str::<Versioned>(text).map_err(parse_error)?.version {
            VERSION => Ok(serde_json::from_str::<Contents>(text).map_err(parse_error)?.entries),
            other => Err(create_error(format!("has version {other}, and this fortile reads version {VERSION}"))),
        }
    }

    /// Acquires the exclusive inter-process lock of this profile. Dropping the file releases it.
    pub(super) fn acquire_lock(&self) -> Result<File> {
        let lock = || {
            self.path.parent().map(fs::create_dir_all).transpose()?;
            let file = File::options().append(true).create(true).open(self.path.with_added_extension("lock"))?;
            file.lock().map(|()| file)
        };
        lock().map_err(|cause| {
            Error::new(ErrorKind::Environment, format!("cannot lock {}: {cause}", self.path.display()))
        })
    }

    /// Adds `entry` under the lock, replacing any entry with the same key and size ranges.
    pub fn store(&self, entry: Entry) -> Result<()> {
        let _lock = self.acquire_lock()?;
        let mut entries = self.read_entries()?;
        entries.retain(|old| old.key != entry.key || old.sizes != entry.sizes);
        entries.push(entry);
        let contents = Contents { version: VERSION, entries };
        write_atomically(&self.path, |file| writeln!(file, "{}", serde_json::to_string_pretty(&contents)?))
    }

    /// Returns the tuned choices for the unscheduled `kernel` on `device`, at the sizes inferred from `arguments`.
    pub fn find_choices(&self, kernel: &Kernel, device: &DeviceInfo, arguments: &Arguments) -> Result<Option<Choices>> {
        let mut entries = self.read_entries()?;
        entries.retain(|entry| entry.key.kernel == *kernel.name);
        if entries.is_empty() {
            return Ok(None);
        }
        let key = Key::of(kernel, device);
        entries.retain(|entry| entry.key == key);
        // Invalid arguments are reported when the kernel is called.
        let sizes = lower(kernel).and_then(|plan| infer_integer_sizes(&plan, arguments)).unwrap_or_default();
        Ok(Entry::find_nearest(&entries, &sizes).map(|entry| entry.choices.clone()))
    }
}

/// Returns the values of the read-only integer scalars that can be inferred from `arguments`.
pub(super) fn infer_integer_sizes(plan: &Plan, arguments: &Arguments) -> Result<Sizes> {
    let inferred = runtime::Sizes::infer(plan, arguments)?;
    let names = plan
        .arguments
        .iter()
        .filter(|argument| !argument.written && argument.fixed.is_none())
        .map(|argument| &argument.variable.name);
    Ok(names
        .filter_map(
            |name| if let Value::Int(size) = inferred.get(name)? { Some((name.to_string(), size)) } else { None },
        )
        .collect())
}
