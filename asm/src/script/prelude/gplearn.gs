# gplearn's protected functions, which give a finite number wherever the usual ones have a pole or
# no real value. In each, its own name still means the built-in.

fn div(x: Num, y: Num) -> Num { return where(abs(y) > 0.001, x / y, 1) }
fn inv(x: Num) -> Num { return where(abs(x) > 0.001, 1 / x, 0) }
fn log(x: Num) -> Num { return where(abs(x) > 0.001, log(abs(x)), 0) }
fn sqrt(x: Num) -> Num { return sqrt(abs(x)) }
fn sig(x: Num) -> Num { return 1 / (1 + exp(-x)) }
