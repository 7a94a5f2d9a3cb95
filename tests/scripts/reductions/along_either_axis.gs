# Sums of columns, which compiled code gives to a lane each, and of rows, several of which may share a
# tile. Each must have the bits of the same sum taken on its own.
param h: i32                # given[wide]: h = 21
param w: i32                # given[wide]: w = 70
# given[narrow]: h = 300
# given[narrow]: w = 3
# given[one]: h = 70
# given[one]: w = 1
# given[eight]: h = 67
# given[eight]: w = 8
# given[twenty]: h = 40
# given[twenty]: w = 20
# given[flat]: h = 2
# given[flat]: w = 200
var a: f32[h, w]
out columns: f32[w]
out highest: i32[w]
out rows: f32[h]
out counts: i64[h]
out last_column: f32
out last_row: f32

parallel r in 0..h, c in 0..w { a[r, c] = 1 / (1 + r * w + c) }
parallel c in 0..w, r in 0..h { columns[c] += a[r, c]; highest[c] max= r + c }
parallel r in 0..h, c in 0..w { rows[r] += a[r, c]; counts[r] += c }
parallel r in 0..h { last_column += a[r, w - 1] }
parallel c in 0..w { last_row += a[h - 1, c] }
assert(columns[w - 1] == last_column and highest[w - 1] == h + w - 2)
assert(rows[h - 1] == last_row and counts[h - 1] == w * (w - 1) // 2)
