//! Each kind of nest that the scheduler knows, scheduled for a GPU and compared with gfortran.

use fortile::autoschedule::{Choices, Machine, Schedule, schedule};
use fortile::codegen::{Target, generate};
use fortile::runtime::{Arguments, Device};
use fortile::{Kernel, Result};

use crate::idioms::agrees_with_gfortran;

fn scheduled(machine: Machine, body: &str) -> Result<Schedule> {
    let source =
        format!("subroutine work(a, b, c, x, y, n)\n real(8) a(n, n), b(n, n), c(n, n), x(n), y(n), s\n {body}\n end");
    let schedule = schedule(&Kernel::from_fortran(&source)?, machine, &Choices::new())?;
    agrees_with_gfortran(&schedule.kernel, [("n", 37)].into_iter().collect::<Arguments>());
    Ok(schedule)
}

#[track_caller]
fn uses(step: &str, body: &str) -> Result<()> {
    let script = scheduled(Machine::typical(Target::OpenCl), body)?.script();
    assert!(script.contains(step), "{script}");
    Ok(())
}

#[test]
fn a_product_of_a_transposed_operand_goes_to_the_matrix_unit() -> Result<()> {
    let body = "do j = 1, n\n do i = 1, n\n s = 0\n do k = 1, n\n s = s - a(k, i) * b(k, j)\n end do\n c(i, j) = 2 * s + c(i, j)\n end do\n end do";
    let schedule = scheduled(Machine::with_matrix_unit(), body)?;
    let code = generate(&schedule.plan, Target::Cuda)?;
    assert!(code.contains("mma.sync") && code.contains("cp.async.ca"), "{}", schedule.script());
    Ok(())
}

#[test]
fn a_transposition_goes_through_a_tile() -> Result<()> {
    uses("precompute", "do j = 1, n\n do i = 1, n\n b(i, j) = 2 * a(j, i)\n end do\n end do")
}

#[test]
fn sums_along_both_sides_of_a_matrix_are_cut_apart() -> Result<()> {
    uses(
        "duplicate_inames",
        "do j = 1, n\n do i = 1, n\n x(i) = x(i) + a(i, j)\n y(j) = y(j) + a(i, j)\n end do\n end do",
    )
}

#[test]
fn a_pivot_gets_a_loop_of_its_own() -> Result<()> {
    uses("split_index_set", "do k = 1, n\n do i = 1, n\n a(i, k) = a(i, k) + a(k, k) / 64\n end do\n end do")
}

#[test]
fn a_recurrence_in_two_directions_runs_in_waves() -> Result<()> {
    uses(
        "affine_map_inames",
        "do j = 2, n\n do i = 2, n\n a(i, j) = a(i-1, j) / 2 + a(i, j-1) / 4 + b(i, j)\n end do\n end do",
    )
}

#[test]
fn a_recurrence_in_each_lane_stays_in_registers() -> Result<()> {
    uses("buffer_array", "do j = 2, n\n do i = 1, n\n a(i, j) = a(i, j-1) * b(i, j) + 1\n end do\n end do")
}

#[test]
fn a_scratch_element_does_not_keep_a_loop_serial() -> Result<()> {
    uses("drop_repeats", "do j = 1, n\n do i = 1, n\n x(j) = 2 * b(i, j)\n a(i, j) = a(i, j) + x(j)\n end do\n end do")
}

#[test]
fn a_triangular_solve_is_one_launch() -> Result<()> {
    let body = "do i = 1, n\n s = y(i)\n do j = 1, i - 1\n s = s - a(j, i) * x(j) / 64\n end do\n x(i) = s\n end do";
    let plan = scheduled(Machine::typical(Target::OpenCl), body)?.plan;
    assert!(matches!(&plan.functions[..], [only] if only.work_group_size[0] > 1));
    Ok(())
}

/// Schedules a whole subroutine for a GPU, and compares it with gfortran at each of some sizes.
#[track_caller]
fn script_of(source: &str, sizes: &[&[(&str, i32)]]) -> Result<String> {
    let schedule = schedule(&Kernel::from_fortran(source)?, Machine::typical(Target::OpenCl), &Choices::new())?;
    sizes.iter().for_each(|given| agrees_with_gfortran(&schedule.kernel, given.iter().copied().collect::<Arguments>()));
    Ok(schedule.script())
}

#[test]
fn two_arrays_take_turns_in_place_of_a_copy() -> Result<()> {
    for (scratch, after) in
        [("w", ""), ("w", "u(0) = u(n) / 2"), ("v", "v(0) = v(0) + u(1)"), ("w", "if (u(1) > 9) exit")]
    {
        let source = format!(
            "subroutine f(u, v, n, m)\n real(8) u(0:n+1), v(0:n), w(n)\n do k = 1, m\n {scratch}(1:n) = (u(0:n-1) - u(2:n+1)) / 3
             u(1:n) = {scratch}(1:n)\n {after}\n end do\n end"
        );
        let script = script_of(&source, &[&[("n", 9), ("m", 0)], &[("n", 9), ("m", 3)], &[("n", 70), ("m", 4)]])?;
        // A scratch array that is used after the copy keeps it.
        assert_eq!(script.contains("remove_copy_back"), scratch == "w", "{after}\n{script}");
    }
    Ok(())
}

#[test]
fn cheap_local_arrays_are_recomputed_and_neighbouring_passes_fused() -> Result<()> {
    let source = "subroutine f(x, y, s, n)\n real(8) x(0:n+1), y(n), t(0:n+1), s
        t = x**2\n y = t(0:n-1) + t(2:n+1)\n s = sum(y * x(1:n))\n end";
    let script = script_of(source, &[&[("n", 1)], &[("n", 5000)]])?;
    assert!(script.contains("assignment_to_subst(knl, \"t\"") && script.contains("fuse_loops"), "{script}");
    Ok(())
}

#[test]
fn a_copy_that_keeps_a_loop_parallel_stays() -> Result<()> {
    let script =
        script_of("subroutine f(x, n)\n real(8) x(n+1), t(n)\n t = x(2:n+1)\n x(1:n) = t\n end", &[&[("n", 300)]])?;
    assert!(!script.contains("assignment_to_subst") && !script.contains("fuse_loops"), "{script}");
    Ok(())
}

#[test]
fn rows_of_very_different_lengths_are_sorted() -> Result<()> {
    let source = "subroutine f(v, y, n, m)\n integer(8) y(n), total\n integer lengths(n), v(40000)
        do i = 1, n\n lengths(i) = mod(i, 3)\n if (mod(i, 400) == 0) lengths(i) = 50\n if (mod(i, m) == 0) lengths(i) = 2100\n if (i == 7) lengths(i) = 20000\n end do
        do i = 1, n\n total = 0\n do k = 1, lengths(i)\n total = total + k * v(k + lengths(i))\n end do\n y(i) = total + i\n end do\n end";
    let schedule =
        schedule(&Kernel::from_fortran(source)?, Machine::typical(Target::OpenCl), &[("k.long".into(), 2048)].into())?;
    agrees_with_gfortran(&schedule.kernel, [("n", 500), ("m", 70)].into_iter().collect::<Arguments>());
    // More of the longest rows than get several groups. `check` would spend minutes on testing their subscripts.
    let length = |i: i64| match i {
        7 => 20000,
        _ if i % 15 == 0 => 2100,
        _ if i % 400 == 0 => 50,
        _ => i % 3,
    };
    let want: Vec<i64> = (1..=17000).map(|i| i + (1..=length(i)).map(|k| k * (k + length(i))).sum::<i64>()).collect();
    let arguments = Arguments::new().with("m", 15).with("v", Vec::from_iter(1..=40000)).with("y", vec![0i64; 17000]);
    let outputs = Device::select(Some(Target::OpenCl), None)?.compile(&schedule.plan)?.run(&arguments)?;
    assert!(outputs["y"].to_ndarray::<i64>()?.iter().eq(&want));
    assert!(schedule.script().contains("split_by_length"), "{}", schedule.script());
    Ok(())
}

#[test]
fn a_recurrence_over_a_plane_runs_in_tiles() -> Result<()> {
    let source = "subroutine f(d, x, y, m, n)\n real(8) d(0:m, 0:n), x(m), y(n)\n do j = 1, n\n do i = 1, m
        d(i, j) = abs(x(i) - y(j)) + min(d(i-1, j), d(i, j-1), d(i-1, j-1))\n end do\n end do\n end";
    let script = script_of(source, &[&[("m", 1), ("n", 3)], &[("m", 151), ("n", 97)]])?;
    assert!(script.contains("buffer_array") && script.contains("pad_iname"), "{script}");
    Ok(())
}

#[test]
fn one_warp_runs_the_diagonals_of_a_tile_by_itself() -> Result<()> {
    let source = "subroutine f(d, x, best, m, n)\n integer d(0:m, 0:n), x(m), best\n do j = 1, n\n do i = 1, m
        d(i, j) = max(d(i-1, j), d(i, j-1), d(i-1, j-1) + x(i))\n best = max(best, d(i, j))\n end do\n end do\n end";
    let schedule = schedule(&Kernel::from_fortran(source)?, Machine::with_matrix_unit(), &Choices::new())?;
    agrees_with_gfortran(&schedule.kernel, [("m", 201), ("n", 131)].into_iter().collect::<Arguments>());
    assert!(
        ["alignment=4", "fuse_loops", "pad_iname"].iter().all(|step| schedule.script().contains(step)),
        "{}",
        schedule.script()
    );
    assert_eq!(generate(&schedule.plan, Target::Cuda)?.matches("__syncwarp").count(), 1);
    Ok(())
}

#[test]
fn an_update_in_place_loads_all_its_rows_before_it_stores() -> Result<()> {
    uses("a_new", "do j = 1, n\n do i = 1, n\n a(i, j) = a(i, j) - x(i) * y(j)\n end do\n end do")
}

#[test]
fn periodic_subscripts_take_no_division() -> Result<()> {
    let body = "do i = 1, n\n x(i) = y(modulo(i - 3, n) + 1) - y(mod(i + 1, n) + 1)\n end do";
    let source = format!("subroutine f(x, y, n)\n real(8) x(n), y(n)\n {body}\n end");
    script_of(&source, &[&[("n", 1)], &[("n", 2)], &[("n", 9)]])?;
    let code = generate(&scheduled(Machine::typical(Target::Cuda), body)?.plan, Target::Cuda)?;
    assert!(!code.contains('%'), "{code}");
    Ok(())
}

#[test]
fn terms_before_and_after_a_rescaling_get_nests_of_their_own() -> Result<()> {
    uses(
        "move_statements",
        "do i = 1, n\n do k = 1, n\n x(k) = x(k) + a(k, i)\n end do\n x(i) = x(i) / 2 + y(i)\n end do",
    )
}

#[test]
fn a_repeated_start_runs_once() -> Result<()> {
    uses("hoist_repeats", "do k = 1, n\n x = 2 * a(:, 1)\n y(k) = x(k) + x(1)\n end do")
}

#[test]
fn neighbouring_atomic_updates_go_to_neighbouring_lanes() -> Result<()> {
    let source = "subroutine f(x, rho, tally, n, m)\n real(8) x(n), rho(0:m), w\n integer tally(0:m)\n do k = 1, n
        w = modulo(x(k), 1d0) * m\n i = min(int(w), m - 1)\n rho(i) = rho(i) + (i + 1 - w)\n rho(i+1) = rho(i+1) + (w - i)
        tally(i) = tally(i) + 1\n end do\n end";
    let script = script_of(source, &[&[("n", 900), ("m", 7)], &[("n", 900), ("m", 3_000_000)]])?;
    assert!(script.contains("roll_statements") && script.contains("fork_loop"), "{script}");
    let plan = schedule(&Kernel::from_fortran(source)?, Machine::typical(Target::Cuda), &Choices::new())?.plan;
    assert!(generate(&plan, Target::Cuda)?.contains("__ldcs(&x["));
    Ok(())
}

#[test]
fn a_search_inside_a_parallel_loop_gets_a_lane_to_itself() -> Result<()> {
    let script = script_of(
        include_str!("../../benches/kernels/applications/kmeans.f90"),
        &[&[("dims", 3), ("npoints", 50), ("nclusters", 4)], &[("dims", 2), ("npoints", 66000), ("nclusters", 3)]],
    )?;
    assert!(script.contains("specialise") && !script.contains("reduce_search"), "{script}");
    assert!(script.contains("\"cluster_0\", 16") && script.contains("gather_updates"), "{script}");
    Ok(())
}

#[test]
fn tables_of_subscripts_and_branches_keep_a_cell_private() -> Result<()> {
    let source = include_str!("../../benches/kernels/applications/lattice_boltzmann.f90");
    let script = script_of(source, &[&[("nx", 9), ("ny", 5), ("nsteps", 3)]])?;
    assert!(script.contains("remove_copy_back") && script.contains("\"j\""), "{script}");
    Ok(())
}

#[test]
fn scalars_stay_private_in_both_turns() -> Result<()> {
    let source = "subroutine f(u, n)\n real(8) u(0:n+1), w(n), s\n do k = 1, n\n do i = 1, n\n s = u(i-1) + u(i+1)
        w(i) = s * s\n end do\n u(1:n) = w\n end do\n end";
    let plan = schedule(&Kernel::from_fortran(source)?, Machine::typical(Target::Cuda), &Choices::new())?.plan;
    assert_eq!(plan.buffers.iter().map(|buffer| &*buffer.name).collect::<Vec<_>>(), ["u_twin"]);
    Ok(())
}

#[test]
fn fluxes_are_computed_in_the_tiles_of_two_sweeps_in_place() -> Result<()> {
    let sweep = |(left, back, ghost, edge)| {
        format!(
        "do j = 1, n\n do i = 1, m\n jump = q({left}, :) - q(i, j, :)\n if (jump(1) < 0) jump = jump / 2\n flux(i, j, :) = jump * jump(2)
        end do\n end do\n flux({ghost}, :) = flux({edge}, :)\n q = q - (flux(1:, 1:, :) - flux({back}, :)) / 4")
    };
    let [across, along] =
        [("mod(i, m) + 1, j", ":m-1, 1:", "0, 1:", "m, 1:"), ("i, mod(j, n) + 1", "1:, :n-1", "1:, 0", "1:, n")]
            .map(sweep);
    let source =
        format!("subroutine f(q, m, n)\n real(8) q(m, n, 2), flux(0:m, 0:n, 2), jump(2)\n {across}\n {along}\n end");
    let script = script_of(&source, &[&[("m", 1), ("n", 1)], &[("m", 131), ("n", 67)]])?;
    assert!(script.contains("detour_array") && script.matches("compute_at").count() == 2, "{script}");
    Ok(())
}

#[test]
fn two_nests_share_one_pass_over_a_matrix() -> Result<()> {
    for second in ["b(j, i) = a(i, j)", "c(i, j) = 2 * a(i, j)"] {
        let nest = |body: &str| format!("do j = 1, n\n do i = 1, n\n {body}\n end do\n end do\n");
        uses("fuse_loops", &(nest("x(i) = x(i) + a(i, j)") + &nest(second)))?;
    }
    Ok(())
}

#[test]
fn lines_along_the_first_axis_pass_through_local_memory() -> Result<()> {
    let source = include_str!("../../benches/kernels/applications/line_solves.f90");
    let script = script_of(source, &[&[("nx", 1), ("ny", 2), ("nz", 1)], &[("nx", 19), ("ny", 4099), ("nz", 2)]])?;
    assert!(script.contains("specialise") && script.contains("add_prefetch"), "{script}");
    Ok(())
}

#[test]
fn a_small_histogram_is_gathered_in_local_memory() -> Result<()> {
    let source = "subroutine f(x, peak, tally, n, m)\n real(8) x(n), peak(m, 2)\n integer tally(m)\n do k = 1, n
        i = mod(k * 7, m) + 1\n peak(i, 2) = max(peak(i, 2), x(k))\n tally(i) = tally(i) + 1\n end do\n end";
    let script = script_of(source, &[&[("n", 3), ("m", 5)], &[("n", 70_001), ("m", 512)], &[("n", 900), ("m", 513)]])?;
    assert!(script.matches("gather_updates").count() == 2, "{script}");
    Ok(())
}
