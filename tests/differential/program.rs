//! A generated program, and the source text of the part that fortile builds.

use std::collections::HashSet;

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Single,
    Default,
    Double,
}

impl Precision {
    pub const ALL: [Self; 3] = [Self::Single, Self::Default, Self::Double];

    /// The named constant for the kind. Flags such as `-freal-4-real-8` do not remap a literal `kind=` argument.
    pub fn get_kind_name(self) -> &'static str {
        ["sp", "rp", "dp"][self as usize]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Integer,
    Real(Precision),
    Complex(Precision),
}

impl Type {
    /// The type as a part of a procedure name.
    pub fn get_identifier(self) -> String {
        self.to_string().replace(['(', ')'], "")
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let selectors = ["(4)", "", "(8)"];
        match *self {
            Self::Integer => write!(formatter, "integer"),
            Self::Real(precision) => write!(formatter, "real{}", selectors[precision as usize]),
            Self::Complex(precision) => write!(formatter, "complex{}", selectors[precision as usize]),
        }
    }
}

/// A statement or a construct. The program stays valid when any `Statement` is removed, so the definitions that `body`
/// needs are in `header`. `header` and `footer` may have several lines.
#[derive(Clone)]
pub struct Statement {
    pub header: String,
    pub body: Vec<Statement>,
    pub footer: String,
}

impl Statement {
    pub fn from_text(text: impl Into<String>) -> Self {
        Self::from_block(text, vec![], "")
    }

    pub fn from_block(header: impl Into<String>, body: Vec<Self>, footer: impl Into<String>) -> Self {
        Self { header: header.into(), body, footer: footer.into() }
    }
}

pub fn render_statements(statements: &[Statement]) -> String {
    let render = |Statement { header, body, footer }: &_| format!("{header}\n{}{footer}\n", render_statements(body));
    statements.iter().map(render).collect()
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Storage {
    #[default]
    Local,
    Dummy,
    Module,
    Common,
    /// A component of the dummy argument `record`.
    Component,
    /// An array of the driver that several arguments point into.
    Driver,
}

/// A variable of the entry procedure, with the driver's statements for it.
#[derive(Clone, Default)]
pub struct Variable {
    pub name: String,
    pub storage: Storage,
    pub declaration: String,
    /// Statements at the start of the entry procedure.
    pub prologue: String,
    pub needs_explicit_interface: bool,
    pub actual_argument: String,
    pub driver_declarations: String,
    /// The driver's statements before the call.
    pub setup: String,
    /// The driver's statements after the call, which record the values to compare.
    pub output: String,
    /// The driver's array that may be passed to `fortile_keep`.
    pub keepable_array: Option<(Type, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProcedureKind {
    Module,
    External,
    /// Contained in the entry procedure.
    Internal,
}

/// A procedure that the entry procedure calls.
#[derive(Clone)]
pub struct Callee {
    pub name: String,
    pub text: String,
    pub kind: ProcedureKind,
}

#[derive(Clone)]
pub struct Program {
    pub seed: u64,
    pub body: Vec<Statement>,
    /// A variable follows those that its `setup` or `actual_argument` names. Unused variables are not rendered.
    pub variables: Vec<Variable>,
    /// A callee follows those that it calls. Unused callees are not rendered.
    pub callees: Vec<Callee>,
    /// The arguments `n` and `m` for each value of `step`.
    pub sizes: Vec<(usize, usize)>,
    /// The number of consecutive calls in each step.
    pub repetition_count: usize,
    pub prefers_external_entry: bool,
    pub keeps_arrays: bool,
    pub is_called_in_parallel_region: bool,
}

fn split_identifiers(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.map(|word| word.trim_end_matches("_data").to_owned())
}

/// Joins one field of the variables, as lines.
pub fn join_lines<'a>(variables: impl IntoIterator<Item = &'a Variable>, get_field: fn(&Variable) -> &str) -> String {
    variables.into_iter().map(|variable| format!("{}\n", get_field(variable))).collect()
}

impl Program {
    /// Returns a copy without the variables and callees that `body` does not use.
    pub fn remove_unused(&self) -> Self {
        let mut identifiers: HashSet<String> = split_identifiers(&render_statements(&self.body)).collect();
        let mut mark_used = |name: &str, text: &str| {
            let is_used = identifiers.contains(name);
            identifiers.extend(split_identifiers(text).filter(|_| is_used));
            is_used
        };
        let mut program = self.clone();
        program.callees.reverse();
        program.callees.retain(|callee| mark_used(&callee.name, &callee.text));
        program.callees.reverse();
        program.variables.reverse();
        program
            .variables
            .retain(|variable| mark_used(&variable.name, &format!("{} {}", variable.setup, variable.actual_argument)));
        program.variables.reverse();
        program
    }

    pub fn get_variables(&self, storage: Storage) -> impl Iterator<Item = &Variable> {
        self.variables.iter().filter(move |variable| variable.storage == storage)
    }

    fn render_declarations(&self, storage: Storage) -> String {
        join_lines(self.get_variables(storage), |variable| &variable.declaration)
    }

    fn render_callees(&self, kind: ProcedureKind) -> String {
        self.callees.iter().filter(|callee| callee.kind == kind).map(|callee| &*callee.text).collect()
    }

    fn has_record(&self) -> bool {
        self.get_variables(Storage::Component).next().is_some()
    }

    /// The dummy or the actual argument list of the entry procedure.
    pub fn render_arguments(&self, get_field: fn(&Variable) -> &str) -> String {
        let mut arguments = vec!["n", "m", "step"];
        arguments.extend(self.get_variables(Storage::Dummy).map(get_field));
        arguments.extend(self.has_record().then_some("record"));
        arguments.join(", ")
    }

    /// The declarations that the entry procedure and the driver have in common.
    pub fn render_shared_declarations(&self) -> String {
        let mut text = format!("integer, intent(in) :: n, m, step\n{}", self.render_declarations(Storage::Common));
        let members: Vec<&str> = self.get_variables(Storage::Common).map(|variable| &*variable.name).collect();
        if !members.is_empty() {
            text += &format!("common /common_{}/ {}\n", self.seed, members.join(", "));
        }
        if self.has_record() {
            text += "type(record_type) :: record\n";
        }
        text
    }

    /// The module and the external procedures, one statement on each line.
    pub fn render_library_source(&self) -> String {
        let seed = self.seed;
        let is_entry_external =
            self.prefers_external_entry && !self.variables.iter().any(|variable| variable.needs_explicit_interface);
        let internal_procedures = self.render_callees(ProcedureKind::Internal);
        let entry = [
            format!("subroutine entry_{seed}({})", self.render_arguments(|variable| &variable.name)),
            if is_entry_external { format!("use module_{seed}\nimplicit none") } else { String::new() },
            self.render_shared_declarations(),
            self.render_declarations(Storage::Dummy),
            self.render_declarations(Storage::Local),
            "integer :: i, j, k".to_owned(),
            join_lines(&self.variables, |variable| &variable.prologue),
            render_statements(&self.body),
            if internal_procedures.is_empty() { String::new() } else { format!("contains\n{internal_procedures}") },
            "end subroutine\n".to_owned(),
        ]
        .join("\n");
        let (module_entry, external_entry) = if is_entry_external { ("", &*entry) } else { (&*entry, "") };
        let record_type = match self.has_record() {
            true => format!("type record_type\n{}end type", self.render_declarations(Storage::Component)),
            false => String::new(),
        };
        format!(
            "module module_{seed}
             implicit none
             integer, parameter :: sp = kind(1.0_4), rp = kind(1.0), dp = kind(1.0_8)
             {record_type}
             {}contains
             {}end module
             {}",
            self.render_declarations(Storage::Module),
            self.render_callees(ProcedureKind::Module) + module_entry,
            self.render_callees(ProcedureKind::External) + external_entry,
        )
    }
}
