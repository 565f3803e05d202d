//! Prefix scans and searches in parallel, beside gfortran.

use fortile::autoschedule::{Choices, Machine, schedule};
use fortile::ir::Tag;
use fortile::lower::lower;
use fortile::runtime::{Arguments, Device, Target};
use fortile::transform::{ReduceSearch, ScanIname, SplitIname, Step};
use fortile::verify::Checker;
use fortile::{Kernel, Result};

fn routine(body: &str) -> Kernel {
    let source = format!(
        "subroutine f(n, m, x, y, k, l, a, s, at)
         integer n, m, k(n), l(n), at, i, j, c, t
         real(8) x(n), y(n), a(n, m), s, u
         {body}
         end"
    );
    Kernel::from_fortran(&source).unwrap()
}

/// Small tiles, so that small sizes have several blocks and rounds.
fn scanned(kernel: &Kernel, associative_in: Option<&str>) -> Result<Kernel> {
    let associative_in = associative_in.map(Into::into);
    kernel.apply(&Step::from(ScanIname { iname: "i".into(), lanes: 6, items: 3, rounds: 2, associative_in }))
}

fn check(kernel: &Kernel, target: Target, calls: impl IntoIterator<Item = Arguments>) {
    let program = Device::select(Some(target), None).unwrap().compile(&lower(kernel).unwrap()).unwrap();
    let checker = Checker::new(kernel).unwrap();
    for arguments in calls {
        checker.check(kernel, &program, &arguments).unwrap().into_result().unwrap();
    }
}

fn sizes() -> [Arguments; 6] {
    [0, 1, 35, 36, 38, 1500].map(|n| Arguments::new().with("n", n).with("m", 3))
}

#[test]
fn scans_agree_with_gfortran() {
    let bodies = [
        "do i = 2, n \n y(i) = y(i-1) + 2*x(i) \n end do",
        "do i = n - 1, 1, -1 \n k(i) = max(k(i), k(i+1)) \n end do",
        "c = 0 \n do i = 1, n \n u = x(i)**2 \n l(i) = c \n if (u > 0.1) c = c + 1 \n s = s - u \n x(i) = s + u \n end do",
        "c = 0 \n do j = 1, m \n do i = j, n \n c = c + 1 + mod(k(i), 2) \n a(i, j) = c \n end do \n end do",
    ];
    for body in bodies {
        let kernel = routine(body);
        assert!(kernel.is_scan("i"), "{body}");
        check(&scanned(&kernel, None).unwrap(), Target::C, sizes());
    }
}

#[test]
fn blocks_of_one_tile_combine_runs_of_totals() {
    let cases = [
        ("do i = 2, n \n y(i) = y(i-1) + x(i) \n k(i) = max(k(i), k(i-1)) \n end do", None),
        ("do i = 1, n \n u = x(i) \n s = merge(u, s, u > 0.97) \n y(i) = s \n end do", Some("u".into())),
    ];
    for (body, associative_in) in cases {
        let scan = ScanIname { iname: "i".into(), lanes: 2, items: 2, rounds: 1, associative_in };
        let calls = [0, 5, 2049, 2050, 7000].map(|n| Arguments::new().with("n", n).with("m", 1));
        check(&routine(body).apply(&Step::from(scan)).unwrap(), Target::C, calls);
    }
}

#[test]
fn maxloc_and_minloc_run_in_parallel() {
    for body in ["at = maxloc(abs(x), 1)", "at = minloc(k, 1, mask = x > 0)", "l(1:2) = minloc(a)"] {
        let schedule = schedule(&routine(body), Machine::typical(Target::OpenCl), &Choices::new()).unwrap();
        assert!(schedule.script().contains("reduce_search"), "{body}\n{}", schedule.script());
        let sized = || Arguments::new().with("n", 5000).with("m", 3);
        let unbeaten = sized().with("x", vec![f64::NAN; 5000]);
        check(&schedule.kernel, Target::C, [sized(), unbeaten, sized().with("k", vec![i32::MAX; 5000])]);
    }
}

#[test]
fn columns_are_scanned_side_by_side() {
    let kernel = routine("do j = 1, m \n u = 1 \n do i = 1, n \n u = u + a(i, j) \n a(i, j) = u \n end do \n end do");
    check(&scanned(&kernel, None).unwrap().tag_inames("j:g.1").unwrap(), Target::OpenCl, sizes());
}

#[test]
fn an_asserted_operator_keeps_its_order() {
    let kernel = routine("do i = 1, n \n u = x(i) \n s = merge(u, s, u > 0.97) \n y(i) = s \n end do");
    assert!(!kernel.is_scan("i"));
    check(&scanned(&kernel, Some("u")).unwrap(), Target::C, sizes());
}

#[test]
fn what_is_no_scan_is_refused() {
    let cases = [
        ("do i = 2, n \n y(i) = 2*y(i-1) + x(i) \n end do", "not known to be associative"),
        ("do i = 1, n \n s = s + x(i) \n end do", "no running value"),
        ("do i = 1, n \n u = s \n s = s + x(i)*sin(u) \n y(i) = u \n end do", "depend on the running value"),
        ("do i = 2, n \n if (x(i) > 0) y(i) = y(i-1) + x(i) \n end do", "under a condition"),
        ("do i = 3, n \n y(i) = y(i-1) + y(i-2) \n end do", "order"),
        ("do i = 1, n - 1 \n s = s + x(i) \n x(i+1) = s \n end do", "order"),
    ];
    for (body, cause) in cases {
        let error = scanned(&routine(body), None).and_then(|kernel| lower(&kernel)).expect_err(body);
        assert!(error.to_string().contains(cause), "{error}");
    }
    let mut strict = routine("do i = 2, n \n y(i) = y(i-1) + x(i) \n end do");
    strict.strict_fp = true;
    assert!(!strict.is_scan("i"));
}

#[test]
fn searches_keep_the_winner_among_equals() {
    let bodies = [
        "do i = 1, n \n if (x(i) > s) then \n s = x(i) \n at = i \n end if \n end do",
        "do i = 1, n \n u = abs(x(i) - 3) \n if (s >= u .and. mod(i, 3) /= 0) then \n at = i \n s = u \n end if \n y(i) = u \n end do",
        "do i = n, 1, -1 \n if (k(i) /= 2) then \n if (k(i) < at) then \n at = k(i) \n s = y(i) + i \n end if \n end if \n end do",
    ];
    for (body, one_pass) in bodies.into_iter().flat_map(|body| [(body, false), (body, true)]) {
        let mut kernel = routine(body);
        assert!(kernel.is_search("i"), "{body}");
        kernel = kernel.apply(&Step::from(ReduceSearch { iname: "i".into(), one_pass })).unwrap();
        for iname in ["i", "i_place"].into_iter().take(if one_pass { 1 } else { 2 }) {
            let (outer_tag, inner_tag) = (Some(Tag::Group(0)), Some(Tag::WorkItem(0)));
            let split = SplitIname { iname: iname.into(), size: 8, outer_tag, inner_tag, ..SplitIname::default() };
            kernel = kernel.apply(&Step::from(split)).unwrap();
        }
        let call = |(n, start): (i32, f64)| {
            let k: Vec<i32> = (0..n).map(|i| (i * i + 3) % 7).collect();
            let x: Vec<f64> = k.iter().map(|k| f64::from(*k)).collect();
            Arguments::new().with("n", n).with("m", 1).with("x", x).with("k", k).with("s", start).with("at", 5)
        };
        check(&kernel, Target::C, [(0, 1.0), (100, 1.0), (100, 5.0), (100, -1.0), (100, 9.0)].map(call));
    }
}

#[test]
fn a_search_whose_steps_leave_a_trace_is_refused() {
    let bodies = [
        "do i = 1, n \n if (x(i) > s) then \n s = x(i) \n at = at + 1 \n end if \n end do",
        "do i = 1, n \n if (x(i) > s) s = x(i) \n y(i) = s \n end do",
        "do i = 1, n \n if (x(i) > s) then \n s = x(i) \n y(i) = 1 \n end if \n end do",
        "do i = 1, n - 1 \n if (x(i) > s) then \n s = x(i) \n at = i \n end if \n x(i) = 0 \n end do",
        "do i = 1, n \n if (x(i) > s) s = y(i) \n end do",
    ];
    bodies.iter().for_each(|body| assert!(routine(body).reduce_search("i").is_err(), "{body}"));
}

#[test]
fn the_scheduler_finds_scans_and_searches() {
    let cases = [
        ("do i = 2, n \n y(i) = y(i-1) + a(i, 1) \n x(i) = max(x(i-1), a(i, 2)) \n end do", "scan_iname"),
        ("k(1) = 1 \n do i = 1, n - 1 \n k(i+1) = k(i) + l(i) \n end do", "scan_iname"),
        ("do j = 2, m \n u = 0 \n do i = 1, n \n u = u + a(i, j-1) \n a(i, j) = u \n end do \n end do", "scan_iname"),
        (
            "do j = 1, m \n do i = 1, n \n a(i, j) = 2*a(i, j) \n if (a(i, j) > s) s = a(i, j) \n end do \n end do",
            "reduce_search(knl, \"j\"",
        ),
        (
            "do j = 1, m \n c = 2*j \n do i = 2, n \n u = anint(3*a(i, j)) - 5 \n if (u < s) then \n s = u \n at = 1000*i + c \n end if \n end do \n end do",
            "reduce_search(knl, \"j\"",
        ),
    ];
    for (body, step) in cases {
        let schedule = schedule(&routine(body), Machine::typical(Target::OpenCl), &Choices::new()).unwrap();
        assert!(schedule.script().contains(step), "{body}\n{}", schedule.script());
        assert!(schedule.plan.functions.iter().any(|function| function.work_group_size[0] > 1));
        check(&schedule.kernel, Target::C, [1, 20_000].map(|n| Arguments::new().with("n", n).with("m", 5)));
    }
}
