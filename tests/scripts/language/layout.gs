# Where statements end, literals, and names.
out a: i32[8]       # expect: a = [3, 3, 3, 255, 1000, 2, 7, 9]
out x: f32[5]       # expect: x = [0.001, 0.5, 1, 250, 1000.5]
in `Unit price (€)`: i32[`row count`]     # given: Unit price (€) = [4, 5]

a[0] = 1 +
    2
a[1] = (1
    + 2); a[2] = max(1,
    3,
)
a[3] = 0xFF; a[4] = 1_000
if false { a[5] = 1 }
else
{ a[5] = 2 }
x[0] = 1e-3; x[1] = .5; x[2] = 1.; x[3] = 2.5E+2; x[4] = 1_000.5

# These are keywords or operators only in their own places.
var out = 5; var min = 7; let param = 1; let use = 1
out max= min
min = param + use
a[6] = out
let `in` = `Unit price (€)`; let größe = `row count` - min
a[7] = `in`[größe] + `in`[1]
