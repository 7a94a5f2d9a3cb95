//! Runs scripts.
//!
//! | Part | Does |
//! |---|---|
//! | [`executor`] | Steps the instances of a run or batch together, and runs the stages that they wait at. |
//! | [`instance`] | Is one script's run. It owns all its state, so it can be left and taken up again. |
//! | [`top_level`] | Interprets the code between stages. |
//! | [`stage`] | Makes a job of a stage, and puts its arrays where the tier needs them. |
//! | [`slices`] | Cuts a long stage into jobs, between which it may change tier. |
//! | [`arrays`] | Holds an instance's arrays, from the caller's inputs to its results. |
//! | [`policy`], [`tiering`] | Decide which tier runs a stage under `auto`, and act on that. |
//! | [`pending`], [`replays`] | Are a run that has been left on a stream, or in the caller's CUDA graph. |
//! | [`prepared`] | Keeps plans and each tier's code from one run to the next. |
//! | [`launch_cache`] | Keeps a one-stage script's job too, so that a like call needs no instance. |

mod arrays;
mod bodies;
mod context;
mod coverage;
mod estimate;
mod executor;
mod graph;
mod inputs;
mod instance;
mod launch_cache;
mod options;
mod pending;
mod policy;
mod prepared;
mod printer;
mod replays;
mod segments;
mod slices;
mod stage;
mod stats;
mod tiering;
mod timer;
mod top_level;
mod trap;

pub use arrays::{Outputs, size_text};
pub use bodies::{Bodies, no_table, tables};
pub use executor::{result_shapes, run};
pub use inputs::Inputs;
pub use instance::Request;
pub use options::{Options, Tier, Tuning};
pub use pending::{Pending, submit};
pub use prepared::{PlanCache, PlanKey};
pub use stats::{StageStats, Stats, TierStats};
