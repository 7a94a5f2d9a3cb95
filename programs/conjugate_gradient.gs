# Solves A x = b by conjugate gradients, for a sparse, symmetric, positive definite A.
# A is in compressed rows, under SciPy's names: row i holds the entries indptr[i]..indptr[i + 1].
in b: f64[n]
in indptr: i32[n + 1]
in indices: i32[entries]        # each entry's column
in data: f64[entries]           # and its value
param tolerance: f64 = 1e-10    # for the residual, relative to b
param limit = 10_000
out x: f64[n]
out steps: i32
var residual: f64[n]            # b - A x
var direction: f64[n]
var product: f64[n]             # A direction

fn inner(u: f64[m], v: f64[m]) -> f64 {
    var sum: f64 = 0.0
    parallel i in 0..m { sum += u[i] * v[i] }
    return sum
}

parallel i in 0..n { residual[i] = b[i]; direction[i] = b[i] }
var error = inner(residual, residual)
let goal = error * tolerance ** 2

while error > goal {
    assert(steps < limit, "no convergence: is the matrix positive definite?")
    parallel i in 0..n {
        var sum: f64 = 0.0
        for entry in indptr[i]..indptr[i + 1] { sum += data[entry] * direction[indices[entry]] }
        product[i] = sum
    }

    # Go as far along this direction as helps.
    let stride = error / inner(direction, product)
    parallel i in 0..n {
        x[i] += stride * direction[i]
        residual[i] -= stride * product[i]
    }

    # Then turn to one that will undo none of the progress so far.
    let previous = error
    error = inner(residual, residual)
    parallel i in 0..n { direction[i] = residual[i] + error / previous * direction[i] }
    steps += 1
}

# A test: the matrix [[2, -1, 0], [-1, 2, -1], [0, -1, 2]]. Three unknowns take three steps.
# given: indptr = [0, 2, 5, 7]
# given: indices = [0, 1, 0, 1, 2, 1, 2]
# given: data = [2, -1, -1, 2, -1, -1, 2]
# given: b = [0, 0, 4]
# expect: x = [1, 2, 3] within 1e-12
# expect: steps = 3
