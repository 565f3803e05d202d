//! No input makes a parser panic or hang. Each test parses random mutations of valid inputs.
//!
//! `FORTILE_FUZZ_SECONDS` sets the duration of the run, and `FORTILE_SEED` the seed of the first input.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fortile::frontend::{Program, SourceOptions};
use fortile::script::{parse_transformed_fortran, replay};
use fortile::{Kernel, Result, make_kernel};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::fortran::SAMPLES;
use crate::manual::blocks;

/// The number of inputs without `FORTILE_FUZZ_SECONDS`.
const DEFAULT_INPUT_COUNT: u64 = 40;
/// An input that takes longer than this counts as a hang.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Edge-case tokens, separated by blanks.
const EDGE_CASE_TOKENS: &str = "é \t \n ' \" ; , = : * ** ( ) [ ] { } [] (:) & \\ \n# /* . % 0 -1 1e999 2147483647 -2147483648 \
                   9223372036854775807 9223372036854775807_8 1000000";

/// Randomly replaces, deletes and duplicates tokens and lines of `text`.
fn mutate_text(text: &str, rng: &mut ChaCha8Rng) -> String {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let characters: Vec<char> = text.chars().collect();
    let originals: Vec<String> =
        characters.chunk_by(|a, b| is_word(*a) && is_word(*b)).map(String::from_iter).collect();
    let (mut words, edge_cases): (Vec<&str>, Vec<&str>) =
        (originals.iter().map(String::as_str).collect(), EDGE_CASE_TOKENS.split(' ').collect());
    for _ in 0..rng.random_range(1..3 + words.len() / 60) {
        let index = rng.random_range(0..words.len());
        let nearby_word = words[(index + rng.random_range(0..80)).saturating_sub(40) % words.len()];
        words[index] = match rng.random_range(0..8) {
            0 => "",
            1 => edge_cases.choose(rng).unwrap(),
            // Replacing a token by one of its class preserves the syntax, so that later stages are reached.
            2 | 3 if words[index].parse::<u64>().is_ok() => edge_cases[edge_cases.len() - rng.random_range(1..=8)],
            _ if nearby_word.starts_with(is_word) == words[index].starts_with(is_word) && nearby_word.trim() != "" => {
                nearby_word
            }
            _ => words[index],
        };
    }
    let text = words.concat();
    let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
    while !lines.is_empty() && rng.random_bool(0.3) {
        let [from, to] = [(); 2].map(|()| rng.random_range(0..lines.len()));
        let line = if rng.random() { lines.remove(from) } else { lines[from] };
        lines.insert(to, line);
    }
    lines.concat()
}

/// Runs `parse` on mutations of `samples`. It returns whether it accepted any part of the text.
fn fuzz(parser: &str, samples: &[&str], parse: fn(&str) -> bool) {
    let read_env_number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (first_seed, seconds) = (read_env_number("FORTILE_SEED").unwrap_or(0), read_env_number("FORTILE_FUZZ_SECONDS"));
    let (fuzz_start, mut count, mut accepted_count, mut slowest) = (Instant::now(), 0, 0, (Duration::ZERO, first_seed));
    let mut panics = vec![];
    while seconds.map_or(count < DEFAULT_INPUT_COUNT, |seconds| fuzz_start.elapsed().as_secs() < seconds)
        && panics.len() < 10
    {
        let seed = first_seed + count;
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let text = mutate_text(samples.choose(rng).unwrap(), rng);
        let ((sender, receiver), input, input_start) = (mpsc::channel(), text.clone(), Instant::now());
        std::thread::Builder::new().name(format!("seed {seed}")).spawn(move || sender.send(parse(&input))).unwrap();
        match receiver.recv_timeout(TIMEOUT) {
            Ok(is_accepted) => accepted_count += u64::from(is_accepted),
            Err(RecvTimeoutError::Disconnected) => panics.push(format!("seed {seed} panics:\n{text}")),
            Err(RecvTimeoutError::Timeout) => panic!("{parser}: seed {seed} hangs:\n{text}\n{}", panics.join("\n")),
        }
        (count, slowest) = (count + 1, slowest.max((input_start.elapsed(), seed)));
    }
    let (elapsed, (time, seed)) = (fuzz_start.elapsed(), slowest);
    println!(
        "{parser}: {count} inputs in {elapsed:.0?}, {accepted_count} accepted; the slowest, seed {seed}, took {time:.2?}"
    );
    assert!(panics.is_empty(), "{parser}: {}", panics.join("\n"));
    assert!(accepted_count > 0, "{parser}: no input got past the parser");
}

/// Prints the kernel or the error, since that must not panic either.
fn is_kernel(result: Result<Kernel>) -> bool {
    result.map(|kernel| kernel.to_string()).map_err(|error| error.to_string()).is_ok()
}

fn accepts_fortran(text: &str, filename: &str) -> bool {
    match Program::parse(text, filename, &SourceOptions::default()) {
        Ok(program) => program.root_names().iter().filter(|name| is_kernel(program.kernel(name))).count() > 0,
        Err(error) => is_kernel(Err(error)),
    }
}

fn list_fortran_samples(extension: &str) -> Vec<&'static str> {
    SAMPLES.iter().filter(|(name, _)| name.ends_with(extension)).map(|(_, text)| *text).collect()
}

#[test]
fn free_form_does_not_panic() {
    fuzz("free form", &list_fortran_samples(".f90"), |text| accepts_fortran(text, "mutated.f90"));
}

#[test]
fn fixed_form_does_not_panic() {
    fuzz("fixed form", &list_fortran_samples(".f"), |text| accepts_fortran(text, "mutated.f"));
}

#[test]
fn preprocessor_does_not_panic() {
    let source = "#define N 4 /* a comment\n over two lines */\n#define AT(i, j) a((i) + N*(j))
#define CALL(f) f(1, \\\n 2)\n#define JOIN(a, b) a/**/b\n#define LATER AT\n#ifndef TEXT\n#define TEXT 'q'\n#endif
subroutine f(a)\nreal a(99)\n#if defined(AT) && (1 << 2)/3 > 0x1 || !defined N\nCALL(AT) = LATER(5, AT (1,\n 2))
# if -N % 5 == 3 ? ~0 : 1 >> N\nJOIN(a, ) = __LINE__ + ichar(TEXT)\n# elif UNKNOWN\n#include \"absent.h\"\n# endif
#else\n#error never\n#endif\n#undef N\n#ifdef N\na = N\n#endif\nend\n";
    fuzz("preprocessor", &[source], |text| accepts_fortran(text, "mutated.F90"));
}

#[test]
fn python_does_not_panic() {
    let language = include_str!("python/language.py");
    let samples: Vec<&str> = language.split("\n\n").chain([language]).collect();
    // A failed assertion would hide all that follows it.
    fuzz("Python", &samples, |text| is_kernel(replay(&Kernel::default(), &text.replace("assert ", "_ = "))));
}

#[test]
fn transform_scripts_do_not_panic() {
    fuzz("transform scripts", &blocks("python").collect::<Vec<_>>(), |text| {
        let lines = format!("unit = lp.parse_fortran(SOURCE)\n{text}\nRESULT = knl").replace('\n', "\n!");
        let file = format!("{}!$loopy begin\n!{lines}\n!$loopy end", blocks("fortran").next().unwrap());
        is_kernel(parse_transformed_fortran(&file, "manual.f90", "").map(|mut kernels| kernels.remove(0)))
    });
}

#[test]
fn kernel_notation_does_not_panic() {
    let samples = [
        "{[i, k]: 0 <= i < m and 0 <= k < n}\n<> mean = sum(k, a[i, k])/n\nspread[i] = max(k, abs(a[i, k] - mean))
         total[0] = sum((i, k), a[i, k]) - product(k, a[0, k])**2",
        "[n] -> {[i, j]: 0 <= j <= i < n and (i + j) mod 2 = 0}\nout[i, j] = x[2*i + 1] + j // 3 - (i % 4)*1.5e0",
        "{[i]: 0 <= i < n}\ntwice(p) := 2*x[p]\nfor i\nout[i] = out[i] + t*shift  {dep=set*, tags=a}
         if twice(i) > 3 and not i == 2\nout[i] = 100  {id=set}\nelif i < 1\nout[i] = 1\nelse
         out[i] = -100  {id=set_low}\nend\n<float32> t = twice(i)\nend\n<> shift = x[0] + 0.5",
        "{[i, j]: 0 <= i < 16 and 0 <= j < n}\nwith {id_prefix=p}\n<float64> t[i] = sin(a[i, 0])\nend\n... lbarrier
         b[j] = t[j % 16] if j > 0 else 0 {inames=j}",
    ];
    fuzz("kernel notation", &samples, |text| {
        let (domain, instructions) = text.split_once('\n').unwrap_or((text, ""));
        is_kernel(make_kernel(domain, instructions))
    });
}
