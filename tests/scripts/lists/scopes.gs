# A list is empty each time that its declaration is reached, and a result is cut at any exit.
param n = 300
out last: i32[..n]      # expect: last = [0, 1, 2]
for round in 1..9 {
    var small: i32[..4]
    var large: i32[..n]
    parallel i in 0..round { small.push(i); large.push(i) }
    assert(len(small) == round and len(large) == round and argmax(large) == round - 1)
    last = small
    if round == 3 { return }
}
