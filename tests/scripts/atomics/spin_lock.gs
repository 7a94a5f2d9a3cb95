var locks: i32[4]
fn take(k: i32) -> bool { return atomic_cas(locks[k], 0, 1) == 0 }
parallel i in 0..40 {
    var has_it = false
    while not has_it { has_it = take(i % 4) }   # error: this loop waits for another item
    atomic_exchange(locks[i % 4], 0)
}
