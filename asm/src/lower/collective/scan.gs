# Exclusive prefix sums. `Number` stands for the type of the sums.
#
# Elements are summed in runs of 8, and the totals of those in groups of 32, level upon level. A
# run then starts from the sum of its offsets at each level. That fixes the order for floats.

in a: Element[n]
inout sums: Sum[m]

const RUN = 8
const GROUP = 32
const LEVELS = 6

# A row holds a group. The levels lie from the highest to the lowest, and one more takes the total of
# the highest.
fn first_row(level: i32) -> i32 { return 2 * ((n >> 13 + 5 * level) + LEVELS - level) }
let rows = 2 * ((n >> 13) + LEVELS) + n // (RUN * GROUP) + 1
var totals: Number[rows, GROUP]
var offsets: Number[rows, GROUP]
var total: Number[1]

fn cell(level: i32, position: i32) -> ivec2 {
    return ivec2(first_row(level) + position // GROUP, position % GROUP)
}

# The sum of all that comes before a run. A level that is not needed gives its first offset, 0.
fn offset_of(run: i32) -> Number {
    var sum: Number
    for down in 1..=LEVELS {
        let level = LEVELS - down
        sum += offsets[cell(level, run >> 5 * level)]
    }
    return sum
}

fn main(count: i32) -> Number {
    assert(0 <= count <= n, "`a` has no {} elements to scan: its size is {}", count, n)
    assert(count <= m, "`sums` has no room for {} sums: its size is {}", count, m)
    let runs = count // RUN
    parallel disjoint run in 0..runs {
        var sum: Number
        for j in 0..RUN { sum += Number(a[RUN * run + j]) }
        totals[cell(0, run)] = sum
    }

    # What lies past a level's `last` is stale, but goes only into offsets that are not used.
    var last = runs
    var level = 0
    while last > 0 {
        last //= GROUP
        parallel disjoint group in 0..=last {
            let row = first_row(level) + group
            assert(0 <= row < rows)     # so that the loop has no check
            var sum: Number
            for j in 0..GROUP {
                offsets[row, j] = sum
                sum += totals[row, j]
            }
            totals[cell(level + 1, group)] = sum
        }
        level += 1
    }

    parallel disjoint run in 0..runs {
        let offset = offset_of(run)
        var sum: Number
        for j in 0..RUN {
            let element = Number(a[RUN * run + j])
            sums[RUN * run + j] = offset + sum
            sum += element
        }
    }
    parallel disjoint run in runs..=runs {
        let offset = offset_of(run)
        var sum: Number
        for i in RUN * run..count {
            let element = Number(a[i])
            sums[i] = offset + sum
            sum += element
        }
        total[0] = offset + sum
    }
    return total[0]
}

let _ = main(0)
