//! Name lookup in the frames of a translation: local, use and host association.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Translator;
use super::actual::Actual;
use super::operand::Operand;
use crate::diag::{Error, Result, Span};
use crate::frontend::ast::{self, Scope, Symbol, TypeSpec, UnitId, UnitKind};
use crate::frontend::errors::{invalid, unsupported};
use crate::frontend::flow::Step;
use crate::frontend::limits::DEFINITION_DEPTH;
use crate::ir::Name;

pub type FrameId = usize;

/// One instance of a scope. Its variables are created lazily, on first use.
#[derive(Default)]
pub struct Frame<'p> {
    pub scope: Option<&'p Scope>,
    /// `None` for the scope of a construct.
    pub unit: Option<UnitId>,
    pub host: Option<FrameId>,
    pub bindings: FxHashMap<Name, Binding<'p>>,
    /// The actual argument of each dummy. `None` in the root procedure, whose dummies are kernel arguments.
    pub actuals: Option<FxHashMap<Name, Actual>>,
    /// Steps that run before the body: they evaluate array bounds and copy `value` arguments.
    pub entry: Vec<Step>,
}

impl Frame<'_> {
    fn declares(&self, name: &Name) -> bool {
        self.bindings.contains_key(name) || self.scope.is_some_and(|scope| scope.declares(name))
    }
}

#[derive(Clone)]
pub enum Binding<'p> {
    Data(Box<Operand>),
    StatementFunction(Vec<Name>, &'p ast::Expr),
    /// Under evaluation. A reference to it is a circular definition.
    Pending,
    Failed(Error),
}

/// The frame that declares a name, and the name's spelling in that frame.
pub type Declaration = (FrameId, Name);

impl<'p> Translator<'p> {
    pub(super) fn create_frame(
        &mut self,
        scope: Option<&'p Scope>,
        unit: Option<UnitId>,
        host: Option<FrameId>,
    ) -> FrameId {
        self.errors.extend(scope.iter().flat_map(|scope| scope.errors.iter().cloned()));
        self.frames.push(Frame { scope, unit, host, ..Frame::default() });
        self.frames.len() - 1
    }

    /// Creates a frame nested in the current one that only binds `names`.
    pub(super) fn create_frame_with(&mut self, names: impl IntoIterator<Item = (Name, Operand)>) -> FrameId {
        let frame = self.create_frame(None, None, Some(self.frame));
        self.frames[frame]
            .bindings
            .extend(names.into_iter().map(|(name, operand)| (name, Binding::Data(Box::new(operand)))));
        frame
    }

    /// The frame of unit `id`: its active one if it is being inlined, else its static frame.
    pub(super) fn get_frame(&mut self, id: UnitId) -> FrameId {
        let active_frame = self.calls.iter().find(|(unit, _)| *unit == id).map(|(_, frame)| frame);
        if let Some(frame) = active_frame.or(self.static_frames.get(&id)) {
            return *frame;
        }
        let frame = self.create_unit_frame(id);
        self.static_frames.insert(id, frame);
        frame
    }

    pub(super) fn list_host_frames(&self, frame: FrameId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(Some(frame), |frame| self.frames[*frame].host)
    }

    /// The current scope and those around it, innermost first.
    pub(super) fn list_enclosing_scopes(&self) -> impl Iterator<Item = &'p Scope> {
        self.list_host_frames(self.frame).filter_map(|frame| self.frames[frame].scope)
    }

    pub(super) fn get_implicit_type(&self, name: &str) -> Option<TypeSpec> {
        self.program.get_implicit_type(self.list_enclosing_scopes(), name)
    }

    /// Creates a frame for the unit `id`, nested in the frame of its host.
    pub(super) fn create_unit_frame(&mut self, id: UnitId) -> FrameId {
        let unit = &self.program.units[id];
        let host = unit.host.map(|host| self.get_frame(host));
        self.create_frame(Some(&unit.scope), Some(id), host)
    }

    /// Makes `id` the root procedure, and its frame the current one.
    pub(super) fn enter_root_procedure(&mut self, id: UnitId) {
        self.frame = self.create_unit_frame(id);
        self.calls.push((id, self.frame));
        self.activation.kernel_exit = self.variables.allocate_id();
    }

    /// The frame of the innermost procedure around the current scope.
    pub(super) fn find_procedure_frame(&self) -> Option<FrameId> {
        self.list_host_frames(self.frame).find(|frame| self.frames[*frame].unit.is_some())
    }

    pub(super) fn get_symbol(&self, (frame, name): &Declaration) -> Option<&'p Symbol> {
        self.frames[*frame].scope?.symbols.get(name)
    }

    pub(super) fn lookup_name(&mut self, name: &Name) -> Option<Declaration> {
        self.lookup_all(name, 1).pop()
    }

    /// The nearest `max_count` declarations of `name`. Only a generic name needs more than one.
    pub(super) fn lookup_all(&mut self, name: &Name, max_count: usize) -> Vec<Declaration> {
        let (program, mut declarations, mut visited) = (self.program, vec![], FxHashSet::default());
        let mut next_frame = Some(self.frame);
        while let Some(frame) = next_frame.filter(|_| declarations.len() < max_count) {
            next_frame = self.frames[frame].host;
            declarations.extend(self.frames[frame].declares(name).then(|| (frame, name.clone())));
            let Some(scope) = self.frames[frame].scope else { continue };
            let mut imports = program.list_use_associations(scope, name, &mut visited);
            while declarations.len() < max_count
                && let Some((module, remote_name)) = imports.next()
            {
                let frame = self.get_frame(module);
                declarations.extend(self.frames[frame].declares(&remote_name).then_some((frame, remote_name)));
            }
        }
        declarations
    }

    /// The variable or named constant `name`, which is declared on first use.
    pub(super) fn resolve_data_object(&mut self, name: &Name, span: &Span) -> Result<Operand> {
        let (frame, name) = match self.lookup_name(name) {
            Some(declared) => declared,
            None => {
                self.program.check_missing_modules(self.list_enclosing_scopes().collect(), name, span)?;
                // An undeclared name belongs to the outermost procedure that uses it.
                let units = self
                    .list_host_frames(self.frame)
                    .filter_map(|frame| Some((frame, &self.program.units[self.frames[frame].unit?])));
                let users = units.enumerate().filter(|(level, (_, unit))| {
                    *level == 0 || (unit.kind != UnitKind::Module && unit.referenced_names.contains_key(name))
                });
                (users.last().map_or(self.frame, |(_, (frame, _))| frame), name.clone())
            }
        };
        match self.frames[frame].bindings.get(&name) {
            Some(Binding::Data(operand)) => return Ok((**operand).clone()),
            Some(Binding::Failed(error)) => return Err(error.clone()),
            Some(Binding::Pending) => return Err(invalid(format!("`{name}` has a circular definition"), span)),
            Some(Binding::StatementFunction(..)) => return Err(invalid(format!("`{name}` needs arguments"), span)),
            None => {}
        }
        let scope = self.frames[frame].scope;
        let is_procedure =
            scope.is_some_and(|scope| scope.procedures.contains_key(&name) || scope.generics.contains_key(&name));
        if is_procedure || scope.is_some_and(|scope| scope.types.contains_key(&name)) {
            return Err(invalid(format!("`{name}` is not a variable"), span));
        }
        if self.get_symbol(&(frame, name.clone())).is_some_and(|symbol| symbol.external || symbol.intrinsic) {
            return Err(unsupported(format!("the procedure `{name}` as a value"), span));
        }
        self.frames[frame].bindings.insert(name.clone(), Binding::Pending);
        let declared = self.with_definition_depth(span, |this| {
            this.with_frame(frame, |this| this.capture_steps(|this| this.declare_variable(&name, span)))
        });
        let result = declared.map(|(steps, operand)| {
            self.frames[frame].entry.extend(steps);
            if self.get_symbol(&(frame, name.clone())).is_some_and(|symbol| symbol.target) {
                self.pointers.add_target(&operand);
            }
            operand
        });
        let binding = result.clone().map_or_else(Binding::Failed, |operand| Binding::Data(Box::new(operand)));
        self.frames[frame].bindings.insert(name, binding);
        result
    }

    /// Runs `action` one level deeper in a chain of dependent definitions, within `DEFINITION_DEPTH`.
    pub(super) fn with_definition_depth<T>(
        &mut self,
        span: &Span,
        action: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        DEFINITION_DEPTH.check(self.definition_depth, span)?;
        self.definition_depth += 1;
        let result = action(self);
        self.definition_depth -= 1;
        result
    }
}
