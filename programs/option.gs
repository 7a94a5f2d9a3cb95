# The price of a European call option, by Monte Carlo and by the Black-Scholes formula.
param spot = 100.0
param strike = 100.0
param rate = 0.05
param volatility = 0.2
param years = 1.0
param paths = 10_000_000
param seed = 1
out estimate: f32
out standard_error: f32
out exact: f32

let discount = exp(-rate * years)
let spread = volatility * sqrt(years)
let growth = rate * years - spread ** 2 / 2

# Each path has a random stream of its own, and sums have a fixed order, so every machine gives
# the same bits.
var sum = 0.0
var squares = 0.0
parallel path in 0..paths {
    var random = rng(seed, path)
    let price = spot * exp(growth + spread * random.normal())
    let payoff = discount * max(price - strike, 0.0)
    sum += payoff
    squares += payoff ** 2
}
estimate = sum / paths
standard_error = sqrt((squares / paths - estimate ** 2) / paths)

fn normal_cdf(x: f32) -> f32 { return (1 + erf(x / sqrt(2.0))) / 2 }

let d = (log(spot / strike) + growth) / spread
exact = spot * normal_cdf(d + spread) - discount * strike * normal_cdf(d)

# A test: the textbook price, which 200 paths find to within three standard errors.
# given: paths = 200
# expect: exact = 10.4506 within 1e-3
# expect: estimate = 10.4506 within 3.1
