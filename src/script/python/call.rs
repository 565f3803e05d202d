//! Functions and calls.

use ruff_python_ast as ast;

use super::exception::{Exception, Outcome, raise};
use super::heap::ENTRY_BYTES;
use super::statement::{Flow, Frame};
use super::value::{Arguments, Body, Function, Interpreter, Scope, Value};
use super::{collections, strings};

impl<'h> Interpreter<'h> {
    pub(super) fn function(
        &mut self,
        name: &'h str,
        parameters: Option<&'h ast::Parameters>,
        body: Body<'h>,
        frame: Frame<'h>,
    ) -> Outcome<Value<'h>> {
        let mut defaults = vec![];
        for parameter in parameters.iter().flat_map(|parameters| parameters.iter_non_variadic_params()) {
            defaults.extend(
                self.evaluate_optional(&parameter.default, frame)?.map(|value| (parameter.name().as_str(), value)),
            );
        }
        self.heap.charge((defaults.len() + 1) * ENTRY_BYTES)?;
        let function = Function { name, parameters, defaults, body, scope: frame.scope, code: frame.code };
        Ok(Value::Function(self.heap.functions.alloc(function)))
    }

    pub(super) fn call_expression(&mut self, node: &'h ast::ExprCall, frame: Frame<'h>) -> Outcome<Value<'h>> {
        let callee = self.evaluate(&node.func, frame)?;
        let mut arguments = Arguments::new(self.heap, &self.evaluate_sequence(&node.arguments.args, frame)?);
        for keyword in &node.arguments.keywords {
            let value = self.evaluate(&keyword.value, frame)?;
            let Some(name) = &keyword.arg else {
                for (name, value) in self.heap.pairs(value)? {
                    arguments.keywords.push((arguments.convert("a keyword", name)?, value));
                }
                continue;
            };
            arguments.keywords.push((name, value));
        }
        let range = ruff_text_size::Ranged::range(node);
        self.call_site = Some((frame.code, range));
        self.call(callee, arguments)
            .map_err(|exception| exception.with_caller(&frame.code.span(range), "called from here"))
    }

    pub fn call_with(&mut self, callee: Value<'h>, positional: &[Value<'h>]) -> Outcome<Value<'h>> {
        self.heap.nested(|| self.call(callee, Arguments::new(self.heap, positional)))
    }

    fn call(&mut self, callee: Value<'h>, mut arguments: Arguments<'h>) -> Outcome<Value<'h>> {
        let result = match callee {
            Value::Function(function) => return self.call_function(function, arguments),
            Value::Native(native) => {
                arguments.function = native.0;
                native.1(self, &mut arguments)?
            }
            Value::Method(receiver, name) => {
                arguments.function = name;
                match *receiver {
                    Value::Str(text) => strings::call_method(self, text, &mut arguments)?,
                    Value::Unit(unit) => self.extension.call_kernel_method(self, unit, &mut arguments)?,
                    container => collections::call_method(self, container, &mut arguments)?,
                }
            }
            Value::Getter(value) => *value,
            Value::ExceptionClass(class) => {
                let message = self.heap.str(arguments.take("message").unwrap_or(Value::Str("")))?;
                Value::Exception(self.heap.exception(Exception::new(class, &message))?)
            }
            _ => return raise("TypeError", format!("a {} cannot be called", callee.type_name())),
        };
        arguments.finish().map(|()| result)
    }

    fn call_function(&mut self, function: &'h Function<'h>, mut arguments: Arguments<'h>) -> Outcome<Value<'h>> {
        let frame = Frame { scope: self.heap.scope(Some(function.scope))?, code: function.code };
        arguments.function = function.name;
        if let Some(parameters) = function.parameters {
            self.bind(function, parameters, &mut arguments, frame.scope)?;
        }
        arguments.finish()?;
        match function.body {
            Body::Lambda(expr) => self.evaluate(expr, frame),
            Body::Block(statements) => match self.execute_block(statements, frame)? {
                Flow::Return(value) => Ok(value),
                Flow::Next => Ok(Value::None),
                _ => raise("SyntaxError", "`break` or `continue` is outside a loop"),
            },
        }
    }

    fn bind(
        &self,
        function: &Function<'h>,
        parameters: &'h ast::Parameters,
        arguments: &mut Arguments<'h>,
        scope: &Scope<'h>,
    ) -> Outcome<()> {
        self.heap.charge_steps(parameters.len())?;
        let positional = parameters.posonlyargs.len() + parameters.args.len();
        for (position, parameter) in parameters.iter_non_variadic_params().enumerate() {
            let name = parameter.name().as_str();
            let passed = if position < positional { arguments.take(name) } else { arguments.keyword(name) };
            let default = || {
                function.defaults.iter().find(|(parameter_name, _)| *parameter_name == name).map(|(_, value)| *value)
            };
            let Some(value) = passed.or_else(default) else {
                return raise("TypeError", format!("{}() needs the argument `{name}`", function.name));
            };
            scope.set(name, value);
        }
        if let Some(rest) = &parameters.vararg {
            scope.set(&rest.name, self.heap.tuple(&arguments.rest())?);
        }
        if let Some(rest) = &parameters.kwarg {
            let entries = arguments.other_keywords().into_iter().map(|(name, value)| (Value::Str(name), value));
            scope.set(&rest.name, self.heap.dict(entries)?);
        }
        Ok(())
    }
}
