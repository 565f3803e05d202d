//! Random nests that fill a local array and then read it as a stencil, and scripts that fuse producer and consumer.

use fortile::Kernel;
use fortile::ir::{Name, Node, Tag};
use fortile::transform::{ComputeAt, DetourArray, PrioritizeLoops, SplitIname, Step};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

/// Returns the first of `choices` with probability 0.8, and otherwise a uniformly random one.
fn choose_biased<'t>(rng: &mut ChaCha8Rng, choices: &[&'t str]) -> &'t str {
    if rng.random_bool(0.8) { choices[0] } else { choices.choose(rng).unwrap() }
}

fn nest(rng: &mut ChaCha8Rng, body: Vec<String>) -> Vec<String> {
    let outer = format!("do j = {}", choose_biased(rng, &["1, m", "0, m", "2, m", "1, n"]));
    let inner = format!("do i = {}", choose_biased(rng, &["1, n", "0, n + 1", "1, n - 1", "1, n, 2", "j, n"]));
    [vec![outer, inner], body, vec!["end do".into(); 2]].concat()
}

fn generate_neighbor_ref(rng: &mut ChaCha8Rng, array: &str) -> String {
    let neighbor = *["i, j", "i - 1, j", "i, j - 1"].choose(rng).unwrap();
    let subscripts =
        choose_biased(rng, &[neighbor, "i / 2, j", "j, i", "n, j", "at(i), j", "mod(i, n) + 1, j", "1, 1"]);
    format!("{array}({subscripts})")
}

pub fn body(rng: &mut ChaCha8Rng) -> Vec<String> {
    let mut lines = vec!["v = 7".into(), "p = 5".into()];
    let (is_repeated, target) = (rng.random_bool(0.3), *["a", "b"].choose(rng).unwrap());
    lines.extend(is_repeated.then(|| "do k = 1, 2".into()));
    for _ in 0..rng.random_range(1..=2) {
        for (output, input) in [("p", "a"), ("v", "p")].into_iter().skip(rng.random_range(0..2)) {
            let input = if lines.last().is_some_and(|line| line == "end do") { input } else { "a" };
            let read = if rng.random_bool(0.5) { format!("{input}(i, j)") } else { generate_neighbor_ref(rng, input) };
            let mut body = vec![format!("t = {read} * 3 + c(i, j)"), "if (t < 0) t = t / 5".into()];
            let guard = choose_biased(rng, &["", "if (t > 9) ", "if (i > 2) "]);
            body.push(format!(
                "{guard}{output}(i, j) = t{}",
                choose_biased(rng, &["", " + v(i, j)", " + v(i - 1, j)"])
            ));
            body.extend(
                rng.random_bool(0.1).then(|| choose_biased(rng, &["p(i, j) = t + 1", "s = s + t", "u = t"]).into()),
            );
            lines.extend(nest(rng, body));
        }
        let between = [
            "v(0, 1:m) = v(n, 1:m)",
            "v(1:n, 0) = v(1:n, m)",
            "a(0, 1:m) = a(n, 1:m)",
            "v(2, 1) = 4",
            "s = s + v(n, m)",
        ];
        lines.extend(rng.random_bool(0.6).then(|| between.choose(rng).unwrap().to_string()));
        let (first, second, target_subscripts) = (
            generate_neighbor_ref(rng, "v"),
            generate_neighbor_ref(rng, "v"),
            choose_biased(rng, &["i, j", "i - 1, j", "i + 1, j"]),
        );
        let guard = choose_biased(rng, &["", "if (c(i, j) > 0) ", "if (j > 1) "]);
        lines.extend(nest(
            rng,
            vec![format!("{guard}{target}(i, j) = {target}({target_subscripts}) / 2 + {first} - 2 * {second}")],
        ));
    }
    lines.extend(is_repeated.then(|| "end do".into()));
    lines.extend(rng.random_bool(0.2).then(|| choose_biased(rng, &["x(1:n) = v(1:n, 1)", "b = v"]).into()));
    lines
}

/// The loops of each nest of two, outermost first.
fn nests(nodes: &[Node]) -> Vec<[Name; 2]> {
    let list_node_nests = |node: &Node| match (node.as_loop(), node.body()) {
        (Some(outer), [Node::Loop(inner)]) if outer.iname.starts_with('j') => {
            vec![[outer.iname.clone(), inner.iname.clone()]]
        }
        _ => nests(node.body()),
    };
    nodes.iter().flat_map(list_node_nests).collect()
}

/// Steps for the readers from the last to the first, of which those that apply are kept.
pub fn script(mut kernel: Kernel, rng: &mut ChaCha8Rng) -> Vec<Step> {
    let (nests, mut applied) = (nests(&kernel.body), vec![]);
    let writes = |nest: &[Name; 2], arrays: &[&str]| {
        let statements = kernel.statements();
        statements
            .iter()
            .any(|cursor| cursor.is_within(&nest[0]) && arrays.iter().any(|name| cursor.statement.writes(name)))
    };
    let readers: Vec<usize> = (0..nests.len()).filter(|index| writes(&nests[*index], &["a", "b"])).collect();
    let mut steps = vec![];
    if let [first, last] = readers[..] {
        let variable = (*["a", "b"].choose(rng).unwrap()).into();
        steps.push(Step::from(DetourArray { variable, first: nests[first][0].clone(), last: nests[last][0].clone() }));
    }
    for reader in readers.into_iter().rev() {
        let is_parallel = rng.random_bool(0.7);
        for (axis, iname) in (0..).zip(&nests[reader]) {
            let outer_tag = is_parallel.then_some(Tag::Group(axis));
            steps.push(Step::from(SplitIname {
                iname: iname.clone(),
                size: rng.random_range(1..=3),
                outer_tag,
                ..SplitIname::default()
            }));
        }
        let [j, i] = &nests[reader];
        let inames: Vec<Name> =
            [format!("{j}_outer"), format!("{i}_outer"), format!("{j}_inner")].map(Name::from).into();
        let at_iname = inames[*[1, 1, 1, 0, 2].choose(rng).unwrap()].clone();
        steps.push(Step::from(PrioritizeLoops { inames }));
        let earlier = nests[..reader].iter().rev().take(2);
        steps.extend(earlier.map(|nest| Step::from(ComputeAt { iname: nest[0].clone(), at_iname: at_iname.clone() })));
    }
    for step in steps {
        if let Ok(next) = kernel.apply(&step) {
            kernel = next;
            applied.push(step);
        }
    }
    applied
}
