# Breadth-first search of a graph in compressed sparse rows, a frontier at a time.
in indptr: i32[bounds]
in indices: i32[edges]
param source = 0
let n = bounds - 1
out distance: i32[n]            # -1 where no path leads

var frontier: i32[..n]
var next: i32[..n]
distance = -1
distance[source] = 0
frontier.push(source)
var level = 0
while len(frontier) > 0 {
    level += 1
    parallel k in 0..len(frontier) {
        let node = frontier[k]
        for edge in indptr[node]..indptr[node + 1] {
            # Of all the edges that reach a node, one claims it.
            let neighbour = indices[edge]
            if atomic_cas(distance[neighbour], -1, level) == -1 { next.push(neighbour) }
        }
    }
    swap(frontier, next)
    next.clear()
}

# A test: two paths to node 3, and none to node 4.
# given: indptr = [0, 2, 3, 4, 5, 6]
# given: indices = [1, 2, 3, 3, 0, 0]
# expect: distance = [0, 1, 1, 2, -1]
