# The words for trees and for `try` are not reserved.
struct try { fuel: i32 }
fn interpret(a: i32) -> i32 { return a + 1 }
var primitives = try(fuel = 3).fuel
primitives += interpret(1)
out y: i32      # expect: y = 12
if true {
    var try = primitives
    try = try + 1
    y = try
    y += try
}
