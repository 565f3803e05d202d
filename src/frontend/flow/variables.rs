//! The table of variables that the steps refer to.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::diag::Span;
use crate::ir::{Dim, Expr, Name, Ref, Role, Type, Value};

/// What one call of its procedure may do to a saved variable.
#[derive(Clone)]
pub struct SavedUsage {
    /// The name of the kernel argument, if the variable becomes one.
    pub argument_name: Name,
    /// A call may read it before assigning it.
    pub is_live_on_entry: bool,
    /// Some `Step::Elided` assigns it.
    pub has_elided_store: bool,
}

/// The origin of a variable. Earlier variants have priority when final names are assigned.
#[derive(Clone, Debug, PartialEq)]
pub enum VariableKind {
    /// A dummy argument or a hidden extent.
    Argument(Role),
    /// Part of a module variable or a common block: an argument if the kernel uses it.
    Global(Role),
    /// A local variable of the root procedure.
    RootLocal,
    /// A local of an inlined procedure, or a temporary.
    Local,
    /// A single-assignment temporary, which has the same value at every read.
    Snapshot,
}

#[derive(Clone)]
pub struct VariableInfo {
    pub kind: VariableKind,
    pub ty: Type,
    pub shape: Vec<Dim>,
    pub span: Span,
    /// Keeps its value between calls.
    pub saved: bool,
    /// Initial values, in column-major order. Those of an argument are only its default, as in `Entity::initial`.
    pub initial: Vec<Value>,
}

impl VariableInfo {
    pub fn role(&self) -> Option<&Role> {
        if let VariableKind::Argument(role) | VariableKind::Global(role) = &self.kind { Some(role) } else { None }
    }
}

/// One axis of an array.
#[derive(Clone, PartialEq)]
pub struct ArrayAxis {
    pub array: Name,
    pub axis: usize,
}

/// The variables of a kernel. Until the IR is emitted, each name is its stem, `#` and a serial number.
#[derive(Clone, Default)]
pub struct Variables {
    pub declarations: IndexMap<Name, VariableInfo, FxBuildHasher>,
    /// Hidden extents, each with a value in the scalar arguments that an array statement requires it to have.
    pub extent_equations: IndexMap<Name, Expr>,
    /// Every saved variable, except those that hold the state of a saved pointer.
    pub saved_usages: FxHashMap<Name, SavedUsage>,
    /// Hidden arguments, each with the argument that it describes and without which it cannot be passed.
    pub described_arguments: FxHashMap<Name, Name>,
    /// The hidden logical arguments that tell whether the caller's arrays are allocated or associated.
    pub statuses: FxHashSet<Name>,
    /// The statuses that the kernel requires to be true, since the code that runs otherwise is unsupported.
    pub required_statuses: FxHashSet<Name>,
    /// What propagation adds to `required_statuses` for its next run.
    pub(super) newly_required_statuses: Vec<Name>,
    /// Variables that hold extents which may depend on data, each with an axis whose extent is no smaller.
    pub extent_limits: FxHashMap<Name, ArrayAxis>,
    /// Arrays whose last axes are those of an array of records, each with a variable that has only those axes.
    pub per_record_arrays: Vec<(Name, Name)>,
    serial: usize,
}

pub fn get_base_name(name: &str) -> &str {
    name.split('#').next().unwrap_or(name)
}

impl Variables {
    pub fn allocate_id(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }

    pub fn create_unique_name(&mut self, stem: &str) -> Name {
        format!("{stem}#{}", self.allocate_id()).into()
    }

    /// The shape is a placeholder until an `Allocate` step is propagated.
    pub fn add(&mut self, stem: &str, kind: VariableKind, ty: Type, rank: usize, span: &Span) -> Name {
        let name = self.create_unique_name(stem);
        let shape = vec![Dim::from_extent(0); rank];
        self.declarations
            .insert(name.clone(), VariableInfo { kind, ty, shape, span: span.clone(), saved: false, initial: vec![] });
        name
    }

    /// The initial value of `array_ref`, if its subscripts are constant.
    pub fn get_initial_value(&self, array_ref: &Ref) -> Option<Value> {
        self.declarations
            .get(&array_ref.variable)
            .filter(|declaration| declaration.role().is_none())?
            .initial
            .get(self.get_linear_index(array_ref)?)
            .copied()
    }

    /// The column-major index of `array_ref`, if its subscripts and the array's shape are constant.
    pub fn get_linear_index(&self, array_ref: &Ref) -> Option<usize> {
        let mut axes = array_ref.subscripts.iter().zip(&self.declarations.get(&array_ref.variable)?.shape).rev();
        let position = axes.try_fold(0i64, |outer, (subscript, dim)| {
            let (subscript, extent) = (subscript.as_int()?, dim.extent.as_ref()?.as_int()?);
            (0..extent).contains(&subscript).then(|| outer.checked_mul(extent)?.checked_add(subscript))?
        });
        position?.try_into().ok()
    }
}
