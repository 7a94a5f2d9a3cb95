# A `return` inside a loop ends the function.
# fuel: 1000
in start: i32[n]        # given: start = [0, 9, 10, 40]
out constant: i32       # expect: constant = 11
out top: i32            # expect: top = 11
out each: i32[n]        # expect: each = [11, 11, 11, 41]

fn past_ten(start: i32) -> i32 {
    var a = start
    while true {
        a += 1
        if a > 10 { return a }
    }
}

constant = past_ten(0)
top = past_ten(start[0])
parallel i in 0..n { each[i] = past_ten(start[i]) }
