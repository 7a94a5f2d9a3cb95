# As in C++, these give their first argument if either is NaN.

fn min(x: Num, y: Num) -> Num { return where(y < x, y, x) }
fn max(x: Num, y: Num) -> Num { return where(y > x, y, x) }
