//! Ranking devices, and choosing one for a command or for a linked program.

use crate::code::Target;
use crate::drivers::{self, DeviceInfo, DeviceKind, DeviceList, Vendor};
use crate::{Error, Result, get_environment_variable};

/// Where launchers put a process's rank on its node: Open MPI, MVAPICH 2 and 3, MPICH and Intel MPI, PALS, Flux, Slurm.
const LOCAL_RANK_VARIABLES: [&str; 7] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MVP_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "FLUX_TASK_LOCAL_ID",
    "SLURM_LOCALID",
];

/// Lower is better. Among GPUs, an integrated one comes after a card.
fn rank_device(info: &DeviceInfo) -> [bool; 4] {
    [info.kind != DeviceKind::Gpu, info.target == Target::C, info.target != Target::Cuda, info.vendor == Vendor::Intel]
}

/// The devices of these targets, best first.
pub fn list_devices(targets: &[Target]) -> DeviceList {
    let mut list = DeviceList::default();
    for target_list in targets.iter().map(|target| drivers::list_devices(*target)) {
        list.devices.extend(target_list.devices.iter().cloned());
        list.advice.extend(target_list.advice.iter().cloned());
    }
    list.devices.sort_by_key(rank_device);
    list
}

fn matches_selector(info: &DeviceInfo, selector: &str) -> bool {
    match selector.to_lowercase().as_str() {
        "gpu" => info.kind == DeviceKind::Gpu,
        "cpu" => info.kind == DeviceKind::Cpu,
        selector => info.id() == selector || info.name.to_lowercase().contains(selector),
    }
}

/// The best device of a target that matches `selector`: an id such as `opencl:1`, an index into the list of the
/// target's (or all) devices, `gpu`, `cpu`, or part of a name.
pub fn select_device(target: Option<Target>, selector: Option<&str>) -> Result<DeviceInfo> {
    // Loading a driver takes time, so the search for any device ends at the first target that has one.
    let find_first_target =
        || Target::ALL.into_iter().find(|target| !drivers::list_devices(*target).devices.is_empty());
    let targets = target.or_else(|| selector.is_none().then(find_first_target).flatten());
    let DeviceList { devices, advice } = list_devices(&targets.map_or(Target::ALL.to_vec(), |target| vec![target]));
    let selected = match selector {
        None => devices.first(),
        Some(selector) if let Ok(index) = selector.parse::<usize>() => devices.get(index),
        Some(selector) => devices.iter().find(|info| matches_selector(info, selector)),
    };
    let error = match (selected, selector) {
        (Some(info), _) => return Ok(info.clone()),
        (None, Some(selector)) if !devices.is_empty() => {
            let names: Vec<String> = devices.iter().map(|info| format!("{} ({})", info.id(), info.name)).collect();
            Error::input(format!("no device matches `{selector}`")).with_note(format!("there are {}", names.join(", ")))
        }
        _ => Error::environment(format!(
            "no {}device was found",
            target.map(|target| format!("{target} ")).unwrap_or_default()
        )),
    };
    Err(advice.into_iter().fold(error, Error::with_note))
}

/// The device that `FORTILE_DEVICE` numbers, or else one of the best, by the process's local rank.
pub fn select_device_for_process(target: Target) -> Result<DeviceInfo> {
    let best = select_device(Some(target), None)?;
    let same_kind: Vec<&DeviceInfo> =
        drivers::list_devices(target).devices.iter().filter(|info| info.kind == best.kind).collect();
    let read_variable = |name| Some(get_environment_variable(name)?.to_string_lossy().into_owned());
    if let Some(number) = read_variable("FORTILE_DEVICE") {
        let selected = number.parse().ok().and_then(|index: usize| same_kind.get(index));
        return selected.map(|info| (*info).clone()).ok_or_else(|| {
            Error::input(format!("FORTILE_DEVICE is {number}, but the devices are 0 to {}", same_kind.len() - 1))
        });
    }
    let local_rank = LOCAL_RANK_VARIABLES.into_iter().find_map(|name| read_variable(name)?.parse::<usize>().ok());
    let candidates: Vec<&DeviceInfo> =
        same_kind.into_iter().filter(|info| rank_device(info) == rank_device(&best)).collect();
    Ok(candidates[local_rank.unwrap_or(0) % candidates.len()].clone())
}
