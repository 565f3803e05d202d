//! Interprets the checks and the steps of a host plan.

use super::variant::Variant;
use crate::code::{DeviceCode, IndexWidth};
use crate::drivers::{Address, Launch, Parameter};
use crate::plan::{ExprId, HostPlan, Step, Variables};
use crate::scalar::{Type, Value, decode};
use crate::{Error, Result};

/// What one run has launched.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunStatistics {
    pub launch_count: usize,
    /// Of the widest launch.
    pub max_work_items: usize,
}

impl RunStatistics {
    pub(super) fn add_launch(&mut self, launch: &Launch, code: &DeviceCode) {
        let per_group = code.functions[launch.function].count_work_items_per_group();
        self.launch_count += 1;
        self.max_work_items =
            self.max_work_items.max(launch.group_counts.into_iter().fold(per_group, usize::saturating_mul));
    }
}

fn get_variable_name(plan: &HostPlan, index: usize) -> &str {
    plan.arguments.get(index).map_or_else(|| &plan.locals[index - plan.arguments.len()].0, |argument| &argument.name)
}

/// The values of the variables that an expression reads, for a message.
fn describe_operands(plan: &HostPlan, expr: ExprId, variables: &Variables) -> String {
    let describe = |index: usize| Some(format!("{} = {}", get_variable_name(plan, index), (*variables.get(index)?)?));
    let values: Vec<String> = plan.expressions.list_variables([expr]).into_iter().filter_map(describe).collect();
    if values.is_empty() { String::new() } else { format!(" (here {})", values.join(", ")) }
}

pub fn evaluate(plan: &HostPlan, expr: ExprId, variables: &Variables) -> Result<Value> {
    plan.expressions.evaluate(expr, variables).ok_or_else(|| {
        let is_unknown = |index: &usize| variables.get(*index).is_none_or(Option::is_none);
        Error::input(match plan.expressions.list_variables([expr]).into_iter().find(is_unknown) {
            Some(index) => format!("no value was given for `{}`", get_variable_name(plan, index)),
            None => format!(
                "a size in `{}` overflows or divides by zero{}",
                plan.name,
                describe_operands(plan, expr, variables)
            ),
        })
    })
}

pub fn run_checks(plan: &HostPlan, inputs: &Variables) -> Result<()> {
    for check in &plan.checks {
        if !evaluate(plan, check.condition, inputs).map_err(|error| error.with_location(&check.location))?.as_bool() {
            let message = format!("{}{}", check.message, describe_operands(plan, check.condition, inputs));
            return Err(Error::input(message).with_location(&check.location));
        }
    }
    Ok(())
}

/// The launch parameter for the value of a scalar expression.
pub fn create_parameter(
    plan: &HostPlan,
    scalar: ExprId,
    variables: &Variables,
    width: IndexWidth,
) -> Result<Parameter> {
    let ty = match plan.expressions.get(scalar).1 {
        Type::Index => Type::Int(width.bytes() as u8),
        ty => ty,
    };
    Ok(Parameter::from_scalar(ty, evaluate(plan, scalar, variables)?))
}

/// Receives each launch.
pub type LaunchSink<'a> = dyn FnMut(&Launch) -> Result<()> + 'a;

pub struct Interpreter<'a> {
    variant: &'a Variant,
    width: IndexWidth,
    /// Of the arguments, then of the plan's buffers.
    addresses: &'a [Address],
    /// Of the plan's buffers.
    buffer_lengths: &'a [usize],
    variables: Vec<Option<Value>>,
    launch: Launch,
}

impl<'a> Interpreter<'a> {
    pub fn new(
        variant: &'a Variant,
        width: IndexWidth,
        addresses: &'a [Address],
        buffer_lengths: &'a [usize],
        inputs: &Variables,
    ) -> Self {
        let locals = variant.plan.locals.iter().map(|(_, ty)| Some(Value::Int(0).convert(*ty)));
        let variables = inputs.iter().copied().chain(locals).collect();
        Self { variant, width, addresses, buffer_lengths, variables, launch: Launch::default() }
    }

    /// # Safety
    /// The addresses are live memory of the variant's device, with the stated lengths.
    pub unsafe fn run(mut self, sink: &mut LaunchSink) -> Result<()> {
        self.run_steps(&self.variant.plan.steps, sink)
    }

    fn run_steps(&mut self, steps: &[Step], sink: &mut LaunchSink) -> Result<()> {
        for step in steps {
            match step {
                Step::Assign { variable, value } => self.variables[*variable] = Some(self.evaluate(*value)?),
                Step::Fetch { variable, buffer, offset } => {
                    self.variables[*variable] = Some(self.fetch_element(*buffer, self.evaluate(*offset)?.as_int())?);
                }
                Step::Loop { variable, lower, upper, condition, body } => {
                    for counter in self.evaluate(*lower)?.as_int()..=self.evaluate(*upper)?.as_int() {
                        self.variables[*variable] = Some(Value::Int(counter));
                        if !self.evaluate(*condition)?.as_bool() {
                            break;
                        }
                        self.run_steps(body, sink)?;
                    }
                }
                Step::If { condition, body } if self.evaluate(*condition)?.as_bool() => self.run_steps(body, sink)?,
                Step::If { .. } => {}
                Step::Launch { function, group_counts } => self.run_launch(*function, group_counts, sink)?,
                Step::Stop { message, location } => return Err(Error::input(message).with_location(location)),
            }
        }
        Ok(())
    }

    fn fetch_element(&self, buffer: usize, offset: i64) -> Result<Value> {
        let plan = &self.variant.plan;
        let (name, ty, length) = match plan.arguments.get(buffer) {
            Some(array) if array.is_array => (&array.name, array.ty, self.variables[buffer].map_or(0, Value::as_int)),
            Some(scalar) => (&scalar.name, scalar.ty, 1),
            None => {
                let index = buffer - plan.arguments.len();
                (&plan.buffers[index].name, plan.buffers[index].ty, self.buffer_lengths[index] as i64)
            }
        };
        if !(0..length).contains(&offset) {
            return Err(Error::input(format!("`{name}` is read outside its bounds, at offset {offset}")));
        }
        let bytes = &mut [0; 16][..ty.bytes()];
        // SAFETY: the element lies within the length that the caller of `run` has stated.
        unsafe { self.variant.device.read_bytes(self.addresses[buffer], offset as usize * ty.bytes(), bytes) }?;
        Ok(decode(ty, bytes))
    }

    fn run_launch(&mut self, function: usize, group_counts: &[ExprId; 3], sink: &mut LaunchSink) -> Result<()> {
        for (axis, expr) in group_counts.iter().enumerate() {
            match self.evaluate(*expr)?.as_int() {
                ..=0 => return Ok(()),
                count => self.launch.group_counts[axis] = count as usize,
            }
        }
        let (plan, parameters) = (&self.variant.plan, &mut self.launch.parameters);
        parameters.clear();
        parameters.extend(
            plan.functions[function].buffers.iter().map(|buffer| Parameter::from_address(self.addresses[*buffer])),
        );
        for scalar in &plan.functions[function].scalars {
            parameters.push(create_parameter(plan, *scalar, &self.variables, self.width)?);
        }
        self.launch.function = function;
        sink(&self.launch)
    }

    fn evaluate(&self, expr: ExprId) -> Result<Value> {
        evaluate(&self.variant.plan, expr, &self.variables)
    }
}
