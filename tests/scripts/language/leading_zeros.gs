# C reads `010` as 8 and Python refuses it, so no meaning is safe.
let fine = 0 + 00 + 0x010 + 010.5
let a = 010     # error: `010` starts with a zero
let b = 0_7     # error: `0_7` starts with a zero
