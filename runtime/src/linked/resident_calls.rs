//! The fast path: a call that repeats an earlier one on kept arrays only launches its kernels.
//!
//! While the residency's version is unchanged, the earlier call's tests still hold, and its outputs are still recorded
//! as valid on the device.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::lifetime::ReturnSlot;
use crate::device::Address;
use crate::execution::Specialization;
use crate::plan::Variables;
use crate::scalar::Value;

/// For each procedure. A time loop may call one with several sets of arrays.
const MAX_CALL_COUNT: usize = 32;

pub struct ResidentCall {
    pub residency_version: u64,
    pub host_addresses: SmallVec<usize, 16>,
    pub device_addresses: SmallVec<Address, 16>,
    pub inputs: SmallVec<Option<Value>, 16>,
    /// Of its arrays that are on a stack.
    pub return_slots: Vec<ReturnSlot>,
    pub specialization: Arc<Specialization>,
}

#[derive(Default)]
pub struct ResidentCalls(VecDeque<ResidentCall>);

impl ResidentCalls {
    pub fn insert(&mut self, call: ResidentCall) {
        self.0.retain(|earlier| earlier.residency_version == call.residency_version);
        self.0.truncate(MAX_CALL_COUNT - 1);
        self.0.push_front(call);
    }

    /// The call with these host addresses whose inputs pass `has_same_control_inputs`.
    pub unsafe fn find(
        &mut self,
        residency_version: u64,
        host_addresses: &[usize],
        has_same_control_inputs: impl Fn(&Variables) -> bool,
    ) -> Option<&mut ResidentCall> {
        self.0.iter_mut().find(|call| {
            call.residency_version == residency_version
                && call.host_addresses[..] == *host_addresses
                && has_same_control_inputs(&call.inputs)
                && call.return_slots.iter().all(|slot| unsafe { slot.is_intact() })
        })
    }
}
