//! Generated code computes what `ir::evaluate` defines, on every target.

use fortile::codegen::{Target, generate};
use fortile::ir::{BinaryOp, Expr, ExprKind, Intent, Intrinsic, Ref, Space, Type, UnaryOp, Value, evaluate};
use fortile::lower::Op;
use fortile::runtime::{Arguments, HostArray};
use ndarray::Array2;
use num_complex::Complex64;

use crate::plans::*;

const INTEGERS: [Type; 9] = {
    use Type::*;
    [Int(1), Int(2), Int(4), Int(8), UInt(1), UInt(2), UInt(4), UInt(8), Index]
};

fn samples(ty: Type) -> Vec<Value> {
    let reals = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 0.1, 7.25, -0.7, 30.0];
    let values: Vec<Value> = match ty {
        Type::Real(_) => reals.into_iter().chain([f64::NAN, f64::INFINITY]).map(Value::Real).collect(),
        Type::Complex(_) => [(1.0, 0.0), (0.3, -2.0), (-1.5, 0.25), (0.0, 1.0), (-4.0, -3.0)]
            .map(|(re, im)| Value::Complex(Complex64::new(re, im)))
            .into(),
        // Fortran forbids overflow in the wide signed types, so only the others get extreme values.
        Type::Int(4 | 8) | Type::Index => {
            [0, 1, -1, 2, -2, 3, 7, -7, 8, 31, 32, 64, -1000, 12345].map(Value::Int).into()
        }
        _ => [0, 1, -1, 2, -3, 7, 8, 16, 63, 127, -128, 32767, -32768, 3_000_000_000].map(Value::Int).into(),
    };
    values.into_iter().map(|value| value.convert(ty)).collect()
}

fn agrees(got: Value, want: Value, ty: Type) -> bool {
    let (a, b) = (got.as_complex(), want.as_complex());
    let tolerance = if matches!(ty, Type::Real(4) | Type::Complex(4)) { 1e-5 } else { 1e-13 };
    got == want
        || (ty.is_floating() && (a == b || (a.is_nan() && b.is_nan()) || (a - b).norm() <= tolerance * b.norm()))
}

/// Runs expressions of `a` and `b` on all pairs of samples. `build` gives each with the condition for comparing it.
fn assert_matches_evaluation(ty: Type, build: impl Fn(&Expr, &Expr) -> Vec<(Expr, Expr)>) {
    let (values, i) = (samples(ty), Expr::iname("i"));
    let n = values.len() * values.len();
    let a = HostArray::from_fn(ty, &[n], |position| values[position % values.len()]).unwrap();
    let b = HostArray::from_fn(ty, &[n], |position| values[position / values.len()]).unwrap();
    let cases = build(&create_element_ref("a", &i).load(ty), &create_element_ref("b", &i).load(ty));
    let mut arguments = ["a", "b"].map(|name| array(name, ty, &[size("n")], Intent::In)).to_vec();
    let mut body = vec![];
    // Results of one type share an array.
    let output = |ty: Type| format!("{ty:?}");
    for (number, (expr, _)) in cases.iter().enumerate() {
        if arguments.iter().all(|known| *known.variable.name != output(expr.ty())) {
            arguments.push(array(
                &output(expr.ty()),
                expr.ty(),
                &[size("n"), (cases.len() as i64).into()],
                Intent::Out,
            ));
        }
        body.push(store(create_element_ref(&output(expr.ty()), i.clone() + size("n") * number as i64), expr.clone()));
    }
    let plan = elementwise(arguments, body);
    for device in test_devices() {
        let outputs =
            device.compile(&plan).unwrap().run(&Arguments::new().with("a", a.clone()).with("b", b.clone())).unwrap();
        for (number, (expr, defined)) in cases.iter().enumerate() {
            for position in 0..n {
                let (x, y) = (a.get(position), b.get(position));
                let leaf = |leaf: &Expr| Some(if *leaf.as_load()?.variable == *"a" { x } else { y });
                if let (Some(Value::Bool(true)), Some(want)) = (evaluate(defined, &leaf), evaluate(expr, &leaf)) {
                    let got = outputs[output(expr.ty()).as_str()].get(position + n * number);
                    assert!(
                        agrees(got, want, expr.ty()),
                        "{device:?}: {expr} of {ty} is {got}, not {want}, for {x} and {y}"
                    );
                }
            }
        }
    }
}

fn always(expr: Expr) -> (Expr, Expr) {
    (expr, Expr::bool(true))
}

fn casts(a: &Expr) -> impl Iterator<Item = Expr> {
    let others = [Type::F32, Type::F64, Type::Complex(4), Type::Complex(8), Type::BOOL, Type::Logical(1)];
    INTEGERS[..8].iter().copied().chain(others).map(|ty| a.cast(ty))
}

#[test]
fn integer_operations() {
    use BinaryOp::*;
    for ty in INTEGERS {
        assert_matches_evaluation(ty, |a, b| {
            let constant = |value| Expr::constant(Value::Int(value), ty);
            let mut cases: Vec<_> = casts(a).map(always).collect();
            for op in
                [Add, Sub, Mul, Div, Rem, FloorDiv, FloorMod, Min, Max, Eq, Ne, Lt, Le, Gt, Ge, BitAnd, BitOr, BitXor]
            {
                cases.extend(
                    [b.clone(), constant(4), constant(-3)].map(|right| always(Expr::binary(op, a.clone(), right))),
                );
            }
            // The width of an index depends on the call.
            for op in [ShiftLeft, ShiftRight, ShiftRightSigned].into_iter().filter(|_| ty != Type::Index) {
                let counts = [b.cast(Type::Int(1)), 3.into(), 70.into()];
                cases.extend(counts.map(|count| (Expr::binary(op, a.clone(), count.clone()), count.ge(0))));
            }
            for function in [Intrinsic::PopCount, Intrinsic::LeadingZeros, Intrinsic::TrailingZeros] {
                cases.push((Expr::call(function, vec![a.clone()], Type::I32), Expr::bool(ty != Type::Index)));
            }
            let small = |value: &Expr| Expr::call(Intrinsic::Abs, vec![value.clone()], ty).cast(Type::UInt(8)).le(8);
            cases.extend(
                [b.clone(), constant(0), constant(5)].map(|exponent| (a.clone().pow(exponent), small(a).and(small(b)))),
            );
            cases.extend(
                [-(-a.clone()), Expr::unary(UnaryOp::BitNot, a.clone()), a.clone() - (b.clone() - a)].map(always),
            );
            cases.push(always(Expr::call(Intrinsic::Abs, vec![a.clone()], ty)));
            cases.push((
                Expr::call(Intrinsic::Sign, vec![a.clone(), b.clone()], ty),
                Expr::bool(!matches!(ty, Type::UInt(_))),
            ));
            cases.push(always(Expr::select(b.clone().differs(constant(0)), a.clone() / b, constant(9))));
            cases
        });
    }
}

#[test]
fn real_operations() {
    use BinaryOp::*;
    use Intrinsic::*;
    for ty in [Type::F32, Type::F64] {
        assert_matches_evaluation(ty, |a, b| {
            let (constant, exponent) = (|value| Expr::constant(Value::Real(value), ty), b.cast(Type::I32));
            let finite = |value: &Expr| value.clone().lt(constant(1e9));
            let mut cases: Vec<_> = casts(a).map(|cast| (cast, finite(a))).collect();
            let ops = [Add, Sub, Mul, Div, Rem, FloorMod, Pow, Min, Max, Eq, Ne, Lt, Le, Gt, Ge];
            cases.extend(ops.map(|op| always(Expr::binary(op, a.clone(), b.clone()))));
            cases.extend([0, 1, 2, 7, -1, -6].map(|exponent| always(a.clone().pow(exponent))));
            cases.extend(
                [2.0, -1.0, 0.5, f64::NAN, f64::NEG_INFINITY].map(|exponent| always(a.clone().pow(constant(exponent)))),
            );
            cases.push((a.clone().pow(&exponent), b.clone().lt(8)));
            cases.push(always(a.clone() - constant(-1e-30) / (b.clone() * constant(0.1))));
            for &function in Intrinsic::ALL {
                let call =
                    |arguments: &[&Expr], ty| Expr::call(function, arguments.iter().copied().cloned().collect(), ty);
                cases.push(match function {
                    PopCount | LeadingZeros | TrailingZeros | RealPart | ImagPart | Conjugate => continue,
                    Atan2 | Hypot | Sign => always(call(&[a, b], ty)),
                    Scale => (call(&[a, &exponent], ty), finite(b)),
                    MakeComplex => (call(&[a, b], Type::Complex(ty.bytes() as u8)), finite(a).and(finite(b))),
                    Exponent => (call(&[a], Type::I32), finite(a)),
                    IsNan => always(call(&[a], Type::BOOL)),
                    Gamma | LogGamma => (call(&[a], ty), a.clone().gt(0)),
                    _ => always(call(&[a], ty)),
                });
            }
            cases
        });
    }
}

#[test]
fn complex_operations() {
    use BinaryOp::*;
    use Intrinsic::*;
    for kind in [4, 8] {
        let (ty, part) = (Type::Complex(kind), Type::Real(kind));
        assert_matches_evaluation(ty, |a, b| {
            let mut cases: Vec<Expr> = casts(a).collect();
            let real = b.cast(part) + 9;
            cases.extend([Add, Sub, Mul, Div, Pow, Eq, Ne].map(|op| Expr::binary(op, a.clone(), b.clone())));
            cases.extend([a.clone() * &real, real.clone() * a, a.clone() / &real, real / a, -a.clone()]);
            cases.extend([a.clone().pow(3), a.clone().pow(-2), a.clone().pow(b.cast(Type::I32))]);
            cases.extend(
                [Sqrt, Exp, Log, Sin, Cos, Tan, Sinh, Cosh, Tanh, Conjugate]
                    .map(|f| Expr::call(f, vec![a.clone()], ty)),
            );
            cases.extend([Abs, RealPart, ImagPart].map(|function| Expr::call(function, vec![a.clone()], part)));
            cases.push(Expr::select(a.clone().equals(b), a.clone(), Expr::constant(Value::Complex(Complex64::I), ty)));
            cases.into_iter().map(always).collect()
        });
    }
}

#[test]
fn logical_operations() {
    assert_matches_evaluation(Type::Logical(1), |a, b| {
        let (a, b) = (|| a.clone(), || b.clone());
        let cases = [a().and(b()), a().or(b()).and(!a()), a().equals(b()), a().differs(!b()), a().cast(Type::I32)];
        cases.map(always).into()
    });
}

#[test]
fn rounding_to_single_precision_survives_the_vectoriser() {
    let (i, ty) = (Expr::iname("i"), Type::Complex(8));
    let z = create_element_ref("z", &i).load(ty);
    let parts = [Intrinsic::ImagPart, Intrinsic::RealPart]
        .map(|part| Expr::call(part, vec![z.clone()], Type::F64).cast(Type::F32));
    let rounded = Expr::call(Intrinsic::MakeComplex, parts.into(), Type::Complex(4)).cast(ty);
    let arguments = vec![array("w", ty, &[size("n")], Intent::Out), array("z", ty, &[size("n")], Intent::In)];
    let plan = elementwise(arguments, vec![store(create_element_ref("w", &i), rounded)]);
    for (device, n) in test_devices().iter().flat_map(|device| [1, 3, 37].map(|n| (device, n))) {
        let outputs =
            device.compile(&plan).unwrap().run(&Arguments::new().with("z", vec![Complex64::new(0.1, 0.7); n])).unwrap();
        let want = Value::Complex(Complex64::new(0.7f32.into(), 0.1f32.into()));
        assert!(outputs["w"].values().all(|value| value == want), "{device:?}: {:?}", outputs["w"]);
    }
}

#[test]
fn atomic_updates_lose_nothing() {
    use BinaryOp::*;
    const N: usize = 20_000;
    let (i, mut arguments, mut body, mut cases) = (Expr::iname("i"), vec![], vec![], vec![]);
    for ty in INTEGERS.into_iter().chain([Type::F32, Type::F64, Type::Complex(4), Type::Complex(8)]) {
        let ops: &[BinaryOp] = match ty {
            Type::Complex(_) => &[Add, Sub],
            Type::Real(_) => &[Add, Min, Max],
            _ => &[Add, Sub, Min, Max, BitOr, BitXor],
        };
        let name = format!("{ty:?}");
        arguments.push(array(&name, ty, &[(ops.len() as i64).into()], Intent::Out));
        for (slot, &op) in ops.iter().enumerate() {
            let value = (i.clone().floor_mod(23) - 5).cast(ty);
            body.push(Op::Atomic { target: create_element_ref(&name, slot as i64), op, value: value.clone() });
            let step = Expr::binary(op, Expr::scalar("old", ty), value);
            let want = (0..N as i64).fold(Value::Int(0).convert(ty), |old, i| {
                evaluate(&step, &|leaf| {
                    Some(if matches!(leaf.kind(), ExprKind::Iname(_)) { Value::Int(i) } else { old })
                })
                .unwrap()
            });
            cases.push((name.clone(), slot, want));
        }
    }
    let plan = elementwise(arguments, body);
    for device in test_devices() {
        let outputs = device.compile(&plan).unwrap().run(&Arguments::new().with("n", N as i32)).unwrap();
        for (name, slot, want) in &cases {
            assert_eq!(outputs[name.as_str()].get(*slot), *want, "{device:?}: update {slot} of {name}");
        }
    }
}

#[test]
fn lanes_share_local_memory_through_atomics() {
    for ty in [Type::Int(2), Type::F64] {
        let (total, barrier) = (create_element_ref("total", 0), Op::Barrier { global_memory: false });
        let first = |op| when(lane(0).equals(0), vec![op]);
        let add = Op::Atomic { target: total.clone(), op: BinaryOp::Add, value: (lane(0) + group(0)).cast(ty) };
        let zero = first(store(total.clone(), Expr::index(0).cast(ty)));
        let body = vec![
            zero,
            barrier.clone(),
            add,
            barrier,
            first(store(create_element_ref("sums", group(0)), total.load(ty))),
        ];
        let (arguments, local) =
            (vec![array("sums", ty, &[2.into()], Intent::Out)], storage("total", ty, Space::Local, Some(1)));
        let plan = single_launch(arguments, [2, 1, 1].map(Expr::index), [64, 1, 1], vec![local], body);
        for device in test_devices() {
            let sums = &device.compile(&plan).unwrap().run(&Arguments::new()).unwrap()["sums"];
            assert_eq!(sums.values().map(Value::as_int).collect::<Vec<_>>(), [2016, 2080], "{device:?}");
        }
    }
}

#[test]
fn private_values_live_across_barriers_in_partial_tiles() {
    for (device, n) in test_devices().iter().flat_map(|device| [0, 1, 4, 23].map(|n| (device, n))) {
        // Large tiles take CUDA's dynamic shared memory, and C's heap.
        let length = if n == 23 { (device.info().local_memory / 32).min(40_000) } else { 16 };
        let a = Array2::from_shape_fn((n, n), |(row, column)| (3 * row + column) as f64);
        let b = Array2::from_shape_fn((n, n), |(row, column)| row as f64 - 2.0 * column as f64);
        let outputs =
            device.compile(&tiled_product(length)).unwrap().run(&Arguments::new().with("a", &a).with("b", &b)).unwrap();
        assert_eq!(outputs["c"].to_ndarray::<f64>().unwrap(), a.dot(&b).into_dyn(), "{device:?}");
    }
}

#[test]
fn guards_on_lanes_select_the_same_lanes_on_every_target() {
    let (x, y, n) = (lane(0), lane(1), size("n"));
    let guards = [
        (x.clone() * 3).ge(n.clone() - &y),
        (x.clone() * 2 + 1).equals(n.clone() + &y),
        (n.clone() - x.clone() * 2).gt(&y).and(y.clone().lt(2)),
        x.clone().floor_mod(2).equals(0).and(x.clone().le(&n)),
    ];
    let mark = |number: usize| {
        store(create_element_ref("marks", x.clone() + y.clone() * 8 + 24 * number as i64), Expr::bool(true))
    };
    let steps = guards.iter().enumerate().map(|(number, guard)| when(guard.clone(), vec![mark(number)]));
    let body = steps.flat_map(|step| [step, Op::Barrier { global_memory: false }]).collect();
    let arguments = vec![array("marks", Type::BOOL, &[96.into()], Intent::Out), scalar("n", Type::I32)];
    let plan = single_launch(arguments, [1, 1, 1].map(Expr::index), [8, 3, 1], vec![], body);
    for (device, n) in test_devices().iter().flat_map(|device| [-4, 0, 5, 30].map(|n| (device, n))) {
        let marks = &device.compile(&plan).unwrap().run(&Arguments::new().with("n", n)).unwrap()["marks"];
        for (position, mark) in marks.values().enumerate() {
            let leaf = |leaf: &Expr| match leaf.kind() {
                ExprKind::LocalId(axis) => {
                    Some(Value::Int([position % 8, position / 8 % 3][usize::from(*axis)] as i64))
                }
                _ => Some(Value::Int(n)),
            };
            assert_eq!(Some(mark), evaluate(&guards[position / 24], &leaf), "{device:?}: {position} for {n}");
        }
    }
}

#[test]
fn any_name_is_safe() {
    let names = [
        "int", "int_", "kernel", "float4", "exp", "expf", "NAN", "nan", "größe", "a b", "a$b", "9", "", "*/\n#x",
        "index_t",
    ];
    let more =
        ["threadIdx", "group0", "lane0", "ft_failed", "sample_kernel", "linux", "min", "y1", "new", "errno", "dot"];
    let names: Vec<&str> = names.into_iter().chain(more).collect();
    let value =
        |number: usize| Expr::call(Intrinsic::Exp, vec![Expr::iname("i").cast(Type::F32)], Type::F32) + number as i64;
    let body = names
        .iter()
        .enumerate()
        .map(|(number, name)| store(create_element_ref(name, Expr::iname("i")), value(number)))
        .collect();
    let mut plan =
        elementwise(names.iter().map(|name| array(name, Type::F32, &[size("n")], Intent::Out)).collect(), body);
    plan.functions[0].storage.push(storage("barrier", Type::I32, Space::Private, None));
    plan.functions[0].body.push(store(Ref::scalar("barrier"), Expr::scalar("n", Type::I32)));
    for device in test_devices() {
        let outputs = device.compile(&plan).unwrap().run(&Arguments::new().with("n", 1)).unwrap();
        assert!(names.iter().enumerate().all(|(number, name)| outputs[*name].get(0).as_int() == number as i64 + 1));
    }
}

#[test]
fn printed_text() {
    for target in Target::ALL {
        insta::assert_snapshot!(format!("tiled_product_{target}"), generate(&tiled_product(16), target).unwrap());
    }
    insta::assert_snapshot!("large_tiles_cuda", generate(&tiled_product(8000), Target::Cuda).unwrap());
}
