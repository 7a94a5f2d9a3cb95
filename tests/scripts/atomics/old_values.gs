# Outside a stage, in a private array, in a function and in a body.
out cells: i64[2]       # expect: cells = [9, 3]
out claimed: i32[3]     # expect: claimed = [1, 1, 1]
out next: i32           # expect: next = 3
print("{} {}", atomic_add(cells[0], 5), atomic_cas(cells[0], 4, 8))     # prints: 0 5
print("{} {}", atomic_cas(cells[0], 5, 9), atomic_exchange(cells[1], 1))    # prints: 5 0
fn ticket() -> i32 { return atomic_add(next, 1) }
# body: bump = { var old = atomic_max(a[1], 2); if atomic_cas(a[1], 2, 3) == 2 { old = 0 } }
extern fn bump(a: i64[_])
parallel i in 0..3 {
    var own: u32[1]
    assert(atomic_exchange(own[0], 4) == 0 and atomic_min(own[0], 2) == 4 and own[0] == 2)
    claimed[ticket()] = 1
}
bump(cells)
