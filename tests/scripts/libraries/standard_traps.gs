# The standard library's traps name their caller too.
use "std/colour"
in stops: vec3[n]           # given: stops = zeros(0, 3)
out colour: vec3[2]
parallel i in 0..2 { colour[i] = gradient(stops, i) }
# trap: in std/colour:22: index 0 is outside axis 0 of `stops`, whose size is 0, called from standard_traps.gs:5 (item 0)
