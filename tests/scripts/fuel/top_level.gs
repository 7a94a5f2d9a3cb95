# Top-level code is one item. Stages cost it nothing, and each one's items start afresh.
# fuel[enough]: 5
# fuel[short]: 4
out total: i32          # expect[enough]: total = 402

for iteration in 0..3 {
    parallel i in 0..33 { for k in 0..4 { total += 1 } }
}
while total < 402 { total += 3 }    # trap[short]: out of fuel (iteration 1)
