# Repaints a photo in the k colours that suit it best, found by k-means clustering.
in photo: vec3[h, w]
param k = 8
param limit = 50                # rounds, if the clusters do not settle sooner
out poster: vec3[h, w]
var palette: vec3[k]
var cluster: i32[h, w]          # each pixel's place in the palette
var total: vec3[k]
var members: i32[k]

fn nearest(colour: vec3) -> i32 {
    var best = 0
    for c in 1..k {
        if length(colour - palette[c]) < length(colour - palette[best]) { best = c }
    }
    return best
}

# Start from greys, evenly spaced.
parallel c in 0..k { palette[c] = vec3((c + 0.5) / k) }

for turn in 0..limit {
    # Each pixel joins the nearest colour.
    var moved = false
    parallel y in 0..h, x in 0..w {
        let c = nearest(photo[y, x])
        moved |= c != cluster[y, x]
        cluster[y, x] = c
    }
    if turn > 0 and not moved { break }

    # Each colour moves to the mean of its pixels. With `c` as the first loop variable these sums
    # are reductions, which unlike atomic updates give the same bits every time.
    parallel c in 0..k { total[c] = vec3(0.0); members[c] = 0 }
    parallel c in 0..k, y in 0..h, x in 0..w {
        if cluster[y, x] == c { total[c] += photo[y, x]; members[c] += 1 }
    }
    parallel c in 0..k {
        if members[c] > 0 { palette[c] = total[c] / members[c] }
    }
}

parallel y in 0..h, x in 0..w { poster[y, x] = palette[cluster[y, x]] }

# A test: two dark reds and two yellows become one of each.
# given: k = 2
# given: photo = [[[0.25, 0, 0], [1, 1, 0], [0.75, 0, 0], [1, 1, 0.5]]]
# expect: poster = [[[0.5, 0, 0], [1, 1, 0.25], [0.5, 0, 0], [1, 1, 0.25]]]
