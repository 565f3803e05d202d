//! Format specifications and the `%` operator.

use nom::bytes::complete::take_till;
use nom::character::complete::{anychar, char, one_of, usize as number};
use nom::combinator::{all_consuming, opt};
use nom::multi::many0;
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

use super::exception::{Outcome, raise};
use super::value::{Heap, Value};

const MAX_PRECISION: usize = 1000;

struct Spec {
    fill: char,
    align: Option<char>,
    sign: Option<char>,
    width: usize,
    separator: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
}

fn parse_format_spec(text: &str) -> IResult<&str, Spec> {
    let alignment = (anychar, one_of("<>^="))
        .map(|(fill, align)| (Some(fill), align))
        .or(one_of("<>^=").map(|align| (None, align)));
    let precision = opt(preceded(char('.'), number));
    let parts =
        (opt(alignment), opt(one_of("+- ")), opt(char('0')), opt(number), opt(one_of(",_")), precision, opt(anychar));
    let (rest, (alignment, sign, zero, width, separator, precision, kind)) = all_consuming(parts).parse(text)?;
    let fill = alignment.and_then(|(fill, _)| fill).or(zero).unwrap_or(' ');
    let align = alignment.map(|(_, align)| align).or(zero.map(|_| '='));
    Ok((rest, Spec { fill, align, sign, width: width.unwrap_or(0), separator, precision, kind }))
}

/// Parses the optional key and the specification that follow a `%`.
fn parse_percent_spec(text: &str) -> IResult<&str, (Option<&str>, Spec)> {
    let key = opt(delimited(char('('), take_till(|character| character == ')'), char(')')));
    let parts = (key, many0(one_of("-+ 0")), opt(number), opt(preceded(char('.'), number)), anychar);
    let (rest, (key, flags, width, precision, kind)) = { parts }.parse(text)?;
    let flag = |flag| flags.contains(&flag).then_some(flag);
    let (fill, align) = flag('-').map(|_| (' ', '<')).or(flag('0').map(|_| ('0', '='))).unwrap_or((' ', '>'));
    let (sign, width) = (flag('+').or(flag(' ')), width.unwrap_or(0));
    Ok((rest, (key, Spec { fill, align: Some(align), sign, width, separator: None, precision, kind: Some(kind) })))
}

/// Formats the exponent in `text` with a sign and at least two digits.
fn pad_exponent(text: String) -> String {
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

/// Python's `repr` of a float.
pub fn format_float(value: f64) -> String {
    pad_exponent(format!("{value:?}").to_lowercase())
}

fn format_general(value: f64, digits: usize) -> String {
    let trim = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text.to_string() }
    };
    let scientific = format!("{value:.*e}", digits - 1);
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return format_float(value) };
    match exponent.parse::<i64>() {
        Ok(exponent @ -4..) if exponent < digits as i64 => {
            trim(&format!("{value:.*}", (digits as i64 - 1 - exponent) as usize))
        }
        _ => pad_exponent(format!("{}e{exponent}", trim(mantissa))),
    }
}

/// Formats the absolute value of a number.
fn format_magnitude(value: Value, spec: &Spec) -> Option<String> {
    let (real, precision) = (value.as_float()?.abs(), spec.precision.unwrap_or(6).min(MAX_PRECISION));
    let text = match (spec.kind.map(|kind| kind.to_ascii_lowercase()), value.as_int().map(i64::unsigned_abs)) {
        (None | Some('d'), Some(integer)) => integer.to_string(),
        (Some('x'), Some(integer)) => format!("{integer:x}"),
        (Some('o'), Some(integer)) => format!("{integer:o}"),
        (Some('b'), Some(integer)) => format!("{integer:b}"),
        (None, _) if spec.precision.is_none() => format_float(real),
        (None, _) => {
            let text = format_general(real, precision.max(1));
            if text.bytes().all(|digit| digit.is_ascii_digit()) { text + ".0" } else { text }
        }
        (Some('g'), _) => format_general(real, precision.max(1)),
        (Some('f'), _) => format!("{real:.precision$}"),
        (Some('e'), _) => pad_exponent(format!("{real:.precision$e}")),
        (Some('%'), _) => format!("{:.precision$}%", real * 100.0),
        _ => return None,
    };
    let mut text = if spec.kind.is_some_and(char::is_uppercase) { text.to_uppercase() } else { text };
    if let Some(separator) = spec.separator {
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        (1..digits).rev().skip(2).step_by(3).for_each(|position| text.insert(position, separator));
    }
    Some(text)
}

impl<'h> Heap<'h> {
    pub(super) fn format(&'h self, value: Value<'h>, spec: &str) -> Outcome<String> {
        match parse_format_spec(spec) {
            _ if spec.is_empty() => self.str(value),
            Ok((_, spec)) => self.apply_spec(value, &spec),
            Err(_) => raise("ValueError", format!("`{spec}` is not a format specification")),
        }
    }

    fn apply_spec(&'h self, value: Value<'h>, spec: &Spec) -> Outcome<String> {
        self.charge(spec.width.saturating_mul(4))?;
        let (sign, body, align) = match (value, format_magnitude(value, spec)) {
            (_, Some(digits)) => {
                let negative = value.as_float().is_some_and(f64::is_sign_negative);
                (if negative { Some('-') } else { spec.sign.filter(|sign| *sign != '-') }, digits, '>')
            }
            (Value::Str(text), _) if matches!(spec.kind, None | Some('s')) => {
                (None, text.chars().take(spec.precision.unwrap_or(usize::MAX)).collect(), '<')
            }
            _ => {
                return raise(
                    "TypeError",
                    format!("a {} does not support this format specification", value.type_name()),
                );
            }
        };
        let sign = sign.map(String::from).unwrap_or_default();
        let padding = spec.width.saturating_sub(sign.len() + body.chars().count());
        let fill = |count| spec.fill.to_string().repeat(count);
        Ok(match spec.align.unwrap_or(align) {
            '<' => sign + &body + &fill(padding),
            '^' => fill(padding / 2) + &sign + &body + &fill(padding - padding / 2),
            '=' => sign + &fill(padding) + &body,
            _ => fill(padding) + &sign + &body,
        })
    }

    pub(super) fn percent_format(&'h self, template: &'h str, operand: Value<'h>) -> Outcome<String> {
        let mut values = if let Value::Tuple(items) = operand { items.to_vec() } else { vec![operand] }.into_iter();
        let (mut text, mut rest) = (String::new(), template);
        while let Some((literal, field)) = rest.split_once('%') {
            self.charge_steps(4)?;
            text.push_str(literal);
            let Ok((after, (key, mut spec))) = parse_percent_spec(field) else {
                return raise("ValueError", "the format string ends in an incomplete `%`");
            };
            rest = after;
            let value = match key {
                _ if spec.kind == Some('%') => Some(Value::Str("%")),
                Some(key) => Some(self.item(operand, Value::Str(key))?),
                None => values.next(),
            };
            let Some(mut value) = value else { return raise("TypeError", "too few values for the format string") };
            match (spec.kind, value) {
                (Some('s' | '%'), _) => (value, spec.kind) = (self.apply_conversion(value, Some('s'))?, None),
                (Some('r' | 'a'), _) => (value, spec.kind) = (self.apply_conversion(value, Some('r'))?, None),
                (Some('d' | 'i'), Value::Float(real)) => {
                    (value, spec.kind) = (super::operators::float_to_int(real)?, Some('d'))
                }
                (Some('i'), _) => spec.kind = Some('d'),
                _ => {}
            }
            self.append(&mut text, &self.apply_spec(value, &spec)?)?;
        }
        if values.next().is_some() && !matches!(operand, Value::Dict(_)) {
            return raise("TypeError", "too many values for the format string");
        }
        Ok(text + rest)
    }
}
