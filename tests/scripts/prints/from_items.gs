# Each item that reaches a `print` gives one line each time.
# mode: unordered
parallel i in 0..200 {
    if i % 67 != 0 { continue }
    # prints: item 67, iteration 0
    # prints: item 134, iteration 0
    # prints: item 134, iteration 1
    for k in 0..i // 67 { print("item {}, iteration {}", i, k) }
}
