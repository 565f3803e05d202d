"""The processor time of `fortile gen` on one procedure of a long file, nearly all of which goes to reading the file."""

import os
import statistics
import tempfile
from pathlib import Path

from common import create_parser, print_heading, print_row, run_command

HEADER = """subroutine smooth_{number}(a, b, c, n, m)
  implicit none
  integer, intent(in) :: n, m
  real(8), intent(inout) :: a(n, m), b(n, m), c(n)
  integer :: i, j
"""
NEST = """  do j = 2, m - 1  ! interior points
    do i = 2, n - 1
      a(i, j) = 0.25d0*(b(i-1, j) + b(i+1, j) + b(i, j-1) + b(i, j+1)) + 1.5d0*c(i)
      if (a(i, j) > 1) then
        c(i) = max(c(i), a(i, j)**2) - sqrt(abs(b(i, j)))
      end if
    end do
  end do
"""
PROCEDURE = HEADER + 5 * NEST + "end subroutine\n"


def processor_seconds(command: list[object]) -> float:
    before = os.times()
    run_command(command)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    options = create_parser(__doc__).parse_args()
    print_heading("lines", "seconds")
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory) / "long.f90"
        for lines in (50_000, 500_000):
            count = lines // PROCEDURE.count("\n")
            source.write_text("".join(PROCEDURE.format(number=number) for number in range(count)))
            command: list[object] = [options.fortile, "gen", source, "--kernel", "smooth_0", "--target", options.target]
            print_row([f"{lines:,}", f"{statistics.median(processor_seconds(command) for _ in range(3)):.2f}"])


if __name__ == "__main__":
    main()
