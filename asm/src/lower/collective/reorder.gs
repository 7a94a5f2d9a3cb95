# Appends the elements that a stage has pushed in any order, each under a ticket, in the order of
# their items.
#
# Neighbouring items share a bucket, and there are about as many buckets as elements. A scan gives
# where each bucket starts. An element then looks through the other items of its own bucket, which in
# all takes no more steps than the stage had items.

# By ticket: its item's number, and how many elements that item had pushed before. An item's first
# ticket also has how many it has pushed in all.
in items: i64[a]
in ranks: i32[b]
in totals: i32[c]
extern fn place(position: i32, ticket: i32)

var counts: i32[a]
var starts: i32[a]
# Each bucket has a linked list of its items' first tickets.
var heads: i32[a]
var links: i32[a]
const END = -1

# Gives the list's new length.
fn main(length: i32, capacity: i32, tickets: u32, last_item: i64) -> i32 {
    assert(i64(tickets) <= capacity - length, "`list` is full: it has room for {}", capacity)
    let pushed = i32(tickets)
    if pushed > 0 {
        let shift: i32 = max(clz(i64(pushed)) - clz(last_item) + 1, 0)
        let buckets = i32(last_item >> shift) + 1
        parallel bucket in 0..buckets { counts[bucket] = 0; heads[bucket] = END }
        parallel ticket in 0..pushed {
            if ranks[ticket] == 0 {
                let bucket = items[ticket] >> shift
                counts[bucket] += totals[ticket]
                links[ticket] = atomic_exchange(heads[bucket], ticket)
            }
        }
        scan(counts, starts, count = buckets)
        parallel ticket in 0..pushed {
            let item = items[ticket]
            var position = length + starts[item >> shift] + ranks[ticket]
            var other = heads[item >> shift]
            while other != END {
                if items[other] < item { position += totals[other] }
                other = links[other]
            }
            place(position, ticket)
        }
    }
    return length + pushed
}

let _ = main(0, 0, 0, 0)
