//! The assignment of an expression graph to a view.

use std::sync::Arc;

use super::graph::{Indirect, Node, check_broadcast, check_device};
use super::storage::Storage;
use super::view::View;
use crate::diag::Result;
use crate::ir::BinaryOp;

/// The assignment of `value` to a view of `storage`.
pub(super) struct Assignment {
    pub storage: Arc<Storage>,
    pub view: View,
    pub value: Arc<Node>,
    pub indirect: Option<Indirect>,
    /// Elements are written only where this mask is true. With `indirect`, it must select one writer per element.
    pub guard: Option<Arc<Node>>,
    pub update: Option<BinaryOp>,
}

impl Assignment {
    pub fn new(storage: &Arc<Storage>, view: View, value: Arc<Node>) -> Result<Self> {
        check_broadcast(&value.shape, &view.shape)?;
        value.device.iter().try_for_each(|device| check_device(storage.memory.device(), device))?;
        Ok(Self { storage: storage.clone(), view, value, indirect: None, guard: None, update: None })
    }
}
