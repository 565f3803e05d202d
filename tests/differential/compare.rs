//! Compares the result files of two runs.

/// The values of one variable after one step. The parts of a complex number are consecutive values.
struct Record<'a> {
    name: String,
    step: usize,
    is_integer: bool,
    value_size: usize,
    /// The allowed relative difference, in machine epsilons.
    tolerance: usize,
    data: &'a [u8],
}

impl<'a> Record<'a> {
    /// Removes one record from the start of `bytes`.
    fn parse(bytes: &mut &'a [u8]) -> Option<Self> {
        let name = String::from_utf8_lossy(bytes.split_off(..16)?).trim().to_owned();
        let header: [[u8; 8]; 5] = bytes.split_off(..40)?.as_chunks().0.try_into().ok()?;
        let [step, is_integer, value_size, value_count, tolerance] = header.map(usize::from_ne_bytes);
        let data = bytes.split_off(..value_size.checked_mul(value_count)?)?;
        Some(Self { name, step, is_integer: is_integer != 0, value_size, tolerance, data })
    }

    fn decode_values(&self) -> Vec<f64> {
        let (words, double_words) = (self.data.as_chunks().0.iter(), self.data.as_chunks().0.iter());
        match (self.is_integer, self.value_size) {
            (true, 4) => words.map(|bytes| i32::from_ne_bytes(*bytes).into()).collect(),
            (false, 4) => words.map(|bytes| f32::from_ne_bytes(*bytes).into()).collect(),
            (true, _) => double_words.map(|bytes| i64::from_ne_bytes(*bytes) as f64).collect(),
            (false, _) => double_words.map(|bytes| f64::from_ne_bytes(*bytes)).collect(),
        }
    }
}

/// With a tolerance of 0, values must be equal. A zero equals a zero of the other sign, since Fortran leaves the sign
/// of `max(0.0, -0.0)` open. A NaN equals nothing, and no generated program computes one.
fn compare_records(expected: &Record, actual: &Record) -> Result<(), String> {
    let Record { name, step, tolerance, .. } = expected;
    let (expected_values, actual_values) = (expected.decode_values(), actual.decode_values());
    let (expected_count, actual_count) = (expected_values.len(), actual_values.len());
    if (name, expected_count) != (&actual.name, actual_count) {
        let actual_name = &actual.name;
        return Err(format!(
            "step {step}: expected {expected_count} values of `{name}`, found {actual_count} of `{actual_name}`"
        ));
    }
    let epsilon = if expected.value_size == 4 { f32::EPSILON.into() } else { f64::EPSILON };
    let is_close = |index: &usize| {
        let difference = (expected_values[*index] - actual_values[*index]).abs();
        difference <= *tolerance as f64 * epsilon * expected_values[*index].abs()
    };
    let wrong_indices: Vec<usize> = (0..expected_count).filter(|index| !is_close(index)).collect();
    let Some(&index) = wrong_indices.first() else { return Ok(()) };
    Err(format!(
        "step {step}: {} of {expected_count} values of `{name}` differ by more than {tolerance} epsilons; \
         at offset {index}, expected {:e}, found {:e}",
        wrong_indices.len(),
        expected_values[index],
        actual_values[index],
    ))
}

pub fn compare_results(mut expected: &[u8], mut actual: &[u8]) -> Result<(), String> {
    while !expected.is_empty() || !actual.is_empty() {
        let expected_record = Record::parse(&mut expected).ok_or("the reference wrote fewer records")?;
        let actual_record = Record::parse(&mut actual).ok_or("the reference wrote more records")?;
        compare_records(&expected_record, &actual_record)?;
    }
    Ok(())
}

fn encode_record(tolerance: usize, value: f64) -> Vec<u8> {
    let header = [1, 0, 8, 1, tolerance].map(usize::to_ne_bytes);
    [format!("{:16}", "x").as_bytes(), header.as_flattened(), &value.to_ne_bytes()].concat()
}

#[test]
fn comparison_applies_the_recorded_tolerance() {
    let compare =
        |tolerance, actual| compare_results(&encode_record(tolerance, 1.0), &encode_record(tolerance, actual));
    assert!(compare(0, 1.0).is_ok());
    assert!(compare(0, 1.0_f64.next_up()).is_err());
    assert!(compare(4, 1.0 + 4.0 * f64::EPSILON).is_ok());
    assert!(compare(4, 1.0 + 5.0 * f64::EPSILON).is_err());
    assert!(compare(4, f64::NAN).is_err());
    assert!(compare_results(&encode_record(0, 1.0), &[]).is_err());
}
