# Lines from before a trap are not lost.
param fine = false
print("before")                         # prints: before
parallel i in 0..1 { print("inside") }  # prints: inside
parallel i in 0..9 { assert(fine or i < 4, "stop") }    # trap: stop (item 4)
print("after")
