# Where plain stores race, an element ends as one of the values written, never a mixture. The
# stage's `disjoint` is untrue.
# mode: racy
param n = 2000
out whole: bool         # expect: whole = true
var cell: u64[2]

parallel disjoint i in 0..n { cell[i % 2] = u64(i + 1) * 0x1_0000_0001 }
whole = cell[0] >> 32 == cell[0] & 0xFFFF_FFFF and cell[0] % 2 == 1
