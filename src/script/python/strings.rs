//! The methods of strings.

use super::exception::{Outcome, raise};
use super::value::{Arguments, Interpreter, Value};

const METHODS: &str = "count endswith find format index isalnum isalpha isdigit islower isupper join lower lstrip \
    partition removeprefix removesuffix replace rfind rpartition rsplit rstrip split splitlines startswith strip upper zfill";

pub fn has_method(owner: Value, name: &str) -> bool {
    matches!(owner, Value::Str(_)) && METHODS.split(' ').any(|method| method == name)
}

pub fn call_method<'h>(
    machine: &mut Interpreter<'h>,
    text: &'h str,
    arguments: &mut Arguments<'h>,
) -> Outcome<Value<'h>> {
    let (heap, method) = (machine.heap, arguments.function);
    heap.charge_steps(text.len() / 16)?;
    let all = |test: fn(char) -> bool| Ok(Value::Bool(!text.is_empty() && text.chars().all(test)));
    let any = |test: fn(char) -> bool| text.chars().any(test);
    match method {
        "lower" => heap.string(text.to_lowercase()),
        "upper" => heap.string(text.to_uppercase()),
        "isalnum" => all(char::is_alphanumeric),
        "isalpha" => all(char::is_alphabetic),
        "isdigit" => all(|character| character.is_ascii_digit()),
        "islower" => Ok(Value::Bool(any(char::is_lowercase) && !any(char::is_uppercase))),
        "isupper" => Ok(Value::Bool(any(char::is_uppercase) && !any(char::is_lowercase))),
        "splitlines" => heap.list(text.lines().map(Value::Str).collect()),
        "split" | "rsplit" => heap.list(split(text, arguments)?.into_iter().map(Value::Str).collect()),
        "format" => format(machine, text, arguments),
        "zfill" => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            let width = arguments.required::<usize>("width")?.saturating_sub(sign.len());
            heap.string(sign.to_string() + &heap.format(Value::Str(digits), &format!("0>{width}"))?)
        }
        "strip" | "lstrip" | "rstrip" => {
            let characters = arguments.optional::<&str>("chars")?;
            heap.charge_steps(text.len().saturating_mul(characters.map_or(0, str::len)) / 1024)?;
            let is_stripped = |character: char| {
                characters.map_or(character.is_whitespace(), |characters| characters.contains(character))
            };
            let text = if method == "rstrip" { text } else { text.trim_start_matches(is_stripped) };
            Ok(Value::Str(if method == "lstrip" { text } else { text.trim_end_matches(is_stripped) }))
        }
        "startswith" | "endswith" => {
            let affixes: Vec<&str> = match arguments.required("affix")? {
                Value::Str(affix) => vec![affix],
                sequence => arguments.convert("affix", sequence)?,
            };
            let has_affix =
                |affix: &&str| if method == "endswith" { text.ends_with(affix) } else { text.starts_with(affix) };
            Ok(Value::Bool(affixes.iter().any(has_affix)))
        }
        "join" => {
            let parts: Vec<&str> = arguments.required("iterable")?;
            heap.check_capacity(parts.iter().map(|part| part.len() + text.len()).sum())?;
            heap.string(parts.join(text))
        }
        "replace" => {
            let (old, new): (&str, &str) = (arguments.required("old")?, arguments.required("new")?);
            let count = arguments.optional::<i64>("count")?.and_then(|count| count.try_into().ok());
            let count = text.matches(old).take(count.unwrap_or(usize::MAX)).count();
            heap.check_capacity(count.saturating_mul(new.len()))?;
            heap.string(text.replacen(old, new, count))
        }
        _ => call_search_method(machine, text, arguments.required("sub")?, method),
    }
}

/// Evaluates the methods whose argument is one substring.
fn call_search_method<'h>(machine: &Interpreter<'h>, text: &'h str, part: &'h str, method: &str) -> Outcome<Value<'h>> {
    let position =
        |matched: Option<usize>| Ok(Value::Int(matched.map_or(-1, |offset| text[..offset].chars().count() as i64)));
    let partition = |matched: Option<(&'h str, &'h str)>, absent: [&'h str; 3]| {
        machine.heap.tuple(&matched.map_or(absent, |(before, after)| [before, part, after]).map(Value::Str))
    };
    match method {
        "count" => Ok(Value::Int(text.matches(part).count() as i64)),
        "removeprefix" => Ok(Value::Str(text.strip_prefix(part).unwrap_or(text))),
        "removesuffix" => Ok(Value::Str(text.strip_suffix(part).unwrap_or(text))),
        "partition" => partition(text.split_once(part), [text, "", ""]),
        "rpartition" => partition(text.rsplit_once(part), ["", "", text]),
        "rfind" => position(text.rfind(part)),
        "index" if !text.contains(part) => raise("ValueError", "substring not found"),
        _ => position(text.find(part)),
    }
}

fn split<'h>(text: &'h str, arguments: &mut Arguments<'h>) -> Outcome<Vec<&'h str>> {
    let separator = arguments.optional::<&str>("sep")?;
    let splits = arguments.optional::<i64>("maxsplit")?.and_then(|count| usize::try_from(count).ok());
    let (limit, backwards) = (splits.unwrap_or(text.len()) + 1, arguments.function == "rsplit");
    arguments.heap.check_capacity(text.len().min(limit) * size_of::<Value>())?;
    let mut parts: Vec<_> = match separator {
        Some("") => return raise("ValueError", "empty separator"),
        Some(separator) if backwards => text.rsplitn(limit, separator).collect(),
        Some(separator) => text.splitn(limit, separator).collect(),
        None => {
            let (mut words, mut rest) = (vec![], text.trim());
            while !rest.is_empty() {
                let reverse_split = || rest.rsplit_once(char::is_whitespace).map(|(before, word)| (word, before));
                let split_point = if backwards { reverse_split() } else { rest.split_once(char::is_whitespace) };
                let (word, others) = split_point.filter(|_| words.len() + 1 < limit).unwrap_or((rest, ""));
                words.push(word);
                rest = others.trim();
            }
            words
        }
    };
    if backwards {
        parts.reverse();
    }
    Ok(parts)
}

fn format<'h>(machine: &mut Interpreter<'h>, template: &'h str, arguments: &mut Arguments<'h>) -> Outcome<Value<'h>> {
    let heap = machine.heap;
    let positional = heap.tuple(&arguments.rest())?;
    let keywords = heap.dict(arguments.other_keywords().into_iter().map(|(name, value)| (Value::Str(name), value)))?;
    let (mut text, mut rest, mut unnumbered) = (String::new(), template, 0..);
    while let Some(offset) = rest.find(['{', '}']) {
        let (brace, after) = rest[offset..].split_at(1);
        text.push_str(&rest[..offset]);
        if let Some(after) = after.strip_prefix(brace) {
            text.push_str(brace);
            rest = after;
            continue;
        }
        let Some((field, after)) = after.split_once('}').filter(|_| brace == "{") else {
            return raise("ValueError", format!("the format string has a single `{brace}`"));
        };
        let (field, spec) = field.split_once(':').unwrap_or((field, ""));
        let (field, conversion) = field.split_once('!').unwrap_or((field, ""));
        let mut path = field.split(['.', '[']);
        let root = path.next().unwrap_or_default();
        let mut value = match if root.is_empty() { unnumbered.next() } else { root.parse().ok() } {
            Some(position) => heap.item(positional, Value::Int(position))?,
            None => heap.item(keywords, Value::Str(root))?,
        };
        for part in path {
            value = match part.strip_suffix(']') {
                Some(key) => heap.item(value, key.parse().map_or(Value::Str(key), Value::Int))?,
                None => machine.attribute(value, part)?,
            };
        }
        heap.append(&mut text, &heap.format(heap.apply_conversion(value, conversion.chars().next())?, spec)?)?;
        rest = after;
    }
    heap.string(text + rest)
}
