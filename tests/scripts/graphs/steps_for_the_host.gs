# Prints, a body, a long scalar loop and a trap, each in its place among the stages.
extern fn f(x: i32) -> i32      # body: f = x * 2
param limit = 100       # given[fine]: limit = 100
                        # given[trap]: limit = 7
out sum: i32            # expect[fine]: sum = 14
out mixed: u32          # expect[fine]: mixed = 30000
for iteration in 0..3 {
    parallel i in 0..2 { sum += i }
    print("top {}", sum)
    parallel i in 0..2 { if i == iteration { print("item {}", i) } }
    sum = f(sum)
    for step in 0..10000 { if (mixed ^ u32(step)) != 0xFFFFFFFF { mixed += 1 } }
    assert(sum < limit, "too much")     # trap[trap]: too much (iteration 2)
}
# prints[fine]: top 1
# prints[fine]: item 0
# prints[fine]: top 3
# prints[fine]: item 1
# prints[fine]: top 7
