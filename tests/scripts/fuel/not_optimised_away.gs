# Loops cost fuel though they are empty, constant, left early or inside a call.
# fuel[enough]: 15
# fuel[empty]: 3
# fuel[early]: 4
# fuel[call]: 14
out y: i32[2]           # expect[enough]: y = [10, 10]

fn ten() -> i32 {
    var sum = 0
    for k in 0..5 { sum += k }      # trap[call]: out of fuel (item 0)
    return sum
}

parallel i in 0..2 {
    for k in 0..4 { }               # trap[empty]: out of fuel (item 0)
    while true { break }            # trap[early]: out of fuel (item 0)
    let idle = ten()
    y[i] = ten()
}
