"""The Python that scripts may use. Every assertion holds in CPython too."""

import math
from math import gcd as common

# Numbers
assert (7 // 2, -7 // 2, 7 % -2, -7 % 2, 7 / 2, 2**10, 2**-1) == (3, -4, -1, 1, 3.5, 1024, 0.5)
assert (1 << 4, -9 >> 1, 6 & 3, 6 | 3, 6 ^ 3, ~5, True + True) == (16, -5, 2, 7, 5, -6, 2)
assert (7.5 // 2, -7.5 % 2, divmod(-7, 2), round(2.5), round(0.125, 2)) == (3.0, 0.5, (-4, 1), 2, 0.12)
assert (int(" 12 "), int(-2.9), float("1e3"), abs(-3), 0x10, 1_000) == (12, -2, 1000, 3, 16, 1000)
assert 1 < 2 <= 2 != 3 and not 3 < 2 < 1 / 0
assert (0 or "b", 1 and [], None or 0) == ("b", [], 0)
assert (math.ceil(7 / 2), math.floor(-0.5), math.isqrt(17), common(12, 18), math.prod([2, 3])) == (4, -1, 4, 6, 6)

# Formatting
assert "%s_%d %5.2f|%-4s|%03d %r %% %x" % ("i", 3, 3.14159, "ab", -7, "q", 255) == "i_3  3.14|ab  |-07 'q' % ff"
assert "%(a)s %(b)g %(c)e" % {"a": [1], "b": 1e-5, "c": 1234.5} == "[1] 1e-05 1.234500e+03"
assert "{} {} {x:>4} {{}} {y[1]!r}".format(1, None, x="é", y=(0, "s")) == "1 None    é {} 's'"
assert "{1}{0}{1}".format("a", "b") == "bab"
width = 6
assert f"{width=} {1234567:,} {0.5:.0%} {'a':*^{width}} {3:+} {2.0:.3}" == "width=6 1,234,567 50% **a*** +3 2.0"
assert str([1.0, 1e16, 1e-7, (1,), {"it's": None}, set(), range(3)]) == (
    '[1.0, 1e+16, 1e-07, (1,), {"it\'s": None}, set(), range(0, 3)]'
)

# Strings
assert "a, b,,c".split(",") == ["a", " b", "", "c"] and " a  b c ".split() == ["a", "b", "c"]
assert "a_b_c".rsplit("_", 1) == ["a_b", "c"] and "a_b_c".partition("_") == ("a", "_", "b_c")
assert "flux_r".replace("_r", "").upper() == "FLUX" and "xxaxx".strip("x") == "a" and "7".zfill(3) == "007"
assert "Jinv".startswith(("K", "J")) and "héllo".find("l") == 2 and "lo" in "héllo" and "12".isdigit()
assert ("héllo"[1], "héllo"[-2:], "abcdef"[::-2], "abc"[5:], "ab" * 2) == ("é", "lo", "fdb", "", "abab")
assert (chr(ord("i") + 1), "i_outer".removesuffix("_outer"), "-".join(x for x in "abc")) == ("j", "i", "a-b-c")

# Containers
(only,) = [5]
first, *middle, (left, right) = 1, 2, 3, "ab"
assert (only, first, middle, left, right) == (5, 1, [2, 3], "a", "b")
items = alias = [3, 1]
items += (2,)
items.insert(-1, 9)
items.remove(1)
items[0] *= 2
assert alias == [6, 9, 2] and items.pop() == 2 and items.index(9) == 1 and [0] * 2 + [*"a"] == [0, 0, "a"]
table = dict(a=1, **{"b": 2})
table.update([("c", 3)], d=4)
table.setdefault("e", []).append(0)
del table["b"]
assert list(table) == ["a", "c", "d", "e"] and table.get("z", 7) == 7 and table.pop("e") == [0]
assert {v: k for k, v in table.items() if v > 1} == {4: "d", 3: "c"} and {1: "a", 1.0: "b"}[True] == "b"
assert {1, 2} | {3} == {3, 2, 1} and {1, 2} - {2} < {1, 5} and frozenset("ab").intersection("bc") == {"b"}
assert sorted(["bb", "a", "cc"], key=len, reverse=True) == ["bb", "cc", "a"] and (1, "b") > (1, "a")
assert [(i, j) for i in range(3) for j in range(i) if i + j != 2] == [(1, 0), (2, 1)]
assert list(zip("ab", range(9, 0, -4))) == [("a", 9), ("b", 5)] and list(enumerate("x", 1)) == [(1, "x")]
assert (max([1, -3], key=abs), min(2, 1), sum(x * x for x in range(4)), max([], default=0)) == (-3, 1, 14, 0)
assert next(x for x in reversed(range(9)) if x % 5 == 0) == 5 and list(map(str, filter(None, [0, 1]))) == ["1"]
assert isinstance(True, (int, float)) and not isinstance("1", int) and any([0, 1]) and all([])


# Functions and control
def describe(a: int, b: int = 2, *rest: int, flag: bool = False, **others: int) -> tuple:
    return a, b, rest, flag, others


def counter() -> object:
    count = 0

    def step() -> int:
        nonlocal count
        global width
        count, width = count + 1, 0
        return count

    return step


def factorial(n: int) -> int:
    return 1 if n < 2 else n * factorial(n - 1)


assert describe(1) == (1, 2, (), False, {}) and describe(*[1, 2, 3], flag=True, z=4) == (1, 2, (3,), True, {"z": 4})
step = counter()
assert (step(), step(), width, (lambda x, y=2: x * y)(4), factorial(20)) == (1, 2, 0, 8, 2432902008176640000)

trace = []
for n in range(10):
    if n % 2:
        continue
    elif n > 4:
        break
    trace.append(n)
else:
    trace.append("unreached")
while (size := len(trace)) < 4:
    trace.append(size)
else:
    trace.append("done")
try:
    try:
        {}["key"]
    except (IndexError, KeyError):
        raise ValueError("why")
    finally:
        trace.append("finally")
except ValueError as error:
    trace.append(str(error))
assert trace == [0, 2, 4, 3, "done", "finally", "why"]
