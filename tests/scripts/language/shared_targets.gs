in x: i32[n]            # given: x = [2, 0, 2, 1]
out flow: i32[n]        # expect: flow = [9, 9, 8, 10]
out bins: i32[3]        # expect: bins = [5, 1, 2]
out own: i32[n]         # expect: own = [6, 2, 6, 4]
out calls: i32          # expect: calls = 4
out pair: i32[2]        # expect: pair = [7, 35]
out any: bool           # expect: any = true
out centre: vec2        # expect: centre = [5, 3]

fn visit(i: i32) {
    own[i] += x[i] + 1
    own[i] *= 2
    calls += 1
}

pair[0] = 7
var box = vec2(0)
parallel i in 0..n {
    # One array takes the items' own updates, or a reduction, beside atomics.
    flow[i] += 10; flow[x[i]] -= 1
    bins[0] += 1; bins[x[i]] += 1
    visit(i)
    pair[1] += pair[0] * x[i]
    any |= x[i] == 1
    box.x += x[i]; box.y max= i
}
centre = box
