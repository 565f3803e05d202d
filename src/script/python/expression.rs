//! Evaluates expressions.

use ruff_python_ast::{self as ast, BoolOp, Expr, Number, Operator, UnaryOp};
use ruff_text_size::Ranged;

use super::exception::{Outcome, raise, unsupported};
use super::statement::Frame;
use super::value::{Body, Interpreter, Value};
use super::{collections, strings};

impl<'h> Interpreter<'h> {
    pub(super) fn evaluate(&mut self, expr: &'h Expr, frame: Frame<'h>) -> Outcome<Value<'h>> {
        let result = self.heap.nested(|| self.evaluate_node(expr, frame));
        result.map_err(|exception| exception.with_origin(|| frame.code.span(expr.range())))
    }

    pub(super) fn evaluate_optional(
        &mut self,
        expr: &'h Option<Box<Expr>>,
        frame: Frame<'h>,
    ) -> Outcome<Option<Value<'h>>> {
        expr.as_ref().map(|expr| self.evaluate(expr, frame)).transpose()
    }

    pub(super) fn evaluate_condition(&mut self, expr: &'h Expr, frame: Frame<'h>) -> Outcome<bool> {
        self.evaluate(expr, frame).map(Value::is_true)
    }

    fn evaluate_node(&mut self, expr: &'h Expr, frame: Frame<'h>) -> Outcome<Value<'h>> {
        let heap = self.heap;
        match expr {
            Expr::NoneLiteral(_) | Expr::EllipsisLiteral(_) => Ok(Value::None),
            Expr::BooleanLiteral(node) => Ok(Value::Bool(node.value)),
            Expr::NumberLiteral(node) => match &node.value {
                Number::Int(value) => super::operators::check_overflow(value.as_i64()),
                Number::Float(value) => Ok(Value::Float(*value)),
                Number::Complex { .. } => unsupported("complex numbers"),
            },
            Expr::StringLiteral(node) => Ok(Value::Str(node.value.to_str())),
            Expr::FString(node) => self.evaluate_f_string(node, frame),
            Expr::Name(node) => {
                match frame.scope.chain().chain([self.builtins]).find_map(|scope| scope.get(&node.id)) {
                    Some(value) => Ok(value),
                    None => raise("NameError", format!("`{}` is not defined", node.id)),
                }
            }
            Expr::Named(node) => {
                let value = self.evaluate(&node.value, frame)?;
                self.assign(&node.target, value, frame).map(|()| value)
            }
            Expr::Tuple(node) => heap.tuple(&self.evaluate_sequence(&node.elts, frame)?),
            Expr::List(node) => heap.list(self.evaluate_sequence(&node.elts, frame)?),
            Expr::Set(node) => heap.set(self.evaluate_sequence(&node.elts, frame)?),
            Expr::Dict(node) => self.dict(node, frame),
            Expr::ListComp(node) => heap.list(self.comprehension(&[&node.elt], &node.generators, frame)?),
            Expr::SetComp(node) => heap.set(self.comprehension(&[&node.elt], &node.generators, frame)?),
            Expr::Generator(node) => heap.iterator(self.comprehension(&[&node.elt], &node.generators, frame)?),
            Expr::DictComp(ast::ExprDictComp { key: Some(key), value, generators, .. }) => heap
                .dict(self.comprehension(&[key, value], generators, frame)?.chunks(2).map(|pair| (pair[0], pair[1]))),
            Expr::BoolOp(node) => {
                let mut value = Value::None;
                for operand in &node.values {
                    value = self.evaluate(operand, frame)?;
                    if value.is_true() == (node.op == BoolOp::Or) {
                        break;
                    }
                }
                Ok(value)
            }
            Expr::UnaryOp(node) => match (node.op, self.evaluate(&node.operand, frame)?) {
                (UnaryOp::Not, value) => Ok(Value::Bool(!value.is_true())),
                (UnaryOp::Invert, value) => heap.binary(Operator::BitXor, value, Value::Int(-1)),
                (op, value) if value.as_float().is_some() => {
                    heap.binary(Operator::Mult, value, Value::Int(if op == UnaryOp::USub { -1 } else { 1 }))
                }
                (_, value) => raise("TypeError", format!("unary `+` and `-` do not apply to a {}", value.type_name())),
            },
            Expr::BinOp(node) => {
                heap.binary(node.op, self.evaluate(&node.left, frame)?, self.evaluate(&node.right, frame)?)
            }
            Expr::Compare(node) => {
                let mut left = self.evaluate(node.first_operand(), frame)?;
                for (op, right) in node.ops.iter().zip(node.comparators()) {
                    let right = self.evaluate(right, frame)?;
                    if !heap.compare(*op, left, right)? {
                        return Ok(Value::Bool(false));
                    }
                    left = right;
                }
                Ok(Value::Bool(true))
            }
            Expr::If(node) => {
                let branch = if self.evaluate_condition(&node.test, frame)? { &node.body } else { &node.orelse };
                self.evaluate(branch, frame)
            }
            Expr::Lambda(node) => {
                self.function("<lambda>", node.parameters.as_deref(), Body::Lambda(&node.body), frame)
            }
            Expr::Call(node) => self.call_expression(node, frame),
            Expr::Attribute(node) => {
                let owner = self.evaluate(&node.value, frame)?;
                self.attribute(owner, &node.attr)
            }
            Expr::Subscript(node) => {
                let container = self.evaluate(&node.value, frame)?;
                let Expr::Slice(slice) = &*node.slice else {
                    return heap.item(container, self.evaluate(&node.slice, frame)?);
                };
                let mut bound = |part| self.evaluate_optional(part, frame).map(|value| value.unwrap_or(Value::None));
                heap.sliced(container, [bound(&slice.lower)?, bound(&slice.upper)?, bound(&slice.step)?])
            }
            Expr::Slice(_) => unsupported("a slice here"),
            Expr::Yield(_) | Expr::YieldFrom(_) => unsupported("`yield`"),
            _ => unsupported("this kind of expression"),
        }
    }

    pub(super) fn attribute(&mut self, owner: Value<'h>, name: &'h str) -> Outcome<Value<'h>> {
        let attribute = match owner {
            Value::Object(object) => object.names.get(name),
            Value::Unit(unit) => self.extension.get_kernel_attribute(self.heap, unit, name)?,
            Value::Function(function) if name == "__name__" => Some(Value::Str(function.name)),
            _ if strings::has_method(owner, name) || collections::has_method(owner, name) => {
                Some(Value::Method(&self.heap.slice(&[owner])?[0], name))
            }
            _ => None,
        };
        match (attribute, owner) {
            (Some(value), _) => Ok(value),
            (None, Value::Object(object)) if object.class == "module" => {
                let defined_names = object.names.entries().into_iter().map(|(name, _)| name);
                raise(
                    "AttributeError",
                    self.extension.describe_missing_attribute(object.text, name, defined_names.collect()),
                )
            }
            (None, _) => raise("AttributeError", format!("a {} has no attribute `{name}`", owner.type_name())),
        }
    }

    /// Evaluates the elements of a display or the arguments of a call, unpacking `*` expressions.
    pub(super) fn evaluate_sequence(&mut self, elements: &'h [Expr], frame: Frame<'h>) -> Outcome<Vec<Value<'h>>> {
        let mut items = Vec::with_capacity(elements.len());
        for element in elements {
            match element {
                Expr::Starred(node) => items.extend(self.heap.items(self.evaluate(&node.value, frame)?)?),
                _ => items.push(self.evaluate(element, frame)?),
            }
        }
        Ok(items)
    }

    fn dict(&mut self, node: &'h ast::ExprDict, frame: Frame<'h>) -> Outcome<Value<'h>> {
        let mut entries = vec![];
        for item in &node.items {
            match &item.key {
                Some(key) => entries.push((self.evaluate(key, frame)?, self.evaluate(&item.value, frame)?)),
                None => entries.extend(self.heap.pairs(self.evaluate(&item.value, frame)?)?),
            }
        }
        self.heap.dict(entries)
    }

    /// Returns the concatenated values of `elements` for each iteration of `generators`.
    fn comprehension(
        &mut self,
        elements: &[&'h Expr],
        generators: &'h [ast::Comprehension],
        frame: Frame<'h>,
    ) -> Outcome<Vec<Value<'h>>> {
        let mut items = vec![];
        let frame = Frame { scope: self.heap.scope(Some(frame.scope))?, ..frame };
        self.run_generators(elements, generators, frame, &mut items)?;
        Ok(items)
    }

    fn run_generators(
        &mut self,
        elements: &[&'h Expr],
        generators: &'h [ast::Comprehension],
        frame: Frame<'h>,
        items: &mut Vec<Value<'h>>,
    ) -> Outcome<()> {
        let Some((generator, inner)) = generators.split_first() else {
            return elements.iter().try_for_each(|element| self.evaluate(element, frame).map(|item| items.push(item)));
        };
        'items: for item in self.heap.cursor(self.evaluate(&generator.iter, frame)?)? {
            self.assign(&generator.target, item, frame)?;
            for condition in &generator.ifs {
                if !self.evaluate_condition(condition, frame)? {
                    continue 'items;
                }
            }
            self.heap.nested(|| self.run_generators(elements, inner, frame, items))?;
        }
        Ok(())
    }

    fn evaluate_f_string(&mut self, node: &'h ast::ExprFString, frame: Frame<'h>) -> Outcome<Value<'h>> {
        let mut text = String::new();
        for part in &node.value {
            match part {
                ast::FStringPartRef::Literal(literal) => text.push_str(&literal.value),
                ast::FStringPartRef::FString(part) => self.interpolate(&part.elements, frame, &mut text)?,
            }
        }
        self.heap.string(text)
    }

    fn interpolate(
        &mut self,
        elements: &'h ast::InterpolatedStringElements,
        frame: Frame<'h>,
        text: &mut String,
    ) -> Outcome<()> {
        for element in elements {
            let field = match element {
                ast::InterpolatedStringElement::Literal(literal) => {
                    text.push_str(&literal.value);
                    continue;
                }
                ast::InterpolatedStringElement::Interpolation(field) => field,
            };
            let (value, mut spec) = (self.evaluate(&field.expression, frame)?, String::new());
            if let Some(nested) = &field.format_spec {
                self.interpolate(&nested.elements, frame, &mut spec)?;
            }
            text.extend(field.debug_text.as_ref().map(ast::DebugText::as_str));
            let uses_repr = field.debug_text.is_some() && spec.is_empty();
            let conversion = field.conversion.to_char().or(uses_repr.then_some('r'));
            self.heap.append(text, &self.heap.format(self.heap.apply_conversion(value, conversion)?, &spec)?)?;
        }
        Ok(())
    }
}
