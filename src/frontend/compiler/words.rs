//! Splitting text into arguments, and response files.

use crate::diag::{Error, ErrorKind, Result};
use crate::frontend::read_source;

/// GCC's limit, which ends a file that names itself.
const MAX_RESPONSE_FILES: usize = 2000;

/// Splits at whitespace outside quotes, as a shell does. It expands nothing.
pub fn split_words(text: &str) -> Result<Vec<String>> {
    let (mut words, mut word, mut quote) = (vec![], None::<String>, None);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', None) => word.get_or_insert_default().extend(characters.next()),
            ('\\', Some('"')) if let Some(escaped) = characters.next_if(|next| "\"\\$`".contains(*next)) => {
                word.get_or_insert_default().push(escaped)
            }
            ('\'' | '"', None) => {
                word.get_or_insert_default();
                quote = Some(character);
            }
            _ if quote == Some(character) => quote = None,
            (_, None) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    if let Some(quote) = quote {
        let message = format!("the compiler flags `{}` have an unclosed {quote}", text.trim());
        return Err(Error::new(ErrorKind::Input, message));
    }
    words.extend(word);
    Ok(words)
}

/// Replaces each `@file` by the words of that file, recursively.
pub fn expand_response_files(words: impl Iterator<Item = String>) -> Result<Vec<String>> {
    let (mut pending, mut expanded, mut file_count) = (Vec::from_iter(words), vec![], 0);
    pending.reverse();
    while let Some(word) = pending.pop() {
        let Some(path) = word.strip_prefix('@') else {
            expanded.push(word);
            continue;
        };
        file_count += 1;
        if file_count > MAX_RESPONSE_FILES {
            let message = format!("`{word}` exceeds the limit of {MAX_RESPONSE_FILES} response files");
            return Err(Error::new(ErrorKind::Limit, message).note("does a response file name itself?"));
        }
        let file_words = split_words(read_source(path)?.text()).map_err(|error| error.note(format!("in {path}")))?;
        pending.extend(file_words.into_iter().rev());
    }
    Ok(expanded)
}
