//! The tokens of a statement. Fortran has no reserved words, so the parser matches keywords in the statement text.

use logos::{Lexer, Logos};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip " +")]
pub enum Token {
    #[regex("[a-z][a-z0-9_$]*")]
    Name,
    /// An integer or real literal, with its kind.
    #[regex(r"[0-9]+|\.[0-9]+", lex_number_suffix)]
    Number,
    #[regex(r#"('[^']*')+|("[^"]*")+"#)]
    Text,
    /// gfortran also accepts `x` for `z`, and the radix letter as a suffix.
    #[regex(r#"[bozx]('[0-9a-fA-F]+'|"[0-9a-fA-F]+")|('[0-9a-fA-F]+'|"[0-9a-fA-F]+")[bozx]"#)]
    Boz,
    #[regex(r"\.(true|false)\.(_[a-z0-9_]+)?")]
    Logical,
    /// An operator between dots.
    #[regex(r"\.[a-z]+\.")]
    DottedOperator,
    #[regex(r"\*\*|//|==|/=|<=|>=|=>|::|[-+*/<>=(),:%\[\]]")]
    Punctuation,
}

/// Consumes the fraction, exponent and kind of a number. The dot in `1.lt.n` belongs to the operator.
fn lex_number_suffix(lexer: &mut Lexer<Token>) {
    let rest = lexer.remainder().as_bytes();
    let skip_while = |start: usize, predicate: fn(&u8) -> bool| {
        start + rest[start..].iter().take_while(|byte| predicate(byte)).count()
    };
    let mut end = 0;
    if rest.first() == Some(&b'.') && !lexer.slice().starts_with('.') {
        let letters = skip_while(1, u8::is_ascii_lowercase);
        if letters == 1 || rest.get(letters) != Some(&b'.') {
            end = skip_while(1, u8::is_ascii_digit);
        }
    }
    if matches!(rest.get(end), Some(b'e' | b'd' | b'q')) {
        let digits = end + 1 + usize::from(matches!(rest.get(end + 1), Some(b'+' | b'-')));
        if rest.get(digits).is_some_and(u8::is_ascii_digit) {
            end = skip_while(digits, u8::is_ascii_digit);
        }
    }
    if rest.get(end) == Some(&b'_') {
        end = skip_while(end, |byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    }
    lexer.bump(end);
}

/// The first token of `text`, its spelling, and the remaining text.
pub fn lex_first_token(text: &str) -> Option<(Token, &str, &str)> {
    let mut lexer = Token::lexer(text);
    let token = lexer.next()?.ok()?;
    Some((token, lexer.slice(), lexer.remainder()))
}

/// The quote character that is open after `character`, given the one that was `open` before it.
pub fn update_quote_state(open: Option<char>, character: char) -> Option<char> {
    match open {
        None if matches!(character, '\'' | '"') => Some(character),
        _ => open.filter(|quote| *quote != character),
    }
}
