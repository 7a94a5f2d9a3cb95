# The text in a library that release 0.1 made draws none of the errors that were added since.
use "lib/slips.gvm"
in x: i32[n]        # given: x = [2, 0]
out a: i32[4]       # expect: a = [1410065408, 2, 1, 0]
out y: f32[2]       # expect: y = [1, 0]
out h: i32[3]       # expect: h = [1, 0, 1]
out one: i32[1]     # expect: one = [5]
out lead: i32       # expect: lead = 4

slips(a, y)
forgets(a, 1)
count(h, x)
spread(one, 1)
lead = first(x)
