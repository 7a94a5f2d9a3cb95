# Functions that keep their arguments' type, be it an integer or a float.

# PySR
fn square(x: Num) -> Num { return x * x }
fn cube(x: Num) -> Num { return x * x * x }
fn muladd(x: Num, y: Num, z: Num) -> Num { return x * y + z }
fn relu(x: Num) -> Num { return where(x < 0, 0, x) }
fn cond(x: Num, y: Num) -> Num { return where(x > 0, y, 0) }
fn greater(x: Num, y: Num) -> Num { return Num(x > y) }
fn less(x: Num, y: Num) -> Num { return Num(x < y) }
fn greater_equal(x: Num, y: Num) -> Num { return Num(x >= y) }
fn less_equal(x: Num, y: Num) -> Num { return Num(x <= y) }
fn logical_or(x: Num, y: Num) -> Num { return Num((x > 0) | (y > 0)) }
fn logical_and(x: Num, y: Num) -> Num { return Num((x > 0) & (y > 0)) }

# SymPy
fn re(x: Num) -> Num { return x }
fn im(x: Num) -> Num { return 0 }
fn conjugate(x: Num) -> Num { return x }
fn KroneckerDelta(i: Num, j: Num) -> Num { return Num(i == j) }

# numexpr
fn copy(x: Num) -> Num { return x }
fn ones_like(x: Num) -> Num { return 1 }
fn real(x: Num) -> Num { return x }
fn imag(x: Num) -> Num { return 0 }
fn conj(x: Num) -> Num { return x }
