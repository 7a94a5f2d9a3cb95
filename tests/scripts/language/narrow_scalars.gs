# Only an array holds a narrow integer, whatever declares it.
in a: u8                # error: only arrays hold `u8`
out b: i8               # error: only arrays hold `i8`
inout c: u16            # error: only arrays hold `u16`
param d: i16 = 1        # error: only arrays hold `i16`
const E: u8 = 1         # error: only arrays hold `u8`
var f: u8               # error: only arrays hold `u8`
struct G { x: u8 }      # error: only arrays hold `u8`
fn h(x: u8) { }         # error: only arrays hold `u8`
out fine: u8[1]
