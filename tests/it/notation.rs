//! Kernels without Fortran: `make_kernel` and the builder.

use fortile::ir::Type;
use fortile::ir::builder::Builder;
use fortile::lower::lower;
use fortile::runtime::{Arguments, Device};
use fortile::script::replay;
use fortile::transform::notation::KernelText;
use fortile::{Kernel, Result, make_kernel};
use ndarray::{ArrayD, array};

fn output(kernel: &Kernel, given: &Arguments, name: &str) -> Result<ArrayD<f64>> {
    let mut call = Device::best()?.compile(&lower(kernel)?)?.bind(given)?;
    call.run()?;
    call.download(name)?.convert(Type::F64)?.to_ndarray()
}

#[test]
fn reductions_become_loops() -> Result<()> {
    let instructions = "
        <> mean = sum(k, a[i, k])/n
        spread[i] = max(k, abs(a[i, k] - mean))
        total[0] = sum((i, k), a[i, k]) - product(k, a[0, k])";
    let kernel = make_kernel("{[i, k]: 0 <= i < m and 0 <= k < n}", instructions)?;
    let given = Arguments::new().with("a", array![[1.0, 2.0, 6.0], [-4.0, -4.0, -1.0]]);
    assert_eq!(output(&kernel, &given, "spread")?, array![3.0, 2.0].into_dyn());
    assert_eq!(output(&kernel, &given, "total")?, array![-12.0].into_dyn());
    Ok(())
}

#[test]
fn bounds_and_shapes_follow_from_the_domain() -> Result<()> {
    let kernel = make_kernel("[n] -> {[i, j]: 0 <= j <= i < n and (i + j) mod 2 = 0}", "out[i, j] = x[2*i + 1] + j")?;
    assert_eq!(kernel.variables["x"].to_string(), "argument x: float64[2*n]");
    let given = Arguments::new().with("x", array![0.0, 10.0, 0.0, 20.0, 0.0, 30.0]);
    let parallel = kernel.tag_inames("i:g.0")?;
    assert_eq!(
        output(&parallel, &given, "out")?,
        array![[10.0, 0.0, 0.0], [0.0, 21.0, 0.0], [30.0, 0.0, 32.0]].into_dyn()
    );
    Ok(())
}

#[test]
fn dependences_order_the_instructions() -> Result<()> {
    let instructions = "
        twice(p) := 2*x[p]
        for i
            out[i] = out[i] + t*shift  {dep=set*}
            if twice(i) > 3
                out[i] = 100  {id=set}
            else
                out[i] = -100  {id=set_low}
            end
            <float32> t = twice(i)
        end
        <> shift = x[0] + 0.5";
    let kernel = make_kernel("{[i]: 0 <= i < n}", instructions)?;
    let given = Arguments::new().with("x", array![1.0, 2.0]).with("out", array![0.0, 0.0]);
    assert_eq!(output(&kernel, &given, "out")?, array![-97.0, 106.0].into_dyn());
    Ok(())
}

#[test]
fn inner_domains_read_temporaries() -> Result<()> {
    let text = KernelText {
        domains: vec!["{[i]: 0 <= i < m}".into(), "{[e]: first <= e < last}".into()],
        instructions: "<> first = start[i] \n <> last = start[i + 1] \n y[i] = sum(e, value[e]*x[column[e]])".into(),
        ..KernelText::default()
    };
    let kernel = text.typed("start", Type::I32).typed("x", Type::F32).build()?;
    assert_eq!((kernel.variables["y"].ty, kernel.variables["column"].ty), (Type::F32, Type::I32));
    let matrix = Arguments::new().with("start", array![0, 2, 2, 3]).with("column", array![0, 1, 1]);
    let given = matrix.with("value", array![1.0f32, 2.0, 3.0]).with("x", array![5.0f32, 7.0]);
    assert_eq!(output(&kernel, &given, "y")?, array![19.0, 0.0, 21.0].into_dyn());
    Ok(())
}

#[test]
fn a_script_declares_and_types_its_kernel() -> Result<()> {
    let script = "
data = [lp.GlobalArg('out', shape=('n', 2), order='F'), lp.ValueArg('n', np.int32), ...]
knl = lp.make_kernel('{[i]: 0 <= i < n}', 'out[i, 1] = a[i]/2', data, name='halves', assumptions='n >= 1')
knl = lp.add_dtypes(lp.split_iname(knl, 'i', 4), {'a': np.float32})
assert [(arg.name, arg.dtype) for arg in knl.args] == [('out', np.float32), ('n', np.int32), ('a', np.float32)]
assert 'i_inner' in knl.all_inames()";
    let given = Arguments::new().with("a", array![3.0f32]);
    assert_eq!(output(&replay(&Kernel::default(), script)?, &given, "out")?, array![[0.0, 1.5]].into_dyn());
    Ok(())
}

#[test]
fn what_has_no_meaning_is_refused() {
    let rules: String = (0..60).map(|level| format!("f{}(p) := f{level}(p) + f{level}(p + 1)\n", level + 1)).collect();
    let doubling = format!("f0(p) := p\n{rules}a[i] = f60(i)");
    for (domain, instructions, cause) in [
        ("{[i]: 0 <= i < n}", doubling.as_str(), "the rules expand"),
        ("{[i]: 0 <= i}", "a[i] = 1", "does not bound `i`"),
        ("{[i]: 0 <= i < n}", "a[i] = b[i] \n c[i] = b[i, 0]", "takes 2 subscripts"),
        ("{[i]: 0 <= i < n}", "a[i] = f(i)", "no rule or function `f`"),
        ("{[i]: 0 <= i < n}", "for i \n a[i] = 1", "no `end`"),
        ("{[i]: 0 <= i < n}", "i = 1", "cannot be assigned"),
        ("{[i]: 0 <= i < n}", "a[i] = 1 {dep=absent}", "no instruction has the id"),
        ("{[i]: 0 <= i < n}", "a[i] = 1 \n s[0] = a[0] \n b[i] = s[0]", "wait for each other"),
        ("{[i]: 0 <= i < n}", "a[i] = i \n ... gbarrier \n b[i] = a[n - 1 - i]", "wait for each other"),
        ("{[i]: 0 <= i < n}", "a[i] = i \n b[i] = a[n - 1 - i] {dup=i}", "an iname of its own"),
        ("{[i]: 0 <= i < n}", "a[p[i], 0] = 1", "needs a declared shape"),
    ] {
        let error = make_kernel(domain, instructions).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn the_builder_runs_statements_in_order() -> Result<()> {
    let mut k = Builder::new("clip");
    let (n, limit) = (k.size("n"), k.scalar::<f64>("limit"));
    let (x, excess) = (k.array::<f64, 1>("x", [&n]), k.array::<f64, 1>("excess", [&n]));
    k.for_each("i", 1, &n, |k, i| {
        k.when(x.at([i]).abs().gt(&limit), |k| {
            k.assign(x.at([i]), &limit);
            k.assign(excess.at([&(i - 1)]), i.cast::<f64>() * 0.5);
        });
    });
    let kernel = k.finish()?.split_iname_with("i", 2, |split| split.outer_tag("g.0").inner_tag("l.0"))?;
    let given = Arguments::new().with("x", array![9.0, -3.0, 1.0, 4.0]).with("limit", 2.0);
    assert_eq!(output(&kernel, &given, "x")?, array![9.0, 2.0, 1.0, 2.0].into_dyn());
    assert_eq!(output(&kernel, &given, "excess")?, array![0.5, 0.0, 1.5, 0.0].into_dyn());
    Ok(())
}

#[test]
fn the_builder_refuses_mistakes_that_types_cannot_see() {
    let mistakes: [fn(&mut Builder); 4] = [
        |k| drop((k.size("n"), k.size("n"))),
        |k| drop(k.size("two words")),
        |k| {
            let (mut escaped, last) = (None, k.temporary::<isize>("last"));
            k.for_each("i", 0, 4, |_, i| escaped = Some(i.clone()));
            k.assign(last, escaped.unwrap());
        },
        |k| {
            let n = k.temporary::<isize>("n");
            k.array::<f32, 1>("a", [&n]);
        },
    ];
    for mistake in mistakes {
        let mut builder = Builder::new("wrong");
        mistake(&mut builder);
        assert!(builder.finish().is_err());
    }
}
