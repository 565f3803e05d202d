//! Executes statements.

use ruff_python_ast::{self as ast, Expr, Stmt};
use ruff_text_size::Ranged;
use rustc_hash::FxHashMap;

use super::builtins;
use super::code::Code;
use super::exception::{CLASSES, Exception, Outcome, raise, unsupported};
use super::value::{Body, Extension, Heap, Interpreter, Scope, Value};
use crate::diag::Span;
use crate::script::context::Context;

/// The scope and source of the code being executed.
#[derive(Clone, Copy)]
pub(super) struct Frame<'h> {
    pub scope: &'h Scope<'h>,
    pub code: &'h Code,
}

pub(super) enum Flow<'h> {
    Next,
    Break,
    Continue,
    Return(Value<'h>),
}

impl<'h> Interpreter<'h> {
    pub fn new(heap: &'h Heap<'h>, context: &'h Context<'h>, extension: &'h dyn Extension) -> Outcome<Self> {
        let builtins = heap.scope(None)?;
        builtins.define(builtins::FUNCTIONS);
        CLASSES.iter().for_each(|class| builtins.set(class, Value::ExceptionClass(class)));
        Ok(Self {
            heap,
            context,
            extension,
            builtins,
            modules: FxHashMap::default(),
            call_site: None,
            current_exception: None,
        })
    }

    pub fn call_site(&self) -> Span {
        self.call_site.map(|(code, range)| code.span(range)).unwrap_or_default()
    }

    /// Executes `code` as a module with the global scope `scope`.
    pub fn run(&mut self, code: Code, scope: &'h Scope<'h>) -> Outcome<()> {
        let tree = self.heap.trees.alloc(code.parse()?);
        let frame = Frame { scope, code: self.heap.codes.alloc(code) };
        for statement in &tree.body {
            if !matches!(self.execute_block(std::slice::from_ref(statement), frame)?, Flow::Next) {
                let syntax_error =
                    Exception::new("SyntaxError", "`return`, `break` or `continue` is outside a function or loop");
                return Err(syntax_error.with_origin(|| frame.code.span(statement.range())));
            }
        }
        Ok(())
    }

    pub(super) fn execute_block(&mut self, statements: &'h [Stmt], frame: Frame<'h>) -> Outcome<Flow<'h>> {
        for statement in statements {
            let flow = self.heap.nested(|| self.execute_statement(statement, frame));
            match flow.map_err(|exception| exception.with_origin(|| frame.code.span(statement.range())))? {
                Flow::Next => {}
                other => return Ok(other),
            }
        }
        Ok(Flow::Next)
    }

    fn execute_statement(&mut self, statement: &'h Stmt, frame: Frame<'h>) -> Outcome<Flow<'h>> {
        match statement {
            Stmt::Expr(node) => _ = self.evaluate(&node.value, frame)?,
            Stmt::Assign(node) => {
                let value = self.evaluate(&node.value, frame)?;
                node.targets.iter().try_for_each(|target| self.assign(target, value, frame))?;
            }
            Stmt::AnnAssign(node) => {
                if let Some(value) = self.evaluate_optional(&node.value, frame)? {
                    self.assign(&node.target, value, frame)?;
                }
            }
            Stmt::AugAssign(node) => self.execute_augmented_assignment(node, frame)?,
            Stmt::Delete(node) => node.targets.iter().try_for_each(|target| self.delete(target, frame))?,
            Stmt::If(node) => {
                let clauses = node.elif_else_clauses.iter().map(|clause| (clause.test.as_ref(), &clause.body[..]));
                for (test, body) in std::iter::once((Some(&*node.test), &node.body[..])).chain(clauses) {
                    if test.map_or(Ok(true), |test| self.evaluate_condition(test, frame))? {
                        return self.execute_block(body, frame);
                    }
                }
            }
            Stmt::While(node) => {
                return self.execute_loop(&node.body, &node.orelse, frame, |machine| {
                    machine.evaluate_condition(&node.test, frame)
                });
            }
            Stmt::For(node) if !node.is_async => {
                let mut cursor = self.heap.cursor(self.evaluate(&node.iter, frame)?)?;
                return self.execute_loop(&node.body, &node.orelse, frame, |machine| {
                    cursor.next().map_or(Ok(false), |item| machine.assign(&node.target, item, frame).map(|()| true))
                });
            }
            Stmt::FunctionDef(node) if !node.is_async => self.define(node, frame)?,
            Stmt::Return(node) => {
                return Ok(Flow::Return(self.evaluate_optional(&node.value, frame)?.unwrap_or(Value::None)));
            }
            Stmt::Break(_) => return Ok(Flow::Break),
            Stmt::Continue(_) => return Ok(Flow::Continue),
            Stmt::Pass(_) => {}
            Stmt::Assert(node) => {
                if !self.evaluate_condition(&node.test, frame)? {
                    let message = self.evaluate_optional(&node.msg, frame)?.unwrap_or(Value::Str(""));
                    return raise("AssertionError", self.heap.str(message)?);
                }
            }
            Stmt::Raise(node) => {
                return match self.evaluate_optional(&node.exc, frame)?.or(self.current_exception.map(Value::Exception))
                {
                    Some(Value::Exception(exception)) => Err(exception.clone()),
                    Some(Value::ExceptionClass(class)) => raise(class, ""),
                    _ => raise("TypeError", "only an exception can be raised"),
                };
            }
            Stmt::Try(node) if !node.is_star => return self.execute_try(node, frame),
            Stmt::Import(node) => self.import(node, frame)?,
            Stmt::ImportFrom(node) => self.import_from(node, frame)?,
            Stmt::Global(node) => {
                let globals = frame.scope.chain().last().unwrap_or(frame.scope);
                node.names.iter().for_each(|name| frame.scope.bind_to_outer(name, globals));
            }
            Stmt::Nonlocal(node) => {
                for name in &node.names {
                    let Some(owner) = frame.scope.chain().skip(1).find(|scope| scope.get(name).is_some()) else {
                        return raise("NameError", format!("no enclosing function has a variable `{name}`"));
                    };
                    frame.scope.bind_to_outer(name, owner);
                }
            }
            Stmt::ClassDef(_) => return unsupported("classes"),
            _ => return unsupported("this kind of statement"),
        }
        Ok(Flow::Next)
    }

    fn execute_loop(
        &mut self,
        body: &'h [Stmt],
        else_body: &'h [Stmt],
        frame: Frame<'h>,
        mut advance: impl FnMut(&mut Self) -> Outcome<bool>,
    ) -> Outcome<Flow<'h>> {
        while advance(self)? {
            match self.execute_block(body, frame)? {
                Flow::Break => return Ok(Flow::Next),
                Flow::Next | Flow::Continue => {}
                flow => return Ok(flow),
            }
        }
        self.execute_block(else_body, frame)
    }

    fn define(&mut self, node: &'h ast::StmtFunctionDef, frame: Frame<'h>) -> Outcome<()> {
        let mut function = self.function(&node.name, Some(&node.parameters), Body::Block(&node.body), frame)?;
        for decorator in node.decorator_list.iter().rev() {
            let decorator = self.evaluate(&decorator.expression, frame)?;
            function = self.call_with(decorator, &[function])?;
        }
        frame.scope.set(&node.name, function);
        Ok(())
    }

    fn execute_try(&mut self, node: &'h ast::StmtTry, frame: Frame<'h>) -> Outcome<Flow<'h>> {
        let result = match self.execute_block(&node.body, frame) {
            Ok(Flow::Next) => self.execute_block(&node.orelse, frame),
            Err(exception) if exception.can_be_caught() => self.handle_exception(exception, &node.handlers, frame),
            other => other,
        };
        if result.as_ref().is_err_and(|exception| !exception.can_be_caught()) {
            return result;
        }
        match self.execute_block(&node.finalbody, frame)? {
            Flow::Next => result,
            other => Ok(other),
        }
    }

    fn handle_exception(
        &mut self,
        exception: Exception,
        handlers: &'h [ast::ExceptHandler],
        frame: Frame<'h>,
    ) -> Outcome<Flow<'h>> {
        let caught = self.heap.exception(exception)?;
        for ast::ExceptHandler::ExceptHandler(handler) in handlers {
            let class = self.evaluate_optional(&handler.type_, frame)?;
            if class.is_none_or(|class| builtins::is_instance(Value::Exception(caught), class)) {
                handler.name.iter().for_each(|name| frame.scope.set(name, Value::Exception(caught)));
                let outer = self.current_exception.replace(caught);
                let result = self.execute_block(&handler.body, frame);
                self.current_exception = outer;
                return result;
            }
        }
        Err(caught.clone())
    }

    pub(super) fn assign(&mut self, target: &'h Expr, value: Value<'h>, frame: Frame<'h>) -> Outcome<()> {
        self.heap.nested(|| match target {
            Expr::Name(node) => self.heap.charge(size_of::<Value>()).map(|()| frame.scope.set(&node.id, value)),
            Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
                self.unpack(elts, value, frame)
            }
            Expr::Starred(node) => self.assign(&node.value, value, frame),
            Expr::Subscript(node) => {
                let (container, key) = (self.evaluate(&node.value, frame)?, self.evaluate(&node.slice, frame)?);
                self.heap.set_item(container, key, value)
            }
            _ => unsupported("assignment to an attribute"),
        })
    }

    fn unpack(&mut self, targets: &'h [Expr], value: Value<'h>, frame: Frame<'h>) -> Outcome<()> {
        let mut items = self.heap.items(value)?;
        if let Some(star) = targets.iter().position(Expr::is_starred_expr)
            && let Some(starred_count) = (items.len() + 1).checked_sub(targets.len())
        {
            let rest = self.heap.list(items.drain(star..star + starred_count).collect())?;
            items.insert(star, rest);
        }
        if items.len() != targets.len() {
            return raise("ValueError", format!("cannot unpack {} values into {} names", items.len(), targets.len()));
        }
        targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item, frame))
    }

    fn execute_augmented_assignment(&mut self, node: &'h ast::StmtAugAssign, frame: Frame<'h>) -> Outcome<()> {
        let Expr::Subscript(subscript) = &*node.target else {
            let (old, operand) = (self.evaluate(&node.target, frame)?, self.evaluate(&node.value, frame)?);
            return self.assign(&node.target, self.heap.binary_in_place(node.op, old, operand)?, frame);
        };
        let (container, key) = (self.evaluate(&subscript.value, frame)?, self.evaluate(&subscript.slice, frame)?);
        let (old, operand) = (self.heap.item(container, key)?, self.evaluate(&node.value, frame)?);
        self.heap.set_item(container, key, self.heap.binary_in_place(node.op, old, operand)?)
    }

    fn delete(&mut self, target: &'h Expr, frame: Frame<'h>) -> Outcome<()> {
        match target {
            Expr::Name(node) if frame.scope.remove(&node.id) => Ok(()),
            Expr::Subscript(node) => {
                let (container, key) = (self.evaluate(&node.value, frame)?, self.evaluate(&node.slice, frame)?);
                self.heap.remove_item(container, key).map(drop)
            }
            _ => raise("NameError", "`del` needs a variable of this scope or an item"),
        }
    }
}
