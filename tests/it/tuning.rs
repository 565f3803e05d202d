//! `tune`, its profile, and `explain`.

use std::process::Stdio;
use std::time::Duration;

use fortile::autoschedule::{Machine, schedule};
use fortile::frontend::Program;
use fortile::runtime::{Arguments, Device, DeviceInfo, Target};
use fortile::tune::{Entry, Key, Profile, Sizes};

use crate::command::{CommandOutput, FORTILE, TestDirectory};

const PRODUCT: &str = "
subroutine times(n, a, b, c)
  real(8) a(n, n), b(n, n), c(n, n)
  do j = 1, n
    do i = 1, n
      do k = 1, n
        c(i, j) = c(i, j) + a(i, k) * b(k, j)
      end do
    end do
  end do
end
";

fn create_entry(kernel: &str, n: i64) -> Entry {
    let key = Key { kernel: kernel.into(), fingerprint: "0".into(), device: "card".into(), target: "cuda".into() };
    let sizes = Entry::compute_size_ranges(&[("n".into(), n)].into());
    Entry { key, sizes, choices: [("i.lanes".into(), n)].into(), median_ms: 1.0, untuned_ms: 2.0 }
}

#[test]
fn entry_nearest_in_size_is_selected() {
    let entries = [create_entry("f", 100), create_entry("f", 300), create_entry("f", 5000)];
    let chosen = |sizes: Sizes| Entry::find_nearest(&entries, &sizes).map(|entry| entry.choices["i.lanes"]);
    assert_eq!([160, 190, 1000].map(|n| chosen([("n".into(), n)].into())), [Some(100), Some(300), None]);
    assert_eq!(chosen(Sizes::new()), Some(5000));
}

#[test]
fn concurrent_writers_lose_no_entry() {
    let directory = TestDirectory::with_files(&[]);
    let profile = &Profile::at(directory.path("new/profile.json"));
    std::thread::scope(|scope| {
        for writer in 0..4 {
            scope.spawn(move || {
                (1..=10).for_each(|n| profile.store(create_entry(&format!("f{writer}"), 10 * n)).unwrap())
            });
        }
    });
    profile.store(create_entry("f0", 10)).unwrap();
    assert_eq!(profile.read_entries().unwrap().len(), 40);
}

#[test]
fn a_damaged_or_newer_profile_is_reported_and_kept() {
    for (text, cause) in [("{\"version\": 1, \"entr", "is damaged"), ("{\"version\": 2}", "has version 2")] {
        let directory = TestDirectory::with_files(&[("f.f90", PRODUCT), ("profile.json", text)]);
        directory
            .run_fortile("tune f.f90 -p n=20 --target c --budget 0")
            .assert_status(2)
            .assert_output_contains(cause)
            .assert_output_contains("profile.json");
        directory.run_fortile("gen f.f90 --auto --device c:0").assert_status(0).assert_output_contains(cause);
        assert!(Profile::at(directory.path("profile.json")).store(create_entry("f", 8)).is_err());
        assert_eq!(std::fs::read_to_string(directory.path("profile.json")).unwrap(), text);
    }
}

#[test]
fn an_interrupted_search_keeps_its_best_and_auto_uses_the_profile() {
    let directory = TestDirectory::with_files(&[("f.f90", PRODUCT)]);
    let profile = Profile::at(directory.path("profile.json"));
    let mut command = directory.command(FORTILE, "tune f.f90 -p n=64 --target c --budget 600 --json");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    while profile.read_entries().unwrap().is_empty() {
        assert!(child.try_wait().unwrap().is_none(), "tune ended without storing anything");
        std::thread::sleep(Duration::from_millis(20));
    }
    CommandOutput::from_command(directory.command("sh", "-c").arg(format!("kill -INT {}", child.id())))
        .assert_status(0);
    let output = child.wait_with_output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let [mut entry] = profile.read_entries().unwrap().try_into().unwrap();
    assert!(output.status.success() && report["interrupted"] == true, "{report}");
    assert!(entry.sizes["n"] == [32, 128] && entry.median_ms <= entry.untuned_ms, "{entry:?}");

    // The fastest choice depends on the machine, so store a fixed one to check that it is applied.
    let kernel = Program::parse(PRODUCT, "f.f90", &Default::default()).unwrap().kernel("times").unwrap();
    let device = Device::select(Some(Target::C), None).unwrap();
    let knobs = schedule(&kernel, device.info(), &Default::default()).unwrap().knobs;
    let knob = knobs.iter().find(|knob| knob.options.len() > 1).unwrap();
    entry.choices = [(knob.name.clone(), knob.options[1])].into();
    profile.store(entry).unwrap();
    let script = |n| {
        directory
            .run_fortile(&format!("explain f.f90 --auto --target c --script-only -p n={n}"))
            .assert_status(0)
            .stdout
    };
    assert!(script(40) == script(128) && script(40) != script(129));
    std::fs::write(directory.path("f.f90"), PRODUCT.replace(" + ", " - ")).unwrap();
    assert_eq!(script(40), script(129), "an edited kernel is not the one that was tuned");
}

#[test]
fn a_search_tries_other_schedules() {
    let source = "subroutine f(n, x)\nreal x(n)\ndo i = 1, n\nx(i) = 2 * x(i)\nend do\nend\n";
    let directory = TestDirectory::with_files(&[("f.f90", source)]);
    let report =
        directory.run_fortile("tune f.f90 -p n=50000 --target c --budget 600 --json").assert_status(0).parse_json();
    assert!(
        report["candidates"].as_u64() > Some(1) && report["rejected"] == 0 && report["interrupted"] == false,
        "{report}"
    );
}

#[test]
fn the_printed_script_replays_to_the_same_code() {
    // `next` is substituted into the subscript, which leaves a dead assignment between two loops.
    let fluxes =
        "subroutine f(u, v, n)\nreal(8) u(n, n), v(n, n), flux(n, 0:n), t(2)\ndo j = 0, n\nnext = mod(j, n) + 1
do i = 1, n\nt = u(i, next) * [1, 2]\nflux(i, j) = t(1) / t(2)\nend do\nend do\nv = flux(:, 1:) - flux(:, :n-1)\nend\n";
    for (source, class) in [(PRODUCT, "gpu"), (PRODUCT, "cpu"), (fluxes, "gpu")] {
        let directory = TestDirectory::with_files(&[("f.f90", source)]);
        let flags = format!("f.f90 --auto --schedule-for {class} --target opencl");
        std::fs::write(
            directory.path("s.py"),
            directory.run_fortile(&format!("explain {flags} --script-only")).assert_status(0).stdout,
        )
        .unwrap();
        assert_eq!(
            directory.run_fortile("gen f.f90 --script s.py").assert_status(0).stdout,
            directory.run_fortile(&format!("gen {flags}")).assert_status(0).stdout
        );
    }
}

#[test]
fn explain_classifies_each_loop_and_writes_html() {
    let source = "subroutine f(n, a, s, at, y)
real(8) a(n, n), s, y(n)
integer at(n)
do j = 2, n
  do i = 1, n
    a(i, j) = sqrt(a(i, j - 1)) ! </pre><script>
  end do
end do
do k = 1, n
  s = s + a(k, k)
end do
do l = 1, n
  y(at(l)) = l
end do
end
";
    let directory = TestDirectory::with_files(&[("f.f90", source)]);
    let report = directory
        .run_fortile("explain f.f90 --auto --schedule-for gpu --target c -p n=50 --html f.html --json")
        .assert_status(0)
        .parse_json();
    let loops = report["loops"].as_array().unwrap();
    let verdicts: Vec<_> = loops.iter().map(|loop_report| loop_report["verdict"].as_str().unwrap()).collect();
    assert_eq!(verdicts, ["serial", "parallel", "reduction", "serial"]);
    assert!(
        loops[0]["reason"].as_str().unwrap().contains("j=2, i=1 (line 6)") && loops[1]["runs_in_parallel"] == true,
        "{report}"
    );
    assert!(loops[3]["advice"].as_str().unwrap().contains("assume_independent(knl, \"l\")"), "{report}");
    assert!(report["counts"]["flops"] == "n^2" && report["measurement"]["flops"] == 2500.0, "{report}");
    let page = std::fs::read_to_string(directory.path("f.html")).unwrap();
    assert!(
        page.contains("<svg") && page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("http")
    );
    directory
        .run_fortile("explain f.f90 --no-run --target c --html f.f90")
        .assert_status(2)
        .assert_output_contains("would replace");
}

#[test]
fn serial_kernel_is_reported() {
    let directory = TestDirectory::with_files(&[(
        "f.f90",
        "subroutine f(n, x)\nreal x(n)\ndo i = 2, n\nx(i) = sin(x(i - 1))\nend do\nend\n",
    )]);
    directory
        .run_fortile("explain f.f90 --auto --no-run --target c")
        .assert_status(0)
        .assert_output_contains("`f` is SERIAL")
        .assert_output_contains("second array");
    directory.run_fortile("gen f.f90 --auto").assert_status(0).assert_output_contains("`f` stays serial");
}

#[test]
fn a_search_that_cannot_measure_the_stored_schedule_keeps_it() {
    // This compiler accepts only the first source that it receives, which is the untuned schedule's.
    let compiler = r#"case "$*" in *device.c*) cp -n "$TMPDIR/device.c" first.c; cmp -s "$TMPDIR/device.c" first.c || exit 1;; esac
        exec cc "$@""#;
    let source = "subroutine add(n, x)\nreal x(n)\ndo i = 1, n\nx(i) = x(i) + 1\nend do\nend";
    let directory = TestDirectory::with_files(&[("f.f90", source), ("cc.sh", compiler)]);
    let tune = "CC='sh cc.sh' fortile tune f.f90 -p n=20 --target c --budget 0";
    directory.run_shell(tune).assert_status(0);
    let profile = Profile::at(directory.path("profile.json"));
    let mut tuned = profile.read_entries().unwrap().remove(0);
    tuned.choices = [("i.strip".into(), 1024)].into();
    profile.store(tuned.clone()).unwrap();
    directory.run_shell(tune).assert_status(3).assert_output_contains("stays in the profile");
    assert_eq!(profile.read_entries().unwrap(), [tuned]);
}

const DIFFERENCE: &str = "
subroutine differentiate(m, n, x, y)
  real x(m, n), y(m, n)
  do j = 1, n
    do i = 2, m
      y(i, j) = x(i, j) - x(i - 1, j)
    end do
  end do
end
";

/// A profile of format version 1, with the fingerprints that the first release computed.
const VERSION_1_PROFILE: &str = r#"{"version": 1, "entries": [{
  "key": {"kernel": "times", "fingerprint": "bed28ab9f1115f97", "device": "Test CPU", "target": "c"},
  "sizes": {"n": [32, 128]}, "choices": {"i.vectors": 3}, "median_ms": 0.078226, "untuned_ms": 0.102633}, {
  "key": {"kernel": "differentiate", "fingerprint": "0f82ae6f09cb6368", "device": "Test GPU", "target": "cuda"},
  "sizes": {"m": [2048, 8192], "n": [512, 2048]}, "choices": {"i.work": 2}, "median_ms": 0.25, "untuned_ms": 0.5}]}"#;

#[test]
fn version_1_profile_entries_survive_a_write_and_still_apply() {
    let directory = TestDirectory::with_files(&[("f.f90", PRODUCT), ("profile.json", VERSION_1_PROFILE)]);
    directory.run_fortile("tune f.f90 -p n=20 --target c --budget 0").assert_status(0);
    let read_entries = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap()["entries"].take();
    let expected = read_entries(VERSION_1_PROFILE);
    let actual = read_entries(&std::fs::read_to_string(directory.path("profile.json")).unwrap());
    assert_eq!(actual.as_array().unwrap().len(), 3);
    assert_eq!([&actual[0], &actual[1]], [&expected[0], &expected[1]]);

    let profile = Profile::at(directory.path("profile.json"));
    let host = Device::select(Some(Target::C), None).unwrap();
    let cases = [(PRODUCT, Target::C), (DIFFERENCE, Target::Cuda)];
    for (entry, (source, target)) in profile.read_entries().unwrap().into_iter().zip(cases) {
        let program = Program::parse(source, "f.f90", &Default::default()).unwrap();
        let kernel = program.kernel(&entry.key.kernel).unwrap();
        let device = DeviceInfo { name: entry.key.device.clone(), target, ..host.info().clone() };
        let choices = profile.find_choices(&kernel, &device, &Arguments::new()).unwrap();
        assert_eq!(choices.as_ref(), Some(&entry.choices), "{:?}", entry.key);

        let tuned = schedule(&kernel, Machine::typical(target), &entry.choices).unwrap();
        for (name, value) in &entry.choices {
            assert_eq!(tuned.knobs.iter().find(|knob| knob.name == *name).map(|knob| knob.chosen), Some(*value));
        }
        let untuned = schedule(&kernel, Machine::typical(target), &Default::default()).unwrap();
        assert_ne!(tuned.script(), untuned.script(), "{:?} has no effect", entry.choices);
    }
}
