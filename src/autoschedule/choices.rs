//! The numbers that the scheduler is free to choose.

use std::collections::BTreeMap;

/// Values for some knobs, by name. The others take the model's value.
pub type Choices = BTreeMap<String, i64>;

#[derive(Clone, Debug, PartialEq)]
pub struct Knob {
    /// The loop that it concerns and what it sets, such as `i.lanes`.
    pub name: String,
    /// The model's value comes first.
    pub options: Vec<i64>,
    pub chosen: i64,
}

impl Knob {
    /// With the value that `choices` has for it, or else the first option.
    pub fn picked(name: String, options: &[i64], choices: &Choices) -> Self {
        let options: Vec<i64> = options.iter().copied().collect::<indexmap::IndexSet<i64>>().into_iter().collect();
        let chosen = choices.get(&name).copied().filter(|value| options.contains(value)).unwrap_or(options[0]);
        Self { name, options, chosen }
    }
}
