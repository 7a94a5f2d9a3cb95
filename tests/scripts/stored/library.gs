# A library that release 0.1 made, beside the source of the one that it holds.
use "lib/tools.gvm"
use "lib/base.gs"
in grid: f32[m, n]          # given: grid = [[1, 2, 3], [4, 5, 6]]
out rows: f32[m]            # expect: rows = [6, 15]
out sums: f32[m]            # expect: sums = [6, 15]
out digits: i32[m]          # expect: digits = [12, 14]
out balls: Ball[2]          # expect: balls.at = [[1, 2], [0, 3]]
                            # expect: balls.bounces = [2, 1]
out mean: f64               # expect: mean = 2.5

parallel i in 0..m {
    rows[i] = total(grid[i])
    digits[i] = digit_sum(9001 + i32(prime(i)) + i)
    var r = rng(7, i)
    var twin = rng(7, i)
    for k in 0..5 { let _ = twin.bits() }
    assert(skip(r, 5) == twin.bits() and r.bits() == twin.bits())
}
parallel i in 0..m, j in 0..n { add(sums, i, grid[i, j]) }
balls[0] = bounce(dropped(2))
balls[1].at.y = -3
bounce_all(balls)
mean = middle(f64(prime(0)), PRIMES[1])
say(balls[1])               # prints: Ball(at = vec2(0.0, 3.0), bounces = 1)
