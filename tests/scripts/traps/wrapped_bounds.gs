# A loop's bound whose arithmetic overflows traps, by whatever way the product reaches it.
param n = 65536
param way = 0
out count: i32          # expect[fine]: count = 16

fn run(m: i32) {
    # given[argument]: way = 1
    # trap[argument]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
    parallel i in 0..m { count += 1 }
}
fn area(w: i32, h: i32) -> i32 { if w < 0 { return 0 }; return w * h }
# given[parameter]: way = 2
# trap[parameter]: working out the size of an array parameter overflows `i32`
fn square(a: i32[k * k + 1], k: i32) { a[0] = 1 }
var one: i32[1]

let cells = n * n
var grown = 1
for k in 0..2 { grown *= n }
if way == 1 { run(n * n) }
if way == 2 { square(one, n) }
# given[direct]: way = 3
# trap[direct]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 3 { parallel i in 0..n * n { count += 1 } }
# given[let]: way = 4
# trap[let]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 4 { parallel i in 0..(cells + 255) // 256 { count += 1 } }
# given[var]: way = 5
# trap[var]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 5 { parallel i in 0..grown { count += 1 } }
# given[result]: way = 6
# trap[result]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 6 { parallel i in 0..area(n, n) { count += 1 } }
# given[remainder]: way = 7
# trap[remainder]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 7 { parallel i in 0..cells % 7 { count += 1 } }
# given[widened]: way = 8
# trap[widened]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 8 { parallel i in 0..i64(cells) { count += 1 } }
# given[float]: way = 9
# trap[float]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 9 { parallel i in 0..i32(sqrt(cells)) { count += 1 } }
# given[unsigned]: way = 10
# trap[unsigned]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 10 { parallel i in u32(n) - 65537..=0 { count += 1 } }
# given[wide]: way = 11
# trap[wide]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 11 { parallel i in 0..i64(n) ** 4 { count += 1 } }
# given[sum]: way = 12
# trap[sum]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 12 { parallel i in 0..=n + 2147483647 { count += 1 } }
# given[for]: way = 13
# trap[for]: a bound of this loop overflows; use a wider type, as in `i64(n) * n`
if way == 13 { for i in 0..cells { count += 1 } }
# given[item]: way = 14
# trap[item]: a bound of this loop overflows; use a wider type, as in `i64(n) * n` (item 0)
if way == 14 { parallel i in 0..1 { for j in 0..n * n { count += 1 } } }

# A product that has wrapped does no harm where it bounds nothing, or where only its low bits do.
run(area(2, 3))
let hash = u32(area(n, n + 1)) * 0x9E3779B9
parallel i in 0..hash % 1 + 2 { count += 1 }
parallel i in 0..(cells + 3) & 7 { count += 1 }
parallel i in 0..if n < 100 { cells } else { 1 } { count += 1 }
parallel i in 0..i64(n) * n >> 30 { count += 1 }
