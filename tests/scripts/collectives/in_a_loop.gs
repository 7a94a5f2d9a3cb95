# They cost no fuel, and run in a graph.
# fuel: 3
inout a: i32[n]     # given: a = [300, -2, 7, 7]
                    # expect: a = [-4, -2, 0, 2]
for round in 0..3 {
    sort(a)
    a[argmax(a)] = scan(a, a) % 3
}
sort(a)
