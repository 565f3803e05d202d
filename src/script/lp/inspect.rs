//! Kernel introspection for scripts.

use std::cell::RefCell;

use super::{TRANSFORM_STEPS, dtype};
use crate::ir::{Expr, Kernel, Name, Node, StatementCursor, Tag, Variable};
use crate::script::python::{Arguments, Heap, Interpreter, Native, Outcome, Table, Value, raise};
use crate::script::unit::Unit;
use crate::transform::Match;

pub const FUNCTIONS: &[Native] = &[
    Native("find_instructions", |m, a| {
        let (kernels, choice): (_, Match) = (a.required::<&Unit>("program")?.kernels()?, a.required("insn_match")?);
        m.heap.charge_steps(TRANSFORM_STEPS)?;
        let matches =
            kernels.iter().flat_map(|kernel| kernel.matching(&choice).into_iter().map(move |cursor| (kernel, cursor)));
        m.heap.list(
            matches
                .map(|(kernel, cursor)| View { heap: m.heap, kernel }.instruction(&cursor))
                .collect::<Outcome<_>>()?,
        )
    }),
    Native("find_rules_matching", |m, a| {
        let matches = kernel(a)?.find_rules_matching(a.required("pattern")?);
        m.heap.list(matches.iter().map(|name| m.heap.string(name)).collect::<Outcome<_>>()?)
    }),
    Native("find_one_rule_matching", |m, a| m.heap.string(kernel(a)?.find_one_rule_matching(a.required("pattern")?)?)),
    Native("find_unused_axis_tag", unused_axis),
    Native("has_schedulable_iname_nesting", |_, a| kernel(a).map(|_| Value::Bool(true))),
    Native("get_iname_duplication_options", |m, a| kernel(a).and_then(|_| m.heap.iterator(vec![]))),
];

fn kernel(arguments: &mut Arguments) -> Outcome<Kernel> {
    arguments.heap.charge_steps(TRANSFORM_STEPS)?;
    Ok(arguments.required::<&Unit>("kernel")?.kernel()?)
}

fn unused_axis<'h>(machine: &mut Interpreter<'h>, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let (kernel, kind): (_, &str) = (kernel(arguments)?, arguments.required("kind")?);
    let chosen = kernel.matching(&arguments.or_default("insn_match")?);
    let used: Vec<Tag> =
        chosen.iter().flat_map(|cursor| cursor.loops().map(|around| kernel.tag(&around.iname))).collect();
    for axis in 0..3 {
        let tag: Tag = format!("{kind}.{axis}").parse()?;
        if !used.contains(&tag) {
            return machine.heap.string(tag.to_string());
        }
    }
    raise("LoopyError", format!("all three `{kind}` axes are in use"))
}

/// The loops of a nest as an isl set.
fn domain(nest: &Node) -> String {
    let (mut inames, mut bounds) = (vec![], vec![]);
    nest.walk(&mut |node| {
        inames.extend(node.as_loop().map(|matches| matches.iname.clone()));
        bounds.extend(
            node.as_loop().into_iter().flat_map(|matches| matches.constraints()).map(|bound| bound.to_string()),
        );
    });
    format!("{{[{}]: {}}}", inames.join(", "), bounds.join(" and "))
}

/// Converts the parts of one kernel to Python values.
struct View<'h, 'k> {
    heap: &'h Heap<'h>,
    kernel: &'k Kernel,
}

impl<'h> View<'h, '_> {
    /// A name in the case of its declaration.
    fn name(&self, name: &str) -> Outcome<Value<'h>> {
        let declared = self.kernel.variables.get(name).map_or("", |variable| variable.span.text());
        let declared =
            declared.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next().unwrap_or_default();
        match name.split_at_checked(declared.len()) {
            Some((start, suffix)) if start.eq_ignore_ascii_case(declared) => {
                self.heap.string([declared, suffix].concat())
            }
            _ => self.heap.string(name),
        }
    }

    fn table<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        entry: impl Fn(T) -> Outcome<(Name, Value<'h>)>,
    ) -> Outcome<&'h RefCell<Table<'h>>> {
        let table = self.heap.table([])?;
        table.borrow_mut().ignores_case = self.kernel.interface.is_some();
        for item in items {
            self.heap.charge_steps(1)?;
            let (name, value) = entry(item)?;
            self.heap.insert(table, self.name(&name)?, value)?;
        }
        Ok(table)
    }

    fn set(&self, names: impl IntoIterator<Item = Name>) -> Outcome<Value<'h>> {
        self.table(names, |name| Ok((name, Value::None))).map(Value::Set)
    }

    fn expr(&self, expr: Option<&Expr>) -> Outcome<Value<'h>> {
        expr.map_or(Ok(Value::None), |expr| {
            expr.as_int().map_or_else(|| self.heap.string(expr.to_string()), |value| Ok(Value::Int(value)))
        })
    }

    fn variable(&self, variable: &Variable) -> Outcome<Value<'h>> {
        let shape = variable.shape.iter().map(|dim| self.expr(dim.extent.as_ref())).collect::<Outcome<Vec<_>>>()?;
        let space =
            variable.space.map_or(Ok(Value::None), |space| self.heap.string(format!("{space:?}").to_lowercase()))?;
        let fields = [
            ("name", self.name(&variable.name)?),
            ("dtype", dtype(variable.ty)),
            ("shape", self.heap.tuple(&shape)?),
            ("address_space", space),
        ];
        self.heap.object("variable", &variable.to_string(), &fields)
    }

    fn variables(&self, keep: impl Fn(&Variable) -> bool) -> Outcome<Value<'h>> {
        let kept = self.kernel.variables.values().filter(|variable| keep(variable));
        self.table(kept, |variable| Ok((variable.name.clone(), self.variable(variable)?))).map(Value::Dict)
    }

    fn reads(&self, cursor: &StatementCursor) -> Vec<Name> {
        let expanded = cursor.statement.exprs().map(|expr| self.kernel.expand_rules(expr));
        expanded
            .flat_map(|expr| expr.loads().into_iter().map(|array_ref| array_ref.variable.clone()).collect::<Vec<_>>())
            .collect()
    }

    fn instruction(&self, cursor: &StatementCursor) -> Outcome<Value<'h>> {
        let (heap, statement) = (self.heap, cursor.statement);
        let written = Vec::from_iter(statement.target().map(|target| target.variable.clone()));
        let assignees = written.iter().map(|name| self.name(name)).collect::<Outcome<Vec<_>>>()?;
        let fields = [
            ("id", heap.string(&statement.id)?),
            ("tags", self.set(statement.tags.iter().cloned())?),
            ("within_inames", self.set(cursor.loops().map(|around| around.iname.clone()))?),
            ("assignee", statement.target().map_or(Ok(Value::None), |target| heap.string(target.to_string()))?),
            ("expression", self.expr(statement.value())?),
            ("assignee_var_names", heap.getter(heap.tuple(&assignees)?)),
            ("write_dependency_names", heap.getter(self.set(written)?)),
            ("read_dependency_names", heap.getter(self.set(self.reads(cursor))?)),
        ];
        heap.object("instruction", &format!("{}  {{id={}}}", statement.action, statement.id), &fields)
    }

    fn attribute(&self, name: &str) -> Outcome<Option<Value<'h>>> {
        let (heap, kernel) = (self.heap, self.kernel);
        let getter = |names: Vec<Name>| self.set(names).map(|set| heap.getter(set));
        let value = match name {
            "name" => heap.string(&kernel.name),
            "args" => heap.list(kernel.arguments().map(|argument| self.variable(argument)).collect::<Outcome<_>>()?),
            "arg_dict" => self.variables(Variable::is_argument),
            "temporary_variables" => self.variables(|variable| !variable.is_argument()),
            "instructions" => {
                heap.list(kernel.statements().iter().map(|cursor| self.instruction(cursor)).collect::<Outcome<_>>()?)
            }
            "id_to_insn" => self
                .table(kernel.statements(), |cursor| Ok((cursor.statement.id.clone(), self.instruction(&cursor)?)))
                .map(Value::Dict),
            "substitutions" => self
                .table(kernel.rules.iter(), |(name, rule)| Ok((name.clone(), self.expr(Some(&rule.body))?)))
                .map(Value::Dict),
            "domains" => {
                let nests = kernel.body.iter().filter(|node| node.any(&|node| node.as_loop().is_some()));
                heap.list(nests.map(|nest| heap.string(domain(nest))).collect::<Outcome<_>>()?)
            }
            "inames" => self.set(kernel.inames()),
            "all_inames" => getter(Vec::from_iter(kernel.inames())),
            "all_variable_names" => {
                getter(kernel.variables.keys().chain(kernel.rules.keys()).cloned().chain(kernel.inames()).collect())
            }
            "get_written_variables" => getter(Vec::from_iter(kernel.find_written_variables())),
            "get_read_variables" => getter(kernel.statements().iter().flat_map(|cursor| self.reads(cursor)).collect()),
            _ => return Ok(None),
        };
        value.map(Some)
    }
}

pub fn kernel_attribute<'h>(heap: &'h Heap<'h>, unit: &'h Unit, name: &'h str) -> Outcome<Option<Value<'h>>> {
    let value = match name {
        "with_entrypoints" | "with_kernel" | "iname_tags" | "copy" => {
            Value::Method(&heap.slice(&[Value::Unit(unit)])?[0], name)
        }
        "entrypoints" => heap.set(unit.entry_names().map(|name| Value::Str(name)))?,
        "callables_table" => heap.set(unit.names().map(|name| Value::Str(name)))?,
        "default_entrypoint" => heap.unit(unit.member(&unit.kernel()?.name)?)?,
        _ => return View { heap, kernel: &unit.kernel()? }.attribute(name),
    };
    Ok(Some(value))
}

pub fn call_kernel_method<'h>(
    machine: &mut Interpreter<'h>,
    unit: &'h Unit,
    arguments: &mut Arguments<'h>,
) -> Outcome<Value<'h>> {
    let heap = machine.heap;
    match arguments.function {
        "with_entrypoints" => heap.unit(unit.with_entries(&arguments.names("entrypoints")?)?),
        "with_kernel" => heap.unit(unit.with_members(arguments.required("kernel")?)?),
        "iname_tags" => {
            let kernel = unit.kernel()?;
            let tag =
                Some(kernel.tag(&kernel.find_iname(arguments.required("iname")?)?)).filter(|tag| *tag != Tag::For);
            heap.set(tag.map(|tag| heap.string(tag.to_string())).transpose()?)
        }
        _ => match arguments.optional("name")? {
            Some(name) => heap.unit(Unit::of_kernel(unit.kernel()?.renamed(name)?)),
            None => Ok(Value::Unit(unit)),
        },
    }
}
