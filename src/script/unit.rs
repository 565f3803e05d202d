//! Translation units: the script value that represents one or more kernels.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::diag::{Error, ErrorKind, Result, Span};
use crate::frontend::Program;
use crate::ir::{Kernel, Name, Node, Type};
use crate::transform::Step;
use crate::transform::notation::KernelText;

/// A long script caches one version per this many steps, and recomputes the others on demand.
const CHECKPOINT_INTERVAL: usize = 64;

/// The step limit of a kernel is `MAX_STEPS` plus `MAX_STEPS_PER_STATEMENT` per statement. It stops an infinite loop
/// whose steps keep growing the kernel.
const MAX_STEPS: usize = 400;
const MAX_STEPS_PER_STATEMENT: usize = 40;
const MAX_LOOP_DEPTH: usize = 48;

enum Origin {
    Kernel(Box<Kernel>),
    Procedure { program: Rc<Program>, strict_fp: bool },
    Text(Box<KernelText>),
    Step(Rc<Version>, Box<Step>, Span),
}

/// One version of a kernel, computed lazily.
struct Version {
    name: Name,
    origin: Origin,
    steps: usize,
    cached_kernel: RefCell<Option<Result<Kernel>>>,
    build_count: Cell<usize>,
}

impl Version {
    fn new(name: Name, origin: Origin) -> Rc<Self> {
        let steps = if let Origin::Step(parent, ..) = &origin { parent.steps + 1 } else { 0 };
        Rc::new(Self { name, origin, steps, cached_kernel: RefCell::default(), build_count: Cell::new(0) })
    }

    fn kernel(&self) -> Result<Kernel> {
        let build = || {
            self.build_count.update(|count| count + 1);
            match &self.origin {
                Origin::Kernel(kernel) => Ok((**kernel).clone()),
                Origin::Text(text) => text.build(),
                Origin::Procedure { program, strict_fp } => {
                    Ok(Kernel { strict_fp: *strict_fp, ..program.kernel(&self.name)? })
                }
                Origin::Step(parent, step, span) => {
                    let before = parent.kernel()?;
                    if parent.steps > CHECKPOINT_INTERVAL
                        && parent.steps % CHECKPOINT_INTERVAL != 0
                        && parent.build_count.get() == 1
                    {
                        parent.cached_kernel.take();
                    }
                    check_limits(&before, step, self.steps)?;
                    before.apply_at(step, span)
                }
            }
        };
        self.cached_kernel.borrow_mut().get_or_insert_with(build).clone()
    }
}

fn check_limits(kernel: &Kernel, step: &Step, number: usize) -> Result<()> {
    fn get_loop_depth(body: &[Node]) -> usize {
        body.iter().map(|node| usize::from(node.as_loop().is_some()) + get_loop_depth(node.body())).max().unwrap_or(0)
    }
    fn count_statements(body: &[Node]) -> usize {
        body.iter().map(|node| usize::from(node.as_statement().is_some()) + count_statements(node.body())).sum()
    }
    let max_steps = MAX_STEPS + MAX_STEPS_PER_STATEMENT * count_statements(&kernel.body);
    let excess = match step {
        _ if number > max_steps => format!("{max_steps} transforms of `{}`", kernel.name),
        Step::SplitIname(_) | Step::ChunkIname(_) if get_loop_depth(&kernel.body) >= MAX_LOOP_DEPTH => {
            format!("{MAX_LOOP_DEPTH} nested loops")
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Limit, format!("the script exceeds the limit of {excess}")))
}

#[derive(Clone)]
struct Member {
    version: Rc<Version>,
    /// Transforms of the whole unit apply to entry points. Other members are inlined into them.
    is_entry: bool,
}

#[derive(Clone, Default)]
pub struct Unit {
    members: Vec<Member>,
}

fn create_input_error(message: String) -> Error {
    Error::new(ErrorKind::Input, message)
}

impl Unit {
    pub fn of_kernel(kernel: Kernel) -> Self {
        let version = Version::new(kernel.name.clone(), Origin::Kernel(kernel.into()));
        Self { members: vec![Member { version, is_entry: true }] }
    }

    pub fn of_text(text: KernelText) -> Result<Self> {
        let version = Version::new(text.build()?.name, Origin::Text(text.into()));
        Ok(Self { members: vec![Member { version, is_entry: true }] })
    }

    /// Iterates over the origins of the only entry point's versions, latest first.
    fn history(&self) -> Result<impl Iterator<Item = &Origin>> {
        let versions = std::iter::successors(Some(self.entry()?), |version| match &version.origin {
            Origin::Step(parent, ..) => Some(parent),
            _ => None,
        });
        Ok(versions.map(|version| &version.origin))
    }

    /// Returns the steps applied to the only entry point, with their source spans.
    pub fn steps<'a>(&'a self) -> Result<Vec<(&'a Step, &'a Span)>> {
        let step =
            |origin: &'a Origin| if let Origin::Step(_, step, span) = origin { Some((&**step, span)) } else { None };
        let mut steps: Vec<_> = self.history()?.filter_map(step).collect();
        steps.reverse();
        Ok(steps)
    }

    /// Rebuilds a kernel from `make_kernel` with `types` and replays its steps. Other kernels are returned unchanged.
    pub fn rebuild_with_types(&self, types: &[(Name, Type)]) -> Result<Unit> {
        let Some(Origin::Text(text)) = self.history()?.last() else { return Ok(self.clone()) };
        let text = types.iter().fold((**text).clone(), |text, (name, ty)| text.typed(name, *ty));
        self.steps()?.into_iter().try_fold(Self::of_text(text)?, |unit, (step, span)| unit.apply_step(step, span))
    }

    /// The entry points are the procedure `chosen`, if it exists, or else the roots of the call graph.
    pub fn of_program(program: Program, chosen: Option<&str>, strict_fp: bool) -> Self {
        let (roots, program) = (program.root_names(), Rc::new(program));
        let member = |name: Name| Member {
            is_entry: roots.contains(&name),
            version: Version::new(name, Origin::Procedure { program: program.clone(), strict_fp }),
        };
        let unit = Self { members: program.procedure_names().into_iter().map(member).collect() };
        chosen.and_then(|name| unit.with_entries(&[name.into()]).ok()).unwrap_or(unit)
    }

    pub fn merged<'a>(units: impl IntoIterator<Item = &'a Unit>) -> Self {
        Self { members: units.into_iter().flat_map(|unit| unit.members.iter().cloned()).collect() }
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.members.iter().map(|member| &member.version.name)
    }

    pub fn entry_names(&self) -> impl Iterator<Item = &Name> {
        self.entries().map(|version| &version.name)
    }

    /// A sole member is always an entry point.
    fn entries(&self) -> impl Iterator<Item = &Rc<Version>> {
        self.members.iter().filter(|member| member.is_entry || self.members.len() == 1).map(|member| &member.version)
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.names().position(|member_name| member_name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            create_input_error(format!("there is no procedure named `{name}`"))
                .note(format!("there are: {}", join_names(self.names())))
        })
    }

    pub fn member(&self, name: &str) -> Result<Unit> {
        Ok(Self { members: vec![self.members[self.position(name)?].clone()] })
    }

    pub fn with_entries(&self, names: &[Name]) -> Result<Unit> {
        let mut unit = self.clone();
        unit.members.iter_mut().for_each(|member| member.is_entry = false);
        for name in names {
            unit.members[self.position(name)?].is_entry = true;
        }
        Ok(unit)
    }

    /// Replaces the members that have the names of those in `other`, and adds the rest.
    pub fn with_members(&self, other: &Unit) -> Result<Unit> {
        let mut unit = self.clone();
        for member in &other.members {
            let name = &member.version.name;
            match self.position(name).ok().map(|position| &mut unit.members[position]) {
                None => unit.members.push(member.clone()),
                Some(old) if old.is_entry || Rc::ptr_eq(&old.version, &member.version) => {
                    old.version = member.version.clone()
                }
                Some(_) => {
                    let message = format!("`{name}` is inlined into its callers, so a change to it would be lost");
                    return Err(Error::new(ErrorKind::Transform, message).note("transform its loops in the caller"));
                }
            }
        }
        Ok(unit)
    }

    /// Applies `step` to every entry point. If it fails for only some, their errors are deferred until they are used.
    pub fn apply_step(&self, step: &Step, span: &Span) -> Result<Unit> {
        let mut unit = self.clone();
        let mut outcomes = vec![];
        for member in unit.members.iter_mut().filter(|member| member.is_entry || self.members.len() == 1) {
            let origin = Origin::Step(member.version.clone(), step.clone().into(), span.clone());
            member.version = Version::new(member.version.name.clone(), origin);
            outcomes.push(member.version.kernel().map(drop));
        }
        outcomes
            .into_iter()
            .reduce(|first, other| first.or_else(|error| other.or(Err(error))))
            .unwrap_or_else(|| Err(self.create_ambiguity_error()))
            .map(|()| unit)
    }

    pub fn kernels(&self) -> Result<Vec<Kernel>> {
        self.each_kernel().map(|(_, kernel)| kernel).collect()
    }

    pub fn each_kernel(&self) -> impl Iterator<Item = (Name, Result<Kernel>)> {
        self.entries().map(|version| (version.name.clone(), version.kernel()))
    }

    /// Returns the kernel of the only entry point.
    pub fn kernel(&self) -> Result<Kernel> {
        self.entry()?.kernel()
    }

    fn entry(&self) -> Result<&Rc<Version>> {
        match self.entries().collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            _ => Err(self.create_ambiguity_error()),
        }
    }

    fn create_ambiguity_error(&self) -> Error {
        if self.members.is_empty() {
            return create_input_error("there is no subroutine or function to translate".into());
        }
        let candidates =
            if self.entries().next().is_some() { join_names(self.entry_names()) } else { join_names(self.names()) };
        create_input_error(format!("there are several procedures to choose from: {candidates}"))
            .note("name one with --kernel, or in a script as `unit[\"name\"]`")
    }

    pub fn format_kernels(&self) -> Result<String> {
        Ok(self.kernels()?.iter().map(Kernel::to_string).collect::<Vec<_>>().join("\n").trim_end().into())
    }

    /// Returns the size that counts toward the script's memory limit.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.members.len() * size_of::<Member>()
    }
}

fn join_names<'a>(names: impl Iterator<Item = &'a Name>) -> String {
    names.map(|name| &**name).collect::<Vec<_>>().join(", ")
}
