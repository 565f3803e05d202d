//! Generates random array arguments for given scalar arguments.

use indexmap::{IndexMap, IndexSet};
use num_complex::Complex64;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;

use super::flow::{Dataflow, list_exprs};
use super::interpret::{Fault, Inputs};
use super::probe::{Choice, Scalars, evaluate_on_scalars};
use super::subscripts::{SubscriptTest, bound_last_subscripts};
use crate::diag::{Error, ErrorKind, Result, Span};
use crate::ir::{Expr, ExprKind, Kernel, Name, Type, Value, Variable};
use crate::lower::Plan;
use crate::runtime::{Arguments, HostArray, Sizes};

/// Every argument of a call, in its declared type.
pub type Values = IndexMap<Name, HostArray>;

/// The padding after the last element that an assumed-size array needs, which detects a write past its end.
const PADDING_ELEMENTS: usize = 2;
/// The maximum extent to which a data-dependent subscript can grow an assumed-size array.
const MAX_GROWN_EXTENT: i64 = 1 << 26;
/// The maximum number of statement instances for which accesses that only a data-dependent guard keeps in bounds are
/// interpreted.
const MAX_GUARDED_ACCESS_WORK: f64 = 1e8;

/// Above this extent, row offsets are generated in ascending order. Random offsets would take quadratic time.
const MAX_RANDOM_ROW_LENGTH: i64 = 300;
/// The number of statement instances by which random loop bounds may exceed twice the estimate.
const STEP_MARGIN: f64 = 2e6;

/// A distribution of random data. Later variants are fallbacks for kernels that reach NaN or a `stop` on earlier ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    Signed,
    Positive,
    /// Matrices have a dominant diagonal.
    Dominant,
    /// The sum along any axis is below one.
    Small,
    Increasing,
}

impl Distribution {
    pub const ALL: [Distribution; 5] = [
        Distribution::Signed,
        Distribution::Positive,
        Distribution::Dominant,
        Distribution::Small,
        Distribution::Increasing,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Distribution::Signed => "signed",
            Distribution::Positive => "positive",
            Distribution::Dominant => "diagonally dominant",
            Distribution::Small => "small",
            Distribution::Increasing => "increasing",
        }
    }

    /// Maps `unit`, which is uniform in [0, 1), to the value of element `index` of an array of `shape`.
    fn sample_real(self, unit: f64, index: usize, shape: &[usize]) -> f64 {
        let small = || (0.1 + 0.8 * unit) / shape.iter().copied().max().unwrap_or(1) as f64;
        match (self, shape) {
            (Distribution::Signed, _) => 2.0 * unit - 1.0,
            (Distribution::Dominant, [rows, columns, ..]) if index % rows != index / rows % columns => small(),
            (Distribution::Positive | Distribution::Dominant, _) => 0.5 + unit,
            (Distribution::Small, _) => small(),
            (Distribution::Increasing, _) => 0.5 + (index as f64 + unit / 2.0) / shape.iter().product::<usize>() as f64,
        }
    }
}

pub struct Generator<'a> {
    kernel: &'a Kernel,
    plan: &'a Plan,
    provided: &'a Arguments,
    subscripts: SubscriptTest,
    is_for_timing: bool,
    /// The test of the transformed kernel, if its script has independence assertions.
    assertion_test: Option<SubscriptTest>,
    compared_constants: FxHashMap<Name, IndexSet<Value>>,
    offset_arrays: IndexSet<Name>,
    /// Upper bounds on the last subscripts of assumed-size arrays, ignoring guards.
    last_subscript_bounds: Vec<(Name, Option<Expr>)>,
}

impl<'a> Generator<'a> {
    pub fn new(kernel: &'a Kernel, plan: &'a Plan, provided: &'a Arguments) -> Self {
        let flow = Dataflow::from_kernel(kernel);
        let (compared, offsets) = (flow.find_compared_constants(list_exprs(kernel)), flow.find_offset_arrays(kernel));
        let last_subscript_bounds =
            kernel.statements().iter().flat_map(|cursor| bound_last_subscripts(kernel, cursor)).collect();
        Self {
            kernel,
            plan,
            provided,
            last_subscript_bounds,
            subscripts: SubscriptTest::from_kernel(kernel),
            is_for_timing: false,
            assertion_test: None,
            compared_constants: compared,
            offset_arrays: offsets,
        }
    }

    pub fn with_assertion_test(self, tested: &Kernel) -> Self {
        let has_assertions =
            tested.statements().iter().any(|cursor| !cursor.statement.independence_assertions.is_empty());
        Self { assertion_test: has_assertions.then(|| SubscriptTest::from_kernel(tested)), ..self }
    }

    /// Does not validate the provided arrays, and validates random arrays only on a prefix of a long call.
    pub fn for_timing(self) -> Self {
        Self { is_for_timing: true, ..self }
    }

    /// Whether the data must be validated by the interpreter, which is slow.
    pub fn needs_interpreter(&self) -> bool {
        !self.subscripts.is_empty() || self.assertion_test.is_some()
    }

    /// The arguments of the sequential program, then any that only the plan has.
    fn list_arguments(&self) -> IndexMap<&'a Name, &'a Variable> {
        let planned = self.plan.arguments.iter().map(|argument| &argument.variable);
        let added =
            planned.filter(|variable| !self.kernel.variables.get(&variable.name).is_some_and(Variable::is_argument));
        self.kernel.arguments().chain(added).map(|variable| (&variable.name, variable)).collect()
    }

    /// The scalars that the user provided, or that are inferred from the shapes of provided arrays.
    pub fn get_provided_scalars(&self) -> Result<Scalars> {
        let variables = self.list_arguments();
        if let Some((name, _)) = self.provided.iter().find(|(name, _)| !variables.contains_key(name)) {
            let names: Vec<&str> = variables.keys().map(|name| &***name).collect();
            let error = Error::new(ErrorKind::Input, format!("`{}` has no argument `{name}`", self.plan.name));
            return Err(error.note(format!("its arguments are {}", names.join(", "))));
        }
        let sizes = Sizes::infer(self.plan, self.provided)?;
        let get_provided_value = |name| self.get_provided_array(name).and_then(|array| array.values().next());
        let scalars = variables.into_values().filter(|variable| variable.is_scalar());
        Ok(scalars
            .filter_map(|Variable { name, .. }| Some((name.clone(), sizes.get(name).or(get_provided_value(name))?)))
            .collect())
    }

    fn get_provided_array(&self, name: &Name) -> Option<&'a HostArray> {
        self.provided.get(name)?.as_host()
    }

    pub fn has_random_arrays(&self) -> bool {
        self.kernel.arguments().any(|variable| self.is_random(&variable.name))
    }

    fn is_random(&self, name: &Name) -> bool {
        self.kernel.variables.get(name).is_some_and(|variable| variable.is_argument() && !variable.is_scalar())
            && self.provided.get(name).is_none()
    }

    /// The arguments of a launch. Provided arrays are passed unconverted, so that the launch validates their type and
    /// shape.
    pub fn build_arguments(&self, values: &Values) -> Arguments {
        let names = self.plan.arguments.iter().map(|argument| &argument.variable.name);
        names.map(|name| (name.clone(), self.get_provided_array(name).unwrap_or(&values[name]).clone())).collect()
    }

    /// A value for every argument, with which all subscripts stay in range.
    pub fn generate(&self, choice: &Choice, distribution: Distribution, rng: &mut ChaCha8Rng) -> Result<Values> {
        let variables = self.list_arguments();
        let get_required_length =
            |name: &Name| self.plan.arguments.iter().find(|argument| argument.variable.name == *name)?.length.as_ref();
        let mut shapes: IndexMap<&Name, Vec<usize>> = variables
            .values()
            .map(|variable| (&variable.name, self.compute_shape(variable, choice, get_required_length(&variable.name))))
            .collect();
        let declared = variables.values().flat_map(|variable| &variable.shape).filter_map(|dim| dim.extent.as_ref());
        let varying = declared
            .filter(|extent| extent.as_int().is_none())
            .filter_map(|extent| evaluate_on_scalars(extent, &choice.scalars));
        let min_extent = varying.map(Value::as_int).min().unwrap_or(3).max(1);
        let has_guarded_accesses =
            !choice.dry_run.maybe_out_of_bounds.is_empty() && choice.dry_run.work <= MAX_GUARDED_ACCESS_WORK;
        let extended_test = has_guarded_accesses
            .then(|| SubscriptTest::with_checked_arrays(self.kernel, &choice.dry_run.maybe_out_of_bounds));
        let test = extended_test.as_ref().unwrap_or(&self.subscripts);
        let is_random = test.address_variables.iter().any(|name| self.is_random(name));
        let checks_prefix_only = self.is_for_timing && choice.dry_run.work > STEP_MARGIN;
        let max_steps = match (checks_prefix_only, is_random) {
            (true, _) => STEP_MARGIN as usize,
            (_, true) => (STEP_MARGIN + 2.0 * choice.dry_run.work) as usize,
            _ => usize::MAX,
        };
        let mut values = Values::new();
        loop {
            for (name, variable) in
                variables.iter().filter(|(name, _)| !values.contains_key(**name)).collect::<Vec<_>>()
            {
                let array = match (choice.scalars.get(*name), self.get_provided_array(name)) {
                    (Some(value), _) => HostArray::scalar(variable.ty, *value),
                    (None, Some(array)) => array.convert(variable.ty)?,
                    (None, None) => self.generate_array(variable, &shapes[name], distribution, min_extent, rng)?,
                };
                values.insert((*name).clone(), array);
            }
            if self.is_for_timing && !self.has_random_arrays() {
                return Ok(values);
            }
            let inputs = GeneratedInputs { kernel: self.kernel, scalars: &choice.scalars, values: &values };
            let check_assertions = |()| match self.assertion_test.as_ref().map(|test| test.run(&inputs, max_steps)) {
                Some(violation @ Err((Fault::AssertionViolated { .. }, _))) => violation,
                _ => Ok(()),
            };
            match test.run(&inputs, max_steps).and_then(check_assertions) {
                Ok(()) => return Ok(values),
                Err((Fault::StepLimit, _)) if checks_prefix_only => return Ok(values),
                Err((Fault::Subscript { variable, axis, index: index @ 0..MAX_GROWN_EXTENT, .. }, _))
                    if variables.get(&variable).is_some_and(|variable| variable.shape[axis].extent.is_none())
                        && self.provided.get(&variable).is_none() =>
                {
                    shapes[&variable][axis] = 2 * index as usize + PADDING_ELEMENTS;
                    values.shift_remove(&variable);
                }
                Err((fault, span)) => return Err(self.describe_fault(test, fault, &span, &choice.scalars)),
            }
        }
    }

    /// The total element count of all variables, including locals.
    pub fn count_elements(&self, choice: &Choice) -> f64 {
        let count =
            |variable| self.compute_shape(variable, choice, None).iter().map(|extent| *extent as f64).product::<f64>();
        self.kernel.variables.values().map(count).sum()
    }

    /// The real scalar arguments without a provided value that are an operand of a comparison, such as a tolerance.
    pub fn find_thresholds(&self) -> IndexSet<&'a Name> {
        let mut sides = IndexSet::new();
        for expr in list_exprs(self.kernel) {
            expr.walk(&mut |subexpr| {
                if matches!(subexpr.kind(), ExprKind::Binary(op, ..) if op.is_comparison()) {
                    sides.extend(
                        subexpr.operands().into_iter().filter_map(|side| Some(side.as_load()?.variable.clone())),
                    );
                }
            });
        }
        let reals =
            self.kernel.arguments().filter(|variable| variable.is_scalar() && matches!(variable.ty, Type::Real(_)));
        reals
            .map(|variable| &variable.name)
            .filter(|name| sides.contains(*name) && self.provided.get(name).is_none())
            .collect()
    }

    /// `required_length` is the minimum length that a launch requires of an assumed-size array.
    fn compute_shape(&self, variable: &Variable, choice: &Choice, required_length: Option<&Expr>) -> Vec<usize> {
        let count = |expr| evaluate_on_scalars(expr, &choice.scalars).map_or(0, |value| value.as_int().max(0) as usize);
        let mut shape: Vec<usize> = variable.shape.iter().filter_map(|dim| dim.extent.as_ref()).map(count).collect();
        if let Some(axis) = variable.shape.iter().position(|dim| dim.extent.is_none()) {
            let length = required_length.map_or(0, count);
            let accessed_extent =
                choice.dry_run.required_extents.get(&variable.name).map_or(0, |needed| (*needed).max(0) as usize);
            let bounds = self
                .last_subscript_bounds
                .iter()
                .filter(|(name, _)| *name == variable.name)
                .flat_map(|(_, bound)| bound);
            let accessed_extent = bounds.map(|bound| count(bound) + 1).fold(accessed_extent, usize::max);
            let slice_size = shape.iter().fold(1usize, |size, extent| size.saturating_mul(*extent));
            shape.insert(axis, length.div_ceil(slice_size.max(1)).max(accessed_extent) + PADDING_ELEMENTS);
        }
        shape
    }

    /// Generates an array of `shape`. Integers that determine subscripts lie between 1 and `min_extent`.
    fn generate_array(
        &self,
        variable: &Variable,
        shape: &[usize],
        distribution: Distribution,
        min_extent: i64,
        rng: &mut ChaCha8Rng,
    ) -> Result<HostArray> {
        let constants: Vec<Value> =
            self.compared_constants.get(&variable.name).into_iter().flatten().copied().collect();
        let determines_subscripts = self.subscripts.address_variables.contains(&variable.name);
        let ascends = min_extent > MAX_RANDOM_ROW_LENGTH && self.offset_arrays.contains(&variable.name);
        let spacing = min_extent as f64 / shape.iter().product::<usize>() as f64;
        HostArray::from_fn(variable.ty, shape, |index| match variable.ty {
            Type::Logical(_) => Value::Bool(rng.random()),
            Type::Real(_) => Value::Real(distribution.sample_real(rng.random(), index, shape)),
            Type::Complex(_) => {
                let real = distribution.sample_real(rng.random(), index, shape);
                Value::Complex(Complex64::new(real, real * rng.random_range(-1.0..1.0)))
            }
            _ if ascends => Value::Int(1 + ((index as f64 + rng.random::<f64>()) * spacing) as i64),
            _ if distribution == Distribution::Increasing => Value::Int(index as i64 + 1),
            _ if distribution != Distribution::Dominant && !constants.is_empty() && rng.random() => {
                constants.choose(rng).copied().unwrap_or(Value::Int(1))
            }
            _ if determines_subscripts => Value::Int(rng.random_range(1..=min_extent)),
            _ => Value::Int(rng.random_range(if distribution == Distribution::Signed { -99 } else { 1 }..=99)),
        })
    }

    fn describe_fault(&self, test: &SubscriptTest, fault: Fault, span: &Span, scalars: &Scalars) -> Error {
        let kind =
            if matches!(fault, Fault::AssertionViolated { .. }) { ErrorKind::Mismatch } else { ErrorKind::Input };
        let message = match fault {
            Fault::AssertionViolated { variable, iterations: [first, second] } => format!(
                "`assume_independent` does not hold: iterations {first} and {second} (counted as in scripts) touch one element of `{variable}`"
            ),
            Fault::Subscript { variable, axis, index, extent } => {
                let lower = evaluate_on_scalars(&self.kernel.variables[&variable].shape[axis].lower, scalars)
                    .map_or(0, Value::as_int);
                let (index, upper) = (index.saturating_add(lower), lower + extent - 1);
                format!("subscript {} of `{variable}` is {index}, outside {lower}:{upper}", axis + 1)
            }
            Fault::Stop(message) => format!("the call stops: {message}"),
            Fault::Undefined => "an integer is divided by zero".into(),
            Fault::NonTermination => "a loop does not end".into(),
            Fault::StepLimit => "the loops run too long".into(),
        };
        let random: Vec<String> =
            test.address_variables.iter().filter(|name| self.is_random(name)).map(|name| format!("`{name}`")).collect();
        if random.is_empty() {
            return Error::new(kind, message).at(span);
        }
        Error::new(ErrorKind::Input, format!("with random data, {message}"))
            .at(span)
            .note(format!("give real values of {} with --inputs FILE.npz", random.join(", ")))
    }
}

/// The lower bound and the extent of each axis of `variable`, which has `element_count` elements.
pub fn compute_axes(variable: &Variable, element_count: usize, scalars: &Scalars) -> Vec<(i64, usize)> {
    let evaluate_bound = |expr| evaluate_on_scalars(expr, scalars).map_or(0, Value::as_int);
    let extents: Vec<_> = variable
        .shape
        .iter()
        .map(|dim| dim.extent.as_ref().map(|extent| evaluate_bound(extent).max(0) as usize))
        .collect();
    let slice_size = extents.iter().flatten().fold(1usize, |size, extent| size.saturating_mul(*extent));
    let axes = variable.shape.iter().zip(extents);
    axes.map(|(dim, extent)| (evaluate_bound(&dim.lower), extent.unwrap_or(element_count.div_ceil(slice_size.max(1)))))
        .collect()
}

struct GeneratedInputs<'a> {
    kernel: &'a Kernel,
    scalars: &'a Scalars,
    values: &'a Values,
}

impl Inputs for GeneratedInputs<'_> {
    fn last_extent(&self, variable: &Name) -> i64 {
        let declared = &self.kernel.variables[variable];
        let declared_axes = compute_axes(declared, self.values[variable].len(), self.scalars);
        declared
            .shape
            .iter()
            .zip(declared_axes)
            .find(|(dim, _)| dim.extent.is_none())
            .map_or(0, |(_, (_, extent))| extent as i64)
    }

    fn element(&self, variable: &Name, offset: usize) -> Option<Value> {
        self.values.get(variable).filter(|array| offset < array.len()).map(|array| array.get(offset))
    }
}
