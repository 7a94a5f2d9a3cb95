out lock: i32       # expect: lock = 0
out entries: i32    # expect: entries = 40
var inside = 0
parallel i in 0..40 {
    while true {
        if atomic_cas(lock, 0, 1) == 0 {
            assert(atomic_add(inside, 1) == 0 and atomic_add(inside, -1) == 1)
            entries += 1
            atomic_exchange(lock, 0)
            break
        }
    }
}
