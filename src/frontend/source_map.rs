//! Preprocessed copies of source files, and the offsets of each procedure's statements in them.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ast::{Scope, Statement, StatementKind, UnitId};
use super::form::parse_include_name;
use super::includes::{IncludeSyntax, Includes};
use super::limits::run_with_large_stack;
use super::sentinels::{find_sentinel, resolve_conditional_line};
use super::source::{PhysicalLine, split_physical_lines};
use super::{ProcedureBody, Program, cpp};
use crate::diag::{Result, SourceFile, Span};
use crate::ir::{Dialect, Name, SourceForm, SourceOptions, StatementRange};

pub struct SourceMap {
    pub files: Vec<PreprocessedFile>,
    /// The paths of the included files.
    pub included: Vec<PathBuf>,
    program: Program,
}

/// A file with its macros and includes expanded, and its comments kept.
pub struct PreprocessedFile {
    pub stem: String,
    pub text: Arc<SourceFile>,
    pub form: SourceForm,
}

/// The executable part of a procedure, as offsets into its preprocessed file.
pub struct Body<'a> {
    pub file: usize,
    /// The first statement, and the `contains` or `end` after the last. Both are without their labels.
    pub start: usize,
    pub end: usize,
    pub end_label: Option<u32>,
    /// The statements that follow `entry` statements.
    pub entry_points: Vec<usize>,
    pub returns: Vec<Range<usize>>,
    pub labels: Vec<u32>,
    /// The result variable of a function.
    pub result: Option<&'a str>,
    unit: UnitId,
    /// Its own scope, and that of its host procedure.
    scopes: Vec<&'a Scope>,
}

/// Consecutive statements, as offsets into their preprocessed file.
pub struct Location {
    pub file: usize,
    /// After the label of the first statement.
    pub start: usize,
    pub end: usize,
    /// The label of the first statement, if a statement outside jumps to it.
    pub jump_label: Option<u32>,
}

impl SourceMap {
    pub fn from_sources(sources: &[Arc<SourceFile>], options: &SourceOptions) -> Result<Self> {
        let (mut files, mut included) = (vec![], vec![]);
        for source in sources {
            let (mut text, mut includes) = (String::new(), Includes::new(source, options));
            let (form, dialect) = (options.get_source_form(source.name()), &options.dialect);
            run_with_large_stack(|| match options.needs_preprocessing(source) {
                true => cpp::preprocess_with(source, options, &mut includes)?
                    .iter()
                    .try_for_each(|line| expand_includes(line, form, dialect, 0, &mut includes, &mut text)),
                false => split_physical_lines(source)
                    .try_for_each(|line| expand_includes(&line, form, dialect, 0, &mut includes, &mut text)),
            })?;
            included.extend(includes.opened);
            let path = Path::new(source.name());
            let name = path.with_extension(if form == SourceForm::Fixed { "f" } else { "f90" });
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            files.push(PreprocessedFile { stem, text: SourceFile::new(name.to_string_lossy(), text), form });
        }
        let flat_options = SourceOptions { form: None, preprocess: Some(false), ..options.clone() };
        let program = Program::from_sources(files.iter().map(|file| file.text.clone()).collect(), &flat_options)?;
        Ok(Self { files, included, program })
    }

    /// The body of an external procedure, or of one in a module or a main program.
    pub fn find_top_level_body(&self, container: Option<&str>, procedure: &str) -> Option<Body<'_>> {
        let path: Vec<Name> = container.into_iter().chain([procedure]).map(Name::from).collect();
        let is_internal = container.is_some_and(|name| {
            self.program.globals.get(name).is_some_and(|host| self.program.units[*host].is_procedure())
        });
        self.find_body(&path).filter(|_| !is_internal)
    }

    /// The body of any procedure. `path` has the names of its hosts, outermost first, and then its own.
    pub fn find_body(&self, path: &[Name]) -> Option<Body<'_>> {
        let units = &self.program.units;
        let id = units.iter().position(|unit| {
            let hosts = std::iter::successors(Some(unit), |unit| Some(&units[unit.host?]));
            unit.is_procedure() && hosts.map(|unit| &unit.name).eq(path.iter().rev())
        })?;
        Some(self.get_body(id))
    }

    pub fn get_body(&self, id: UnitId) -> Body<'_> {
        let (units, unit) = (&self.program.units, &self.program.units[id]);
        let is_entry = |statement: &Statement| {
            let keyword = statement.span.text().get(..5).unwrap_or_default();
            matches!(statement.kind, StatementKind::Rejected(_)) && keyword.eq_ignore_ascii_case("entry")
        };
        let after_entries = unit.body.array_windows().filter(|[statement, _]| is_entry(statement));
        let (ending, end_label) = &unit.end_statement;
        let end = ending.range().start;
        let first = unit.body.get(self.program.get_statement_functions(id).len());
        let start = first.map_or(end, Statement::get_start_offset).min(end);
        let mut body = Body {
            file: unit.file,
            start,
            end,
            end_label: *end_label,
            entry_points: after_entries.map(|[_, next]| next.get_start_offset()).collect(),
            returns: vec![],
            labels: vec![],
            result: unit.result.as_deref(),
            unit: id,
            scopes: self
                .program
                .list_hosts(id)
                .map(|host| &units[host])
                .take_while(|host| host.is_procedure())
                .map(|host| &host.scope)
                .collect(),
        };
        body.collect_labels_and_returns(&unit.body, self.files[unit.file].text.text());
        body
    }

    pub fn locate_statements(&self, unit: UnitId, range: StatementRange) -> Location {
        let body = ProcedureBody::new(&self.program, unit);
        let [first_line, last_line] = body.get_lines(range);
        let (file, end) = (self.program.units[unit].file, last_line.range().end);
        Location {
            file,
            start: first_line.range().start,
            end: if body.is_directive(range.last) { self.files[file].skip_end_directives(end) } else { end },
            jump_label: body.get_label(range.first).filter(|_| body.is_jump_target(range)),
        }
    }

    /// The first line of each procedure of the file with index `file`.
    pub fn list_procedure_headers(&self, file: usize) -> impl Iterator<Item = (UnitId, &Span)> {
        let units = self.program.list_procedure_units().map(|id| (id, &self.program.units[id]));
        units.filter(move |(_, unit)| unit.file == file).map(|(id, unit)| (id, &unit.span))
    }

    /// Whether the compiler reads `module` only after the procedure of `body`, which therefore cannot use it.
    pub fn is_defined_after(&self, module: &str, body: &Body) -> bool {
        self.program.globals.get(module).is_some_and(|id| *id > body.unit)
    }

    /// Whether a type of this name has type-bound procedures, which an extension could replace.
    pub fn has_bindings(&self, name: &str) -> bool {
        let mut types = self.program.units.iter().filter_map(|unit| unit.scope.types.get(name));
        types.any(|ty| !ty.bindings.is_empty() || (ty.parent.is_some() && !self.program.bindings.is_empty()))
    }

    pub fn is_private(&self, module: &str, name: &str) -> bool {
        self.program.globals.get(module).is_some_and(|id| !self.program.units[*id].scope.exports(name))
    }
}

fn expand_includes(
    line: &PhysicalLine,
    form: SourceForm,
    dialect: &Dialect,
    depth: usize,
    includes: &mut Includes,
    text: &mut String,
) -> Result<()> {
    let line = resolve_conditional_line(line, form, dialect);
    let Some(name) = parse_include_name(line.text.trim_start()) else {
        text.extend([&line.text, "\n"]);
        return Ok(());
    };
    let file = includes.open(name, IncludeSyntax::Fortran, depth + 1, &line.span())?;
    split_physical_lines(&file).try_for_each(|line| expand_includes(&line, form, dialect, depth + 1, includes, text))
}

impl PreprocessedFile {
    /// The end of the last `end` directive that closes the construct around the statement that ends at `offset`.
    fn skip_end_directives(&self, offset: usize) -> usize {
        let (mut end, mut line_end) = (offset, offset);
        let mut is_continued = false;
        for (index, line) in self.text.text()[offset..].split_inclusive('\n').enumerate() {
            line_end += line.len();
            let is_comment = line.trim_start().starts_with('!')
                || (self.form == SourceForm::Fixed && line.starts_with(['c', 'C', '*']));
            match find_sentinel(line, self.form).map(|(_, start)| line[start..].trim().to_ascii_lowercase()) {
                _ if index == 0 => {}
                Some(directive)
                    if is_continued || directive.starts_with(['&', '+']) || directive.starts_with("end") =>
                {
                    (end, is_continued) = (line_end - 1, directive.ends_with('&'));
                }
                Some(directive)
                    if ["barrier", "flush", "taskwait"].iter().any(|prefix| directive.starts_with(prefix)) => {}
                None if is_comment || line.trim().is_empty() => {}
                _ => break,
            }
        }
        end
    }
}

impl Body<'_> {
    /// Whether a local or use-associated name of the procedure shadows the module entity `name`.
    pub fn shadows_name(&self, name: &str) -> bool {
        self.scopes.iter().any(|scope| {
            let mut imported = scope.uses.iter().flat_map(|use_statement| &use_statement.names);
            scope.symbols.contains_key(name) || imported.any(|(local, _)| **local == *name)
        })
    }

    fn collect_labels_and_returns(&mut self, statements: &[Statement], text: &str) {
        for statement in statements {
            self.labels.extend(statement.label);
            // The span covers the whole line, which ends in `return` even for a logical `if`.
            if matches!(statement.kind, StatementKind::Return) {
                let range = statement.span.range();
                let mut letters = text[range.clone()].rmatch_indices(['r', 'R']);
                self.returns.extend(letters.nth(1).map(|(offset, _)| range.start + offset..range.end));
            }
            statement.list_blocks().into_iter().for_each(|block| self.collect_labels_and_returns(block, text));
        }
    }
}
