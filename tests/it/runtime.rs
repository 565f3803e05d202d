//! Arguments, host programs, device memory and limits.

use fortile::ErrorKind;
use fortile::diag::Span;
use fortile::ir::{BinaryOp, Expr, Intent, Layout, Type, Value};
use fortile::lower::{Buffer, BufferUse, Check, HostOp, Op, Plan};
use fortile::runtime::{Arguments, Device, HostArray, Target};
use ndarray::{Array2, array as nd, s};

use crate::plans::*;

fn axpy_arguments() -> Arguments {
    Arguments::new().with("a", 2).with("x", vec![1.0, 2.0]).with("y", vec![0.5, 0.25])
}

fn to_reals(array: &HostArray) -> Vec<f64> {
    array.values().map(Value::as_real).collect()
}

fn get_input_error(plan: &Plan, arguments: &Arguments) -> String {
    let error = Device::select(Some(Target::C), None).unwrap().compile(plan).unwrap().run(arguments).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    error.to_string()
}

#[test]
fn ndarrays_of_any_order_become_column_major() {
    let rows = nd![[1, 2, 3], [4, 5, 6]];
    assert_eq!(to_reals(&HostArray::from(&rows)), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    let reversed = rows.slice(s![.., ..;-2]);
    assert_eq!(HostArray::from(reversed).to_ndarray::<i32>().unwrap(), reversed.into_dyn());
    assert!(HostArray::from(&rows).to_ndarray::<f32>().is_err());
}

#[test]
fn invalid_arguments_are_rejected_by_name() {
    let mut without_x = axpy_arguments();
    without_x.remove("x");
    let cases = [
        (without_x, "`x` is read"),
        (axpy_arguments().with("z", 1), "no argument `z`"),
        (axpy_arguments().with("n", 3), "`y` was given shape [2], but needs [3] (here n = 3)"),
        (axpy_arguments().with("n", 1.5), "`n` is declared"),
        (axpy_arguments().with("n", 1i64 << 40), "`n` is declared"),
        (axpy_arguments().with("a", vec![1.0, 2.0]), "`a` is a scalar"),
        (axpy_arguments().with("x", vec![1, i64::MAX - 1]), "`x` is declared"),
    ];
    for (arguments, expected) in cases {
        let message = get_input_error(&axpy(), &arguments);
        assert!(message.contains(expected), "{message}");
    }
    let matrices = Arguments::new().with("a", Array2::<f64>::zeros((3, 3))).with("b", Array2::<f64>::zeros((4, 4)));
    assert!(get_input_error(&tiled_product(16), &matrices).contains("`b` was given shape [4, 4]"));
    let mut checked = axpy();
    checked.checks.push(Check { condition: size("n").ge(5), message: "too short".into(), span: Span::default() });
    assert!(get_input_error(&checked, &axpy_arguments()).contains("too short (here n = 2)"));
}

#[test]
fn resident_arrays_are_updated_in_place_and_may_not_overlap() {
    for device in test_devices() {
        let (program, y) = (device.compile(&axpy()).unwrap(), device.upload(&vec![0.0, 1.0].into()).unwrap());
        let mut call = program.bind(&axpy_arguments().with("y", &y)).unwrap();
        (0..3).for_each(|_| call.run().unwrap());
        assert_eq!(to_reals(&y.download().unwrap()), [6.0, 13.0]);
        let error = program.run(&axpy_arguments().with("y", &y).with("x", &y)).unwrap_err();
        assert!(error.message().contains("shares its memory"));
    }
}

#[test]
fn each_timed_run_starts_from_the_same_data() {
    let mut plan = axpy();
    plan.host = vec![HostOp::Loop {
        iname: "t".into(),
        lower: 1.into(),
        upper: Some(5.into()),
        condition: None,
        body: plan.host,
    }];
    for device in test_devices() {
        let mut call = device.compile(&plan).unwrap().bind(&axpy_arguments()).unwrap();
        let timing = call.time(4).unwrap();
        assert_eq!((timing.samples.len(), timing.launches), (4, 5));
        assert_eq!(to_reals(&call.outputs().unwrap()["y"]), [10.5, 20.25]);
    }
}

/// Adds the table entry of each step to `y` until `y(1)` exceeds 10, and stops with an error after three steps.
fn create_convergence_plan() -> Plan {
    let (i, step, first) = (Expr::iname("i"), Expr::iname("step"), Expr::scalar("first", Type::F64));
    let sum = create_element_ref("y", &i).load(Type::F64)
        + create_element_ref("table", step.clone().floor_mod(2)).load(Type::F64);
    let mut plan = elementwise(
        vec![array("y", Type::F64, &[size("n")], Intent::InOut)],
        vec![store(create_element_ref("y", &i), sum)],
    );
    let contents = Some(vec![Value::Real(1.0), Value::Real(4.0)]);
    plan.buffers.push(Buffer { name: "table".into(), ty: Type::F64, length: 2.into(), contents });
    plan.functions[0].buffers.push(BufferUse { name: "table".into(), ty: Type::F64, written: false });
    plan.functions[0].scalars.push(step.clone());
    plan.host_scalars.push(("first".into(), Type::F64));
    plan.host.push(HostOp::Fetch { scalar: "first".into(), from: create_element_ref("y", 0) });
    plan.host.push(HostOp::If { condition: step.ge(3), body: vec![stop("no convergence")] });
    plan.host = vec![HostOp::Loop {
        iname: "step".into(),
        lower: 0.into(),
        upper: None,
        condition: Some(first.le(10)),
        body: plan.host,
    }];
    plan
}

#[test]
fn host_loops_read_values_from_the_device() {
    for device in test_devices() {
        let program = device.compile(&create_convergence_plan()).unwrap();
        assert_eq!(to_reals(&program.run(&Arguments::new().with("y", vec![5.0, 0.0])).unwrap()["y"]), [11.0, 6.0]);
        assert_eq!(program.run(&Arguments::new().with("y", vec![0.0])).unwrap_err().message(), "no convergence");
        assert!(program.run(&Arguments::new().with("y", Vec::<f64>::new())).unwrap_err().message().contains("outside"));
    }
}

#[test]
fn generated_c_is_a_complete_program() {
    let directory = tempfile::tempdir().unwrap();
    let main = "#include <stdio.h>\nint main(void) { double y[] = {5, 0}, z = 0; sample_host(y, 2);\n\
                printf(\"%g %g %s\", y[0], y[1], sample_host(&z, 1)); }";
    let text = fortile::codegen::generate(&create_convergence_plan(), Target::C).unwrap() + main;
    std::fs::write(directory.path().join("main.c"), text).unwrap();
    let output = std::process::Command::new("sh")
        .args(["-c", "cc main.c -lm && ./a.out"])
        .current_dir(&directory)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "11 6 no convergence", "{output:?}");
}

#[test]
fn indices_widen_when_the_sizes_need_it() {
    let base = Expr::scalar("base", Type::I64).to_index();
    let value = (base.clone() + Expr::iname("i") * 3).floor_div(7).cast(Type::I64);
    let arguments = vec![array("y", Type::I64, &[size("n")], Intent::Out), scalar("base", Type::I64)];
    let mut plan = elementwise(arguments, vec![store(create_element_ref("y", Expr::iname("i")), value)]);
    plan.index_bounds = Some(vec![base + size("n") * 3]);
    for device in test_devices() {
        let program = device.compile(&plan).unwrap();
        for base in [-20, 5_000_000_011, 12i64] {
            let outputs = program.run(&Arguments::new().with("base", base).with("n", 2)).unwrap();
            assert_eq!(outputs["y"].get(1).as_int(), (base + 3).div_euclid(7));
        }
    }
}

#[test]
fn maximum_index_saturates_with_narrow_indices() {
    let minimum = fortile::ir::Ref::scalar("least");
    let result = minimum.clone().load(Type::Index).min(size("n")).cast(Type::I32);
    let body = vec![store(minimum, i64::MAX.into()), store(create_element_ref("y", Expr::iname("i")), result)];
    let mut plan = elementwise(vec![array("y", Type::I32, &[size("n")], Intent::Out)], body);
    plan.functions[0].storage.push(storage("least", Type::Index, fortile::ir::Space::Private, None));
    for device in test_devices() {
        assert_eq!(to_reals(&device.compile(&plan).unwrap().run(&Arguments::new().with("n", 1)).unwrap()["y"]), [1.0]);
    }
}

#[test]
fn grids_may_exceed_65535_work_groups_on_any_axis() {
    for axis in [1, 2] {
        let body = vec![Op::Atomic {
            target: create_element_ref("sum", 0),
            op: BinaryOp::Add,
            value: group(axis).cast(Type::I64),
        }];
        let groups = [0, 1, 2].map(|other_axis| Expr::index(if other_axis == axis { 70_000 } else { 1 }));
        let plan = single_launch(vec![array("sum", Type::I64, &[], Intent::Out)], groups, [1; 3], vec![], body);
        for device in test_devices() {
            assert_eq!(
                device.compile(&plan).unwrap().run(&Arguments::new()).unwrap()["sum"].get(0).as_int(),
                69_999 * 35_000
            );
        }
    }
}

#[test]
fn host_arrays_are_permuted_to_their_layout() {
    let mut matrix = array("m", Type::I32, &[2, 3, 4].map(Expr::index), Intent::InOut);
    matrix.variable.layout = Layout::Permuted(vec![1, 2, 0]);
    let element = create_element_ref("m", Expr::iname("i"));
    let plan = elementwise(
        vec![matrix],
        vec![store(element.clone(), (element.load(Type::I32) + Expr::iname("i")).cast(Type::I32))],
    );
    let before = ndarray::Array3::from_shape_fn((2, 3, 4), |(a, b, c)| (100 * (a + 2 * b + 6 * c)) as i32);
    let offsets = ndarray::Array3::from_shape_fn((2, 3, 4), |(a, b, c)| (12 * a + b + 3 * c) as i32);
    let outputs =
        test_devices()[0].compile(&plan).unwrap().run(&Arguments::new().with("m", &before).with("n", 24)).unwrap();
    assert_eq!(outputs["m"].to_ndarray::<i32>().unwrap(), (before + offsets).into_dyn());
}

#[test]
fn exceeding_device_limits_is_an_error() {
    for device in test_devices() {
        let mut wide = axpy();
        wide.functions[0].work_group_size = [device.info().max_work_group_size, 2, 1];
        for (plan, expected) in [(wide, "work-items"), (tiled_product(device.info().local_memory), "local memory")] {
            let error = device.compile(&plan).err().unwrap();
            assert!(error.exit_code() == 2 && error.message().contains(expected), "{error}");
        }
        assert_eq!(device.allocate(Type::F64, &[1 << 50]).unwrap_err().exit_code(), 3);
        assert!(device.allocate(Type::F64, &[1 << 40, 1 << 40]).is_err());
    }
    assert!(Device::select(None, Some("no such device")).unwrap_err().to_string().contains("c:0"));
}

#[test]
fn compiled_c_is_unloaded_with_its_program() {
    let device = Device::select(Some(fortile::runtime::Target::C), None).unwrap();
    let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().matches("device.so").count();
    let before = mappings();
    for _ in 0..1000 {
        device.compile(&axpy()).unwrap().run(&axpy_arguments()).unwrap();
    }
    // Tests on other threads also have programs loaded.
    assert!(mappings() < before + 2000);
}

#[test]
fn data_dependent_guarded_subscripts_are_bounds_checked() {
    for (declared, subscript) in [("y(m)", "i + 1"), ("y(*)", "i + 1"), ("y(*)", "i * k + 1"), ("y(m)", "5 - i")] {
        let source = format!(
            "subroutine f(m, n, k, x, y, total)\nreal x(n), {declared}\ntotal = 0\ndo i = 1, n\nif (x(i) > 0) then\n\
             y({subscript}) = x(i)\ntotal = total + x(i)\nend if\nend do\nend"
        );
        let directory = crate::command::TestDirectory::with_files(&[("f.f90", &source)]);
        directory.run_numpy("for last in (0, 1): np.savez(f'{last}.npz', x=[1, 2, 3, 4, last], y=np.zeros(5))");
        for flags in ["--target c", "--target c --auto", "--target opencl --auto --schedule-for gpu"] {
            let line = format!("run f.f90 -p m=5 -p k=1 -p total=7 {flags} --outputs out.npz --inputs");
            directory
                .run_fortile(&format!("{line} 1.npz"))
                .assert_status(2)
                .assert_output_contains("a subscript of `y` leaves the array");
            directory.run_fortile(&format!("{line} 0.npz")).assert_status(0);
        }
        directory.run_numpy("out = np.load('out.npz')\nassert out['y'].sum() == out['total'] == 10");
    }
}
