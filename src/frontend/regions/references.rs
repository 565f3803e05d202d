//! The variables and procedures that one statement refers to, without the statements nested in it.

use crate::frontend::Program;
use crate::frontend::ast::{
    Argument, Clause, ConcurrentHeader, Expr, ExprKind, LoopControl, LoopKind, Statement, StatementKind, Symbol,
    TypeSpec, UnitId,
};
use crate::frontend::lexer::{Token, lex_first_token};
use crate::ir::{Intent, Name};

/// Intrinsics that do not access the elements of their first argument.
const INQUIRY_INTRINSICS: &str = "size shape lbound ubound allocated associated present kind huge tiny epsilon";
/// Common intrinsics that only read their arguments. Any other function is assumed to write them.
const READING_INTRINSICS: &str = "abs all any count dble dot_product int matmul max maxloc maxval min minloc minval \
    mod nint norm2 product real sqrt sum transpose";

/// Ordered by how much of the variable's state the access needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Uses only the bounds or the allocation status.
    Inquire,
    /// Makes the variable the target of a pointer.
    Associate,
    Read,
    /// May read it, and may write any part of it.
    Write,
    /// Overwrites all of it.
    Define,
}

pub struct Reference {
    pub name: Name,
    /// The component names of the designator, outermost first.
    pub components: Vec<Name>,
    pub access: Access,
    /// The possible callees, if each takes this actual argument by reference as an array or a record.
    pub passed_to: Vec<UnitId>,
}

#[derive(Default)]
pub struct References {
    pub variables: Vec<Reference>,
    pub callees: Vec<UnitId>,
    /// Actual arguments of a subroutine whose source is not given, which may retain their addresses.
    pub escaped_variables: Vec<Name>,
    /// The pointers whose association the statement changes.
    pub reassociated_pointers: Vec<Name>,
    /// The integer literals of unparsed text that may be the labels of jumps.
    pub possible_jump_labels: Vec<u32>,
    /// The statement calls `fortile_keep` or another procedure of the `fortile` module.
    pub calls_runtime: bool,
}

pub struct Collector<'p> {
    program: &'p Program,
    unit: UnitId,
    statement_functions: &'p [Statement],
    /// Names that an enclosing construct declares, and that therefore hide those of the procedure.
    pub hidden_names: Vec<Name>,
    references: References,
}

fn is_listed(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}

impl<'p> Collector<'p> {
    pub fn new(program: &'p Program, unit: UnitId) -> Self {
        let statement_functions = program.get_statement_functions(unit);
        Self { program, unit, statement_functions, hidden_names: vec![], references: References::default() }
    }

    /// Also adds the names that the statement declares for its body to `hidden_names`.
    pub fn collect_statement(&mut self, statement: &Statement) -> References {
        let program = self.program;
        let directives = statement.directives.iter().filter(|directive| directive.is_enabled(&program.options.dialect));
        directives.flat_map(|directive| &directive.clauses).for_each(|clause| self.visit_clause(clause));
        match &statement.kind {
            StatementKind::Assign(target, value) => {
                match &target.kind {
                    ExprKind::Apply(function, _) if self.statement_functions.element_offset(statement).is_some() => {
                        function.as_name().into_iter().for_each(|name| self.visit_statement_function(name));
                    }
                    _ => {
                        self.visit_expression(value);
                        let access = if target.as_name().is_some() { Access::Define } else { Access::Write };
                        self.visit_designator(target, access, &[]);
                    }
                };
            }
            StatementKind::PointerAssign(pointer, target) => {
                target.iter().for_each(|target| self.visit_operand(target, Access::Associate, &[]));
                self.visit_reassociated(pointer);
            }
            StatementKind::Nullify(pointers) => pointers.iter().for_each(|pointer| self.visit_reassociated(pointer)),
            StatementKind::Allocate(arguments) | StatementKind::Deallocate(arguments) => {
                for Argument { keyword, value } in arguments {
                    match keyword.as_deref() {
                        None => self.visit_reassociated(value),
                        Some("source") => self.visit_expression(value),
                        Some("mold") => self.visit_operand(value, Access::Inquire, &[]),
                        Some(_) => self.visit_operand(value, Access::Write, &[]),
                    }
                }
            }
            StatementKind::Call(callee, arguments) => self.visit_call(callee, arguments, true),
            StatementKind::If(branches) | StatementKind::Where(branches) => {
                branches.iter().flat_map(|branch| &branch.condition).for_each(|test| self.visit_expression(test));
            }
            StatementKind::Select(value, _)
            | StatementKind::Do(LoopKind::While(value), _)
            | StatementKind::ComputedGoto(_, value)
            | StatementKind::ArithmeticIf(value, _)
            | StatementKind::Stop(Some(value)) => self.visit_expression(value),
            StatementKind::Do(LoopKind::Counted(counter), _) => {
                self.visit_bounds(counter);
                self.add_variable(&counter.variable, vec![], Access::Define, &[]);
            }
            StatementKind::Do(LoopKind::Concurrent(indices), _) | StatementKind::Forall(indices, _) => {
                self.visit_indices(indices);
            }
            StatementKind::Associate(associations, _) => {
                associations.iter().for_each(|(_, selector)| self.visit_operand(selector, Access::Write, &[]));
                self.hidden_names.extend(associations.iter().map(|(name, _)| name.clone()));
            }
            StatementKind::Block(scope, _) => {
                self.hidden_names.extend(scope.symbols.keys().cloned());
                self.hidden_names.extend(
                    scope.uses.iter().flat_map(|use_statement| &use_statement.names).map(|(name, _)| name.clone()),
                );
                for symbol in scope.symbols.values() {
                    let length = if let Some(TypeSpec::Character(length)) = &symbol.ty { length } else { &None };
                    symbol.dimensions.iter().chain(length).for_each(|bound| self.visit_expression(bound));
                }
            }
            StatementKind::InputOutput { keyword, .. } => self.visit_text(&statement.unparsed_text, Some(keyword)),
            StatementKind::Rejected(_) => self.visit_text(&statement.unparsed_text, None),
            StatementKind::Do(LoopKind::Infinite, _)
            | StatementKind::Cycle(_)
            | StatementKind::Exit(_)
            | StatementKind::Goto(_)
            | StatementKind::Return
            | StatementKind::Stop(None)
            | StatementKind::Continue => {}
        }
        std::mem::take(&mut self.references)
    }

    fn add_variable(&mut self, name: &Name, components: Vec<Name>, access: Access, passed_to: &[UnitId]) {
        if !self.hidden_names.contains(name) {
            let reference = Reference { name: name.clone(), components, access, passed_to: passed_to.to_vec() };
            self.references.variables.push(reference);
        }
    }

    fn visit_reassociated(&mut self, object: &Expr) {
        let name = self.visit_designator(object, Access::Inquire, &[]);
        self.references.reassociated_pointers.extend(name);
    }

    fn visit_bounds(&mut self, counter: &LoopControl) {
        [&counter.first, &counter.last]
            .into_iter()
            .chain(&counter.stride)
            .for_each(|bound| self.visit_expression(bound));
    }

    fn visit_clause(&mut self, clause: &Clause) {
        if !matches!(&*clause.name, "private" | "local" | "shared" | "default") {
            clause.arguments.iter().for_each(|argument| self.visit_expression(argument));
        }
    }

    fn visit_indices(&mut self, indices: &ConcurrentHeader) {
        indices.counters.iter().for_each(|counter| self.visit_bounds(counter));
        let (locals, others): (Vec<_>, Vec<_>) =
            indices.locality.iter().partition(|specifier| specifier.name.starts_with("local"));
        locals.iter().chain(&others).for_each(|specifier| self.visit_clause(specifier));
        self.hidden_names.extend(indices.counters.iter().map(|counter| counter.variable.clone()));
        self.hidden_names.extend(locals.into_iter().flat_map(Clause::names).cloned());
        indices.mask.iter().for_each(|mask| self.visit_expression(mask));
    }

    fn visit_expression(&mut self, expr: &Expr) {
        self.visit_operand(expr, Access::Read, &[]);
    }

    /// `access` and `passed_to` apply if `expr` is a designator. The operands of any other expression are read.
    fn visit_operand(&mut self, expr: &Expr, access: Access, passed_to: &[UnitId]) {
        match &expr.kind {
            ExprKind::Name(name) if self.is_procedure(name) => {
                self.references.callees.extend(self.program.resolve_procedures(self.unit, name));
            }
            ExprKind::Apply(function, arguments) if self.is_function(function, arguments) => {
                self.visit_call(function, arguments, false);
            }
            ExprKind::Name(_) | ExprKind::Apply(..) | ExprKind::Component(..) => {
                self.visit_designator(expr, access, passed_to);
            }
            ExprKind::ImpliedDo(items, counter) => {
                self.visit_bounds(counter);
                self.hidden_names.push(counter.variable.clone());
                items.iter().for_each(|item| self.visit_expression(item));
                self.hidden_names.pop();
            }
            kind => kind.list_operands().for_each(|operand| self.visit_expression(operand)),
        }
    }

    /// Returns the name of the variable at the root of the designator.
    fn visit_designator(&mut self, mut designator: &Expr, access: Access, passed_to: &[UnitId]) -> Option<Name> {
        let mut components = vec![];
        loop {
            match &designator.kind {
                ExprKind::Name(name) => {
                    components.reverse();
                    self.add_variable(name, components, access, passed_to);
                    return Some(name.clone());
                }
                ExprKind::Apply(base, subscripts) => {
                    subscripts.iter().for_each(|subscript| self.visit_expression(&subscript.value));
                    designator = base;
                }
                ExprKind::Component(base, component) => {
                    components.push(component.clone());
                    designator = base;
                }
                _ => {
                    self.visit_expression(designator);
                    return None;
                }
            }
        }
    }

    fn is_procedure(&self, name: &Name) -> bool {
        let declaration = self.program.resolve_name(self.unit, name).filter(|_| !self.hidden_names.contains(name));
        declaration.is_some_and(|(owner, name)| {
            let scope = &self.program.units[owner].scope;
            scope.procedures.contains_key(&name) || scope.symbols.get(&name).is_some_and(|symbol| symbol.external)
        })
    }

    fn is_function(&self, base: &Expr, arguments: &[Argument]) -> bool {
        let has_range = arguments.iter().any(|argument| matches!(argument.value.kind, ExprKind::Range(_)));
        match &base.kind {
            _ if has_range => false,
            ExprKind::Name(name) => !self.hidden_names.contains(name) && !self.program.is_array(self.unit, name),
            ExprKind::Component(_, name) => self.program.bindings.contains(name),
            _ => false,
        }
    }

    /// Visits the body of the statement function `name`, if there is one.
    fn visit_statement_function(&mut self, name: &Name) {
        for statement in self.statement_functions {
            if let StatementKind::Assign(target, body) = &statement.kind
                && let ExprKind::Apply(function, dummies) = &target.kind
                && function.as_name() == Some(name)
            {
                // The body sees the procedure's names, not those of the constructs around the call.
                let mut names: Vec<Name> = dummies.iter().filter_map(|dummy| dummy.value.as_name().cloned()).collect();
                names.push(name.clone());
                let index = self.statement_functions.element_offset(statement).unwrap_or_default();
                let (outer_names, outer_functions) =
                    (std::mem::replace(&mut self.hidden_names, names), self.statement_functions);
                self.statement_functions = &outer_functions[..index];
                self.visit_expression(body);
                (self.hidden_names, self.statement_functions) = (outer_names, outer_functions);
            }
        }
    }

    fn visit_call(&mut self, callee: &Expr, arguments: &[Argument], is_subroutine: bool) {
        let Some(name) = callee.as_name() else {
            if let ExprKind::Component(object, binding) = &callee.kind {
                self.references.callees.extend(self.program.resolve_bindings(binding));
                self.visit_designator(object, Access::Write, &[]);
            }
            return arguments.iter().for_each(|argument| self.visit_operand(&argument.value, Access::Write, &[]));
        };
        self.visit_statement_function(name);
        let callees = self.program.resolve_procedures(self.unit, name);
        self.references.calls_runtime |= callees.is_empty() && name.starts_with("fortile_");
        let may_be_intrinsic = callees.is_empty() && !is_subroutine && !self.is_procedure(name);
        for (index, argument) in arguments.iter().enumerate() {
            let dummies: Vec<_> = callees.iter().map(|callee| self.find_dummy(*callee, index, argument)).collect();
            let holds_for_all_dummies = |predicate: &dyn Fn(&Symbol) -> bool| {
                !dummies.is_empty() && dummies.iter().all(|dummy| dummy.is_some_and(predicate))
            };
            let variable = argument.value.as_name();
            let access = if may_be_intrinsic && index == 0 && is_listed(INQUIRY_INTRINSICS, name) {
                Access::Inquire
            } else if (may_be_intrinsic && is_listed(READING_INTRINSICS, name))
                || holds_for_all_dummies(&|dummy| dummy.intent == Intent::In)
            {
                Access::Read
            } else if is_subroutine && variable.is_some() && holds_for_all_dummies(&|dummy| dummy.intent == Intent::Out)
            {
                Access::Define
            } else {
                Access::Write
            };
            let is_aggregate = |dummy: &Symbol| {
                !dummy.by_value && (!dummy.dimensions.is_empty() || matches!(dummy.ty, Some(TypeSpec::Derived(_))))
            };
            let is_by_reference = holds_for_all_dummies(&is_aggregate) && self.is_contiguous(&argument.value);
            self.visit_operand(&argument.value, access, if is_by_reference { &callees } else { &[] });
            if is_subroutine && callees.is_empty() {
                self.references.escaped_variables.extend(variable.cloned());
            }
        }
        self.references.callees.extend(callees);
    }

    fn find_dummy(&self, callee: UnitId, index: usize, argument: &Argument) -> Option<&'p Symbol> {
        let unit = &self.program.units[callee];
        unit.scope.symbols.get(argument.keyword.as_ref().or(unit.dummies.get(index))?)
    }

    /// Whether an actual argument is a whole variable, an element, or a section such as `a(:, 2:n, k)`.
    fn is_contiguous(&self, actual: &Expr) -> bool {
        let ExprKind::Apply(_, subscripts) = &actual.kind else { return true };
        let subscripts = subscripts.iter().map(|subscript| &subscript.value);
        let mut rest =
            subscripts.skip_while(|subscript| matches!(subscript.kind, ExprKind::Range([None, None, None]))).peekable();
        rest.next_if(|subscript| matches!(subscript.kind, ExprKind::Range([_, _, None])));
        rest.all(|subscript| self.is_scalar(subscript))
    }

    /// False where the rank is not evident.
    fn is_scalar(&self, expr: &Expr) -> bool {
        match &expr.kind {
            ExprKind::Number(_) => true,
            ExprKind::Name(name) => !self.program.is_array(self.unit, name),
            ExprKind::Parenthesized(operand) | ExprKind::Negate(operand) => self.is_scalar(operand),
            ExprKind::Binary(_, left, right) => self.is_scalar(left) && self.is_scalar(right),
            _ => false,
        }
    }

    /// Takes every name in an unparsed statement as a reference. `keyword` is that of an input/output statement.
    fn visit_text(&mut self, text: &str, keyword: Option<&str>) {
        let access = if matches!(keyword, Some("write" | "print")) { Access::Read } else { Access::Write };
        let tokens = list_tokens(text);
        let mut names: Vec<Name> = vec![];
        // For each open parenthesis that may start an implied do, the length of `names` at that point.
        let mut groups: Vec<Option<usize>> = vec![];
        for (index, (token, spelling)) in tokens.iter().enumerate() {
            let get_previous = |distance| index.checked_sub(distance).map(|index| tokens[index]);
            match (token, *spelling) {
                (_, "(") => {
                    groups.push(get_previous(1).filter(|previous| previous.0 != Token::Name).map(|_| names.len()))
                }
                (_, ")") => drop(groups.pop()),
                (Token::Number, digits) => {
                    if keyword.is_none() || matches!(get_previous(2), Some((_, "err" | "end" | "eor"))) {
                        self.references.possible_jump_labels.extend(digits.parse::<u32>());
                    }
                }
                (Token::Name, name) if keyword.is_some() && matches!(tokens.get(index + 1), Some((_, "="))) => {
                    // An implied do defines its variable before its items use it.
                    if let Some(Some(start)) = groups.last() {
                        names.extract_if(*start.., |item| **item == *name).for_each(drop);
                    }
                }
                (Token::Name, name) => {
                    // Fixed form has no blank between a keyword and its operand.
                    let prefixes = keyword.into_iter().chain(["call", "goto"]);
                    let operands = prefixes.filter_map(|prefix| name.strip_prefix(&prefix.replace(' ', "")));
                    for operand in operands.chain([name]) {
                        match operand.parse::<u32>() {
                            Ok(label) if keyword.is_none() => self.references.possible_jump_labels.push(label),
                            _ => names.push(operand.into()),
                        }
                    }
                }
                _ => {}
            }
        }
        for name in names {
            self.visit_statement_function(&name);
            self.references.callees.extend(self.program.resolve_procedures(self.unit, &name));
            let members = self.program.resolve_namelist(self.unit, &name);
            for variable in members.unwrap_or(std::slice::from_ref(&name)) {
                self.add_variable(variable, vec![], access, &[]);
            }
        }
    }
}

/// Skips any character that starts no token.
fn list_tokens(mut text: &str) -> Vec<(Token, &str)> {
    let mut tokens = vec![];
    while !text.is_empty() {
        text = match lex_first_token(text) {
            Some((token, spelling, rest)) => {
                tokens.push((token, spelling));
                rest
            }
            None => &text[text.ceil_char_boundary(1)..],
        };
    }
    tokens
}
