//! Hand-built plans, for testing code generation and the runtime independently of lowering.

use fortile::diag::Span;
use fortile::ir::{Dim, Expr, ExprKind, Intent, Ref, Role, Space, Type, Variable};
use fortile::lower::{Argument, BufferUse, Function, HostOp, Op, Plan, Storage};
use fortile::runtime::{Device, Target, devices};

/// OpenCL and C, and CUDA on a machine that has it.
pub fn test_devices() -> Vec<Device> {
    let present =
        |target: &Target| *target != Target::Cuda || devices().devices.iter().any(|info| info.target == *target);
    Target::ALL.into_iter().filter(present).map(|target| Device::select(Some(target), None).unwrap()).collect()
}

pub fn size(name: &str) -> Expr {
    Expr::scalar(name, Type::I32).to_index()
}

pub fn group(axis: u8) -> Expr {
    Expr::new(ExprKind::GroupId(axis), Type::Index)
}

pub fn lane(axis: u8) -> Expr {
    Expr::new(ExprKind::LocalId(axis), Type::Index)
}

pub fn create_element_ref(name: &str, offset: impl Into<Expr>) -> Ref {
    Ref::element(name, [offset.into()])
}

pub fn scalar(name: &str, ty: Type) -> Argument {
    let variable = Variable::new(name, ty, vec![], Role::Argument(Intent::In));
    Argument { variable, length: None, has_data_dependent_extent: false, read: true, written: false, fixed: None }
}

pub fn array(name: &str, ty: Type, shape: &[Expr], intent: Intent) -> Argument {
    let variable = Variable::new(name, ty, shape.iter().map(Dim::from_extent).collect(), Role::Argument(intent));
    let length = shape.iter().fold(Expr::index(1), |length, extent| length * extent.clone().max(0)).to_index();
    Argument {
        variable,
        length: Some(length),
        has_data_dependent_extent: false,
        read: intent != Intent::Out,
        written: intent != Intent::In,
        fixed: None,
    }
}

pub fn storage(name: &str, ty: Type, space: Space, length: Option<usize>) -> Storage {
    Storage { name: name.into(), ty, space, length }
}

pub fn store(target: Ref, value: Expr) -> Op {
    Op::Store { target, value }
}

pub fn bind(iname: &str, value: Expr, body: Vec<Op>) -> Op {
    Op::Let { iname: iname.into(), value: value.to_index(), body }
}

pub fn count(iname: &str, times: Expr, body: Vec<Op>) -> Op {
    Op::Loop {
        iname: iname.into(),
        lower: 0.into(),
        upper: Some((times - 1).to_index()),
        condition: None,
        unroll: false,
        body,
    }
}

pub fn when(condition: Expr, body: Vec<Op>) -> Op {
    Op::If { condition, body, otherwise: vec![] }
}

pub fn stop(message: &str) -> HostOp {
    HostOp::Stop { message: message.into(), span: Span::default() }
}

/// One launch of one function that takes every argument.
pub fn single_launch(
    arguments: Vec<Argument>,
    groups: [Expr; 3],
    lanes: [usize; 3],
    storage: Vec<Storage>,
    body: Vec<Op>,
) -> Plan {
    let (arrays, scalars): (Vec<_>, Vec<_>) = arguments.iter().partition(|argument| argument.length.is_some());
    let used = |array: &&Argument| BufferUse {
        name: array.variable.name.clone(),
        ty: array.variable.ty,
        written: array.written,
    };
    let buffers = arrays.iter().map(used).collect();
    let scalars = scalars.iter().map(|scalar| Expr::scalar(scalar.variable.name.clone(), scalar.variable.ty)).collect();
    Plan {
        name: "sample".into(),
        index_bounds: Some(arrays.iter().flat_map(|array| array.length.clone()).collect()),
        arguments,
        bounds_check_conditions: vec![],
        large_tiles: vec![],
        checks: vec![],
        buffers: vec![],
        host_scalars: vec![],
        host: vec![HostOp::Launch { function: 0, groups }],
        functions: vec![Function {
            name: "sample".into(),
            work_group_size: lanes,
            buffers,
            scalars,
            storage,
            vector_loops: vec![],
            body,
        }],
        strict_fp: false,
        no_fp_contract: false,
    }
}

/// Runs `body` once for each `i` below the argument `n`, which this adds.
pub fn elementwise(mut arguments: Vec<Argument>, body: Vec<Op>) -> Plan {
    arguments.push(scalar("n", Type::I32));
    let body = vec![bind("i", group(0) * 32 + lane(0), vec![when(Expr::iname("i").lt(size("n")), body)])];
    single_launch(arguments, [(size("n") + 31).floor_div(32), 1.into(), 1.into()], [32, 1, 1], vec![], body)
}

/// `y = y + a * x`
pub fn axpy() -> Plan {
    let (i, n) = (Expr::iname("i"), [size("n")]);
    let sum = create_element_ref("y", &i).load(Type::F64)
        + Expr::scalar("a", Type::F64) * create_element_ref("x", &i).load(Type::F64);
    let arguments =
        vec![array("y", Type::F64, &n, Intent::InOut), array("x", Type::F64, &n, Intent::In), scalar("a", Type::F64)];
    elementwise(arguments, vec![store(create_element_ref("y", &i), sum)])
}

/// `c = a * b` for square matrices, through 4 by 4 tiles in local arrays of the given length.
pub fn tiled_product(tile_length: usize) -> Plan {
    let [i, j, k, tile] = ["i", "j", "k", "tile"].map(Expr::iname);
    let (n, real, zero) = (size("n"), Type::F64, Expr::index(0).cast(Type::F64));
    let fetch = |to: &str, from: &str, row: Expr, column: Expr| {
        let value = create_element_ref(from, row.clone() + n.clone() * &column).load(real);
        store(
            create_element_ref(to, lane(0) + lane(1) * 4),
            Expr::select(row.lt(&n).and(column.lt(&n)), value, zero.clone()),
        )
    };
    let (sum, barrier) = (Ref::scalar("sum"), Op::Barrier { global_memory: false });
    let product = create_element_ref("a_tile", lane(0) + k.clone() * 4).load(real)
        * create_element_ref("b_tile", k + lane(1) * 4).load(real);
    let step = vec![
        fetch("a_tile", "a", i.clone(), tile.clone() * 4 + lane(1)),
        fetch("b_tile", "b", tile * 4 + lane(0), j.clone()),
        barrier.clone(),
        count("k", 4.into(), vec![store(sum.clone(), sum.clone().load(real) + product)]),
        barrier,
    ];
    let tiles = (n.clone() + 3).floor_div(4);
    let result = when(
        i.clone().lt(&n).and(j.clone().lt(&n)),
        vec![store(create_element_ref("c", i + n.clone() * j), sum.clone().load(real))],
    );
    let body = vec![store(sum, zero), count("tile", tiles.clone(), step), result];
    let body = vec![bind("i", group(0) * 4 + lane(0), vec![bind("j", group(1) * 4 + lane(1), body)])];
    let matrix = |name, intent| array(name, real, &[n.clone(), n.clone()], intent);
    let arguments =
        vec![matrix("c", Intent::Out), matrix("a", Intent::In), matrix("b", Intent::In), scalar("n", Type::I32)];
    let tile = |name| storage(name, real, Space::Local, Some(tile_length));
    let variables = vec![tile("a_tile"), tile("b_tile"), storage("sum", real, Space::Private, None)];
    single_launch(arguments, [tiles.clone(), tiles, 1.into()], [4, 4, 1], variables, body)
}
