//! Common loopy transformations of Fortran code, each run and compared with gfortran.

use fortile::frontend::{Program, SourceOptions};
use fortile::lower::lower;
use fortile::runtime::Arguments;
use fortile::script::parse_transformed_fortran;
use fortile::transform::fuse_kernels;
use fortile::verify::auto_test_vs_ref;
use fortile::{Kernel, Result};
use ndarray::array;

/// Asserts that `kernel` matches its Fortran source on `arguments`.
#[track_caller]
pub fn agrees_with_gfortran(kernel: &Kernel, arguments: Arguments) {
    let report = auto_test_vs_ref(kernel, kernel, &arguments).unwrap();
    assert!(report.reference.starts_with("gfortran"), "{}", report.reference);
}

fn create_size_arguments<const N: usize>(values: [(&str, i32); N]) -> Arguments {
    values.into_iter().collect()
}

/// A subroutine of the arrays `u`, `v` and `w` whose body is one loop.
fn create_elementwise_kernel(declarations: &str, body: &str) -> Result<Kernel> {
    Kernel::from_fortran(&format!(
        "subroutine step(u, v, w, cells)
           implicit none
           integer cells, c, round
           real*8 u(cells), v(cells), w(cells), {declarations}
           do c = 1, cells
             {body}
           end do
         end"
    ))
}

#[test]
fn script_sees_variables_of_prelude() -> Result<()> {
    let source = "
        subroutine ramp(level, slope, cells)
          implicit none
          integer cells, c
          real*8 level(cells), slope
          do c = 1, cells
            level(c) = slope*c
          end do
        end

        !$loopy begin
        ! ramp, = lp.parse_fortran(SOURCE)
        ! RESULT = [lp.split_iname(ramp, 'c', lanes,
        !     outer_tag='g.0', inner_tag='l.0')]
        !$loopy end
        ";
    let [kernel] = &parse_transformed_fortran(source, "ramp.f90", "lanes = 96")?[..] else { panic!("one kernel") };
    assert!(kernel.inames().contains("c_inner") && kernel.to_string().contains("96*c_outer"));
    agrees_with_gfortran(kernel, create_size_arguments([("cells", 101)]).with("slope", 0.25));
    Ok(())
}

#[test]
fn a_single_precision_literal_fills_a_double_array() -> Result<()> {
    agrees_with_gfortran(&create_elementwise_kernel("unused", "u(c) = 0.7")?, create_size_arguments([("cells", 6)]));
    Ok(())
}

#[test]
fn an_assumed_size_array_takes_its_extent_from_the_data() -> Result<()> {
    let kernel = Kernel::from_fortran(
        "subroutine detrend(flat, series, count)
           integer count, t
           real*8 flat(count), series(*)
           do t = 1, count
             flat(t) = series(t) - series(count + 1)
           end do
         end",
    )?;
    agrees_with_gfortran(&kernel, create_size_arguments([("count", 3)]).with("series", array![4.0, 9.0, 2.0, 1.5]));
    Ok(())
}

#[test]
fn temporary_becomes_substitution_rule() -> Result<()> {
    let kernel = create_elementwise_kernel("gap", "gap = w(c) - 1 \n u(c) = gap*gap \n v(c) = -gap")?
        .assignment_to_subst("gap")?;
    assert!(!kernel.variables.contains_key("gap"));
    agrees_with_gfortran(&kernel, Arguments::new());
    Ok(())
}

#[test]
fn a_temporary_with_two_definitions_becomes_two_rules() -> Result<()> {
    let kernel =
        create_elementwise_kernel("gap", "gap = w(c) - 1 \n u(c) = gap*gap \n gap = w(cells)/2 \n v(c) = -gap")?;
    let kernel = kernel.assignment_to_subst("gap")?;
    assert_eq!(kernel.find_rules_matching("gap_subst*").len(), 2);
    agrees_with_gfortran(&kernel, Arguments::new());
    Ok(())
}

#[test]
fn a_temporary_array_becomes_a_rule_with_parameters() -> Result<()> {
    let body = "square(c) = w(c)**2 \n end do \n do c = 1, cells \n u(c) = square(c) + square(cells + 1 - c)";
    let kernel = create_elementwise_kernel("square(cells)", body)?.fix_parameters([("cells", 7)])?;
    assert!(kernel.variables["square"].is_local());
    let kernel = kernel.assignment_to_subst("square")?;
    assert!(!kernel.variables.contains_key("square"));
    agrees_with_gfortran(&kernel, Arguments::new());
    Ok(())
}

#[test]
fn rule_is_substituted_in_conditions() -> Result<()> {
    let body = "speed = 2*w(c)
                if (speed .gt. 1) then
                  damped = speed
                  do round = 1, 4
                    damped = damped/2 + 1
                  end do
                  u(c) = damped
                else
                  u(c) = -speed
                end if";
    let kernel = create_elementwise_kernel("speed, damped", body)?.assignment_to_subst("speed")?;
    agrees_with_gfortran(&kernel, Arguments::new().with("w", array![0.1, 0.9, 0.5, 3.0, -2.0]));
    Ok(())
}

#[test]
fn tagged_regions_tag_their_statements() -> Result<()> {
    let body = "!$loopy begin tagged: polar
                radius = sqrt(u(c)**2 + v(c)**2)
                angle = atan2(v(c), u(c))
                !$loopy end tagged: polar
                w(c) = radius*cos(2*angle)";
    let kernel = create_elementwise_kernel("radius, angle", body)?;
    assert_eq!(kernel.find_instructions("tag:polar")?.len(), 2);
    assert_eq!(kernel.find_instructions("not tag:polar and reads:angle")?.len(), 1);
    agrees_with_gfortran(&kernel, Arguments::new());
    Ok(())
}

/// `gram = gram + transpose(left) * right`, tiled over work-groups, with a substitution rule for each factor.
fn create_tiled_product(rows: i64, columns: i64, depth: i64) -> Result<Kernel> {
    let source = "
        subroutine overlap(gram, left, right, nleft, nright, points)
          implicit none
          integer nleft, nright, points, p, q, x
          real*8 gram(nleft, nright), left(points, nleft), right(points, nright)
          do q = 1, nright
            do p = 1, nleft
              do x = 1, points
                gram(p, q) = gram(p, q) + left(x, p)*right(x, q)
              end do
            end do
          end do
        end";
    Kernel::from_fortran(source)?
        .split_iname_with("p", rows, |split| split.outer_tag("g.0").inner_tag("l.1"))?
        .split_iname_with("q", columns, |split| split.outer_tag("g.1").inner_tag("l.0"))?
        .split_iname("x", depth)?
        .extract_subst("left_at", "left[s, t]", "s, t")?
        .extract_subst("right_at", "right[s, t]", "s, t")
}

#[test]
fn matrix_product_uses_local_tiles_and_buffer() -> Result<()> {
    for buffer_inames in ["", "p_inner, q_inner"] {
        let kernel = create_tiled_product(8, 4, 16)?
            .assume("nleft mod 8 = 0 and points mod 8 = 0")?
            .precompute("left_at", "x_inner, p_inner")?
            .precompute("right_at", "q_inner, x_inner")?
            .buffer_array_with("gram", buffer_inames, |sum| sum.init_expression("0").store_expression("base+buffer"))?;
        agrees_with_gfortran(&kernel, create_size_arguments([("nleft", 24), ("nright", 13), ("points", 40)]));
    }
    Ok(())
}

#[test]
fn precomputations_share_a_loop() -> Result<()> {
    let kernel = create_tiled_product(4, 4, 4)?
        .assume("nleft mod 4 = 0 and nright mod 4 = 0 and points mod 4 = 0")?
        .precompute_with("left_at", "x_inner, p_inner", |tile| tile.precompute_inames("first, shared"))?
        .precompute_with("right_at", "q_inner, x_inner", |tile| tile.precompute_inames("shared, second"))?;
    agrees_with_gfortran(&kernel, create_size_arguments([("nleft", 8), ("nright", 12), ("points", 20)]));
    Ok(())
}

#[test]
fn sparse_rows_are_prefetched_for_several_vectors() -> Result<()> {
    let source = "
        subroutine spread(first, neighbour, weight, nodes, edges, fields, old, new)
          implicit none
          integer nodes, edges, fields, node, e, f, start, degree
          integer first(nodes + 1), neighbour(edges)
          real*8 weight(edges), old(nodes, fields), new(nodes, fields), gathered(fields)
          do node = 1, nodes
            start = first(node)
            degree = first(node + 1) - start
            do f = 1, fields
              gathered(f) = old(node, f)
            end do
            do f = 1, fields
              do e = 0, degree - 1
                gathered(f) = gathered(f) + weight(start + e)*old(neighbour(start + e), f)
              end do
            end do
            do f = 1, fields
              new(node, f) = gathered(f)/(degree + 1)
            end do
          end do
        end";
    let kernel = Kernel::from_fortran(source)?
        .split_iname("node", 4)?
        .tag_inames("node_outer:g.0, node_inner:l.0")?
        .add_prefetch("weight", "")?
        .add_prefetch("neighbour", "")?
        .fix_parameters([("fields", 3)])?;
    let graph = Arguments::new()
        .with("first", array![1, 3, 3, 6, 7, 9, 10])
        .with("neighbour", array![2, 6, 1, 4, 5, 3, 6, 1, 2]);
    agrees_with_gfortran(&kernel, graph);
    Ok(())
}

#[test]
fn two_accumulations_fuse_into_one_nest() -> Result<()> {
    let procedure = |name: &str, terms: &[&str]| {
        let updates =
            terms.iter().map(|term| format!("so_far = lap(a, b, patch) \n lap(a, b, patch) = so_far + {term}\n"));
        Kernel::from_fortran(&format!(
            "subroutine {name}(lap, field, stencil, order, patches)
               implicit none
               integer order, patches, patch, a, b, s
               real*8 lap(order, order, patches), field(order, order, patches), stencil(order, order), so_far
               do patch = 1, patches; do a = 1, order; do b = 1, order; do s = 1, order
                 {}
               end do; end do; end do; end do
             end",
            updates.collect::<String>()
        ))
    };
    let terms = ["stencil(a, s)*field(s, b, patch)", "stencil(b, s)*field(a, s, patch)"];
    let fused = fuse_kernels(&[procedure("along", &terms[..1])?, procedure("across", &terms[1..])?], &[])?;
    let fused = fused.prioritize_loops("patch, a, b, s")?;
    assert_eq!(fused.variables.values().filter(|variable| variable.is_local()).count(), 2);
    let fused = fused.assignment_to_subst("so_far")?.assignment_to_subst("so_far_0")?;
    let arguments = create_size_arguments([("order", 5), ("patches", 9)]);
    auto_test_vs_ref(&procedure("both", &terms)?, &fused, &arguments)?;
    agrees_with_gfortran(&fused, arguments);
    Ok(())
}

#[test]
fn a_script_fuses_the_procedures_of_its_file() -> Result<()> {
    let source = "
        subroutine shift(t, offset, n)
          real*8 t(n), offset
          do i = 1, n
            t(i) = t(i) + offset
          end do
        end
        subroutine square(t, n)
          real*8 t(n)
          do i = 1, n
            t(i) = t(i)**2
          end do
        end
        !$loopy begin
        ! shift, square = lp.parse_fortran(SOURCE)
        ! both = lp.fuse_kernels((shift, square))
        ! assert 'shift_and_square' in str(both)
        ! RESULT = [both]
        !$loopy end";
    assert_eq!(Program::parse(source, "two.f90", &SourceOptions::default())?.root_names().len(), 2);
    let fused = parse_transformed_fortran(source, "two.f90", "")?.remove(0);
    assert_eq!(fused.inames().len(), 1);
    agrees_with_gfortran(&fused, Arguments::new());
    Ok(())
}

#[test]
fn nested_rules_can_be_precomputed() -> Result<()> {
    let body =
        "density = w(c) + 2 \n pressure = density**3 \n flux = pressure/density \n u(c) = flux \n v(c) = flux*pressure";
    let rules = ["density", "pressure", "flux"];
    let kernel = create_elementwise_kernel("density, pressure, flux", body)?.split_iname("c", 4)?;
    let kernel =
        rules.iter().try_fold(kernel, |kernel, name| kernel.assignment_to_subst(name))?.add_prefetch("w", "c_inner")?;
    let kernel =
        rules.iter().try_fold(kernel, |kernel, name| kernel.precompute(&format!("{name}_subst"), "c_inner"))?;
    assert_eq!(kernel.find_instructions("reads:density_subst_0")?.len(), 2);
    agrees_with_gfortran(&kernel, Arguments::new());
    Ok(())
}

#[test]
fn fixed_size_enables_array_privatization() -> Result<()> {
    let kernel = Kernel::from_fortran(
        "subroutine moments(x, y, n, terms)
           integer n, terms
           real*8 x(n), y(n), powers(terms)
           do i = 1, n
             powers(1) = x(i)
             powers(2) = x(i)**2
             do k = 1, terms
               y(i) = y(i) + powers(k)
             end do
           end do
         end",
    )?;
    let parallel = kernel.split_iname_with("i", 4, |split| split.outer_tag("g.0").inner_tag("l.0"))?;
    assert!(lower(&parallel.fix_parameters([("terms", 3)])?).is_err());
    agrees_with_gfortran(&parallel.fix_parameters([("terms", 2)])?, Arguments::new());
    Ok(())
}

#[test]
fn undeclared_names_take_integer_and_real_values() -> Result<()> {
    let source = "
        subroutine adiabat(p, rho)
          implicit none
          integer i
          real*4 p(Points), rho(points)
          do i = 1, points
            p(i) = (1/Gas)*abs(rho(i))**gamma + (gamma - 1)
          end do
        end
        !$loopy begin
        ! RESULT = lp.fix_parameters(lp.parse_fortran(SOURCE), points=count, gamma=1.4, gas=2.0)
        !$loopy end";
    agrees_with_gfortran(&parse_transformed_fortran(source, "gas.f90", "count = 5")?[0], Arguments::new());
    let error = parse_transformed_fortran(source, "gas.f90", "count = 5.5").unwrap_err();
    assert!(error.message().contains("`points` is used as an integer"), "{error}");
    Ok(())
}
