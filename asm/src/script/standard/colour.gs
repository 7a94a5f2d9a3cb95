# Colours and surfaces. Light is linear until `to_srgb`.

# `gloss` runs from matt to polished, and `metal` from paint to a tinted mirror.
struct Surface { colour: vec3, gloss: f32, metal: f32 }

fn paint(colour: vec3, gloss: f32) -> Surface {
    return Surface(colour = colour, gloss = gloss, metal = 0)
}

fn metal(colour: vec3) -> Surface { return Surface(colour = colour, gloss = 1, metal = 1) }

# The share of light that a surface mirrors, by Schlick's approximation.
fn fresnel(surface: Surface, cosine: f32) -> vec3 {
    let head_on = mix(vec3(0.04), surface.colour, surface.metal)
    return surface.gloss * mix(head_on, 1, (1 - clamp(cosine, 0, 1)) ** 5)
}

# The colour at `t`, in 0..1, on a gradient through evenly spaced stops.
fn gradient(stops: vec3[n], t: f32) -> vec3 {
    let at = clamp(t, 0, 1) * (n - 1)
    let first = max(min(i32(at), n - 2), 0)
    return mix(stops[first], stops[min(first + 1, n - 1)], at - first)
}

# Brings any brightness into 0..1, along an S-curve as film does.
fn film(light: vec3) -> vec3 {
    let x = clamp(light, 0, 1e9)
    return x ** 2 / (x ** 2 + 0.3 * x + 0.12)
}

fn to_srgb(light: vec3) -> vec3 {
    return where(light < 0.0031308, 12.92 * light, 1.055 * pow(light, 1 / 2.4) - 0.055)
}
