# Each of these sums would lose its ones in some order of additions. None costs fuel.
# fuel[metered]: 3
# given[plain]: steps = 3
use "lib/deposit.gs"
param steps = 3
out grid: vec2[2]       # expect: grid = [[12, -12], [12, -12]]
out wide: f64[2]        # expect: wide = [12, 12]
out seen: f32[3]        # expect: seen = [4, 8, 12]
out tried: f32[2]       # expect: tried = [4, 3]
out by_library: f32[2]  # expect: by_library = [4, 4]
var spare: vec2[2]

fn term(i: i32) -> f32 { return if i < 2 { 1e20 } else if i < 10 { 1 } else { -1e20 } }

fn checked(i: i32) -> f32 {
    assert(i != 5)
    return term(i)
}

# The sums are complete when the stage ends, and leave nothing behind for the next iteration.
for step in 0..steps {
    parallel i in 0..12 {
        grid[i % 2] += vec2(term(i), -term(i))
        wide[i % 2] += f64(term(i))
    }
    seen[step] = grid[0].x
    swap(grid, spare)
    parallel j in 0..2 { grid[j] = spare[j] }
}
parallel i in 0..12 { tried[i % 2] += try checked(i) else 0 }
parallel i in 0..12 { deposit(by_library, i % 2, term(i)) }
