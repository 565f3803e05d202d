"""The time of `fortile gen`, as a whole process with its legality proof, compared with loopy's in-process time."""

import tempfile
from pathlib import Path

from common import ROOT, create_parser, measure_wall_seconds, print_heading, print_row, run_command


def format_program(declarations: list[str], body: list[str], script: list[str]) -> str:
    block = ["knl = lp.parse_fortran(SOURCE)", *script, "RESULT = knl"]
    lines = ["subroutine work(a, b, n)", "implicit none", "integer n", *declarations, *body, "end subroutine"]
    return "\n".join([*lines, "!$loopy begin", *(f"! {line}" for line in block), "!$loopy end", ""])


def generate_nests(count: int) -> str:
    """Loop nests one after another, each updating its own column, and each split."""
    loops = [f"do i{k} = 1, n\na(i{k}, {k + 1}) = {k + 2} * b(i{k})\nend do" for k in range(count)]
    declarations = [f"real*8 a(n, {count}), b(n)", *(f"integer i{k}" for k in range(count))]
    return format_program(
        declarations, loops, [f"for k in range({count}):", '    knl = lp.split_iname(knl, "i%d" % k, 16)']
    )


def generate_chain(count: int) -> str:
    """Statements in one parallel loop, each reading what the one before wrote to the same array."""
    statements = [f"a(i, {k + 2}) = a(i, {k + 1}) + b(i)" for k in range(count)]
    split = 'knl = lp.split_iname(knl, "i", 64, outer_tag="g.0", inner_tag="l.0")'
    return format_program(
        [f"real*8 a(n, {count + 1}), b(n)", "integer i"], ["do i = 1, n", *statements, "end do"], [split]
    )


def main() -> None:
    arguments = create_parser(__doc__)
    arguments.add_argument("files", nargs="*", type=Path, help="more Fortran files with a script")
    arguments.add_argument("--loopy", metavar="PYTHON", help="a Python that has loopy[fortran]")
    options = arguments.parse_args()

    cases = [(path.name, path.read_text(), True) for path in [ROOT / "benches/kernels/tiles.f90", *options.files]]
    for count in (100, 1000):
        cases.append((f"{count} loop nests, each split", generate_nests(count), count <= 100))
    for count in (100, 1000):
        cases.append((f"{count} statements on one array", generate_chain(count), count <= 100))
    print_heading("program", "fortile, ms", "loopy, ms", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "case.f90")
        for name, text, is_for_loopy in cases:
            path.write_text(text)
            fortile_time = measure_wall_seconds([options.fortile, "gen", path, "--target", options.target], runs=5)
            loopy_cells = ["", ""]
            if options.loopy and is_for_loopy:
                peer_time = float(run_command([options.loopy, ROOT / "benches/loopy_peer.py", path]))
                loopy_cells = [f"{peer_time * 1e3:.0f}", f"{peer_time / fortile_time:.1f}"]
            print_row([name, f"{fortile_time * 1e3:.1f}", *loopy_cells])


if __name__ == "__main__":
    main()
