# An item's loops and those of the bodies that it calls draw on one supply: 2 + 2 * 3 units here.
# body: f = { var sum = 0; for j in 0..iterations { sum += 1 }; return sum }
extern fn f(iterations: i32) -> i32

# fuel[enough]: 8
# fuel[short]: 7
# trap[short]: in f:1: out of fuel (item 3)
out y: i32[4]       # expect[enough]: y = [0, 2, 4, 6]
parallel i in 0..4 { for twice in 0..2 { y[i] += f(i) } }
