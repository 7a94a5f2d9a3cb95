//! One round of a batch: the stages that its scripts wait at all run, and each goes on to its next.

use std::time::{Duration, Instant};

use super::engine::Engine;
use super::forecast::Choice;
use super::stage::Launch;
use super::{Progress, Run};
use crate::gpu::{self, Task};
use crate::job::Outcome;
use crate::parallel::{self, HEAVY};
use crate::{Options, Result, Tier, cpu};

/// A script whose top-level code has come to a stage.
pub struct Waiting<'a> {
    pub run: Run<'a>,
    pub launch: Launch<'a>,
    /// Once it has boarded.
    engine: Option<Result<Engine<'a>>>,
}

/// What a batch keeps from round to round.
#[derive(Default)]
pub struct Rounds {
    /// Seconds that a GPU would have saved so far, had the arrays been there.
    forgone: f64,
    pub launches: u64,
}

/// A stage that has its engine, with its arrays where that needs them.
struct Turn<'a, C> {
    waiting: Box<Waiting<'a>>,
    code: C,
}

/// How a turn went.
struct Ended<'a> {
    waiting: Box<Waiting<'a>>,
    engine: Engine<'a>,
    outcome: Result<Outcome>,
    launches: u64,
    /// Its share of the round's time.
    time: Duration,
}

impl<'a> Waiting<'a> {
    /// Only `auto` has to see the whole round before it chooses. Any other tier is boarded now,
    /// while the script is in this core's cache, unless a graph may take the stage.
    pub fn new(run: Run<'a>, launch: Launch<'a>) -> Box<Self> {
        let mut waiting = Box::new(Self { run, launch, engine: None });
        if waiting.run.options.tier != Tier::Auto && !waiting.run.suits_a_graph() {
            waiting.board(&Choice::default());
        }
        waiting
    }

    fn board(&mut self, choice: &Choice) {
        let engine = self.choose_engine(choice);
        self.board_engine(engine);
    }

    fn choose_engine(&mut self, choice: &Choice) -> Result<Engine<'a>> {
        self.run.timed(|run| run.choose_engine(self.launch.index, &self.launch.job, choice))
    }

    fn board_engine(&mut self, engine: Result<Engine<'a>>) {
        self.engine = Some(self.run.timed(|run| run.board(&mut self.launch, engine?)));
    }

    /// Whether a graph has taken the script on past the stage. If not, the stage has boarded.
    fn conduct_or_board(&mut self, choice: &Choice) -> Result<bool> {
        let engine = self.choose_engine(choice)?;
        if let Engine::Gpu(code) = engine
            && self.run.conduct(&self.launch, code)?
        {
            return Ok(true);
        }
        self.board_engine(Ok(engine));
        Ok(false)
    }
}

impl Rounds {
    pub fn run<'a>(
        &mut self,
        mut all: Vec<Box<Waiting<'a>>>,
        options: &Options,
    ) -> Vec<Progress<'a>> {
        let forecasts = all.iter().map(|waiting| &waiting.launch.forecast);
        let choice = Choice::new(options, forecasts, &mut self.forgone);
        if let [only] = &mut all[..]
            && only.engine.is_none()
            && only.run.suits_a_graph()
            && let outcome @ (Ok(true) | Err(_)) = only.conduct_or_board(&choice)
        {
            self.forgone = 0.0;
            return all.into_iter().map(|only| only.run.go_on(outcome.clone().map(drop))).collect();
        }
        let unboarded = all.iter_mut().filter(|waiting| waiting.engine.is_none());
        parallel::map(unboarded.collect::<Vec<_>>(), HEAVY, |waiting| waiting.board(&choice));

        let (mut on_cpu, mut on_gpu, mut progress) = (Vec::new(), Vec::new(), Vec::new());
        for mut waiting in all {
            match waiting.engine.take().expect("all have boarded") {
                Ok(Engine::Cpu(code)) => on_cpu.push(Turn { waiting, code }),
                Ok(Engine::Gpu(code)) => on_gpu.push(Turn { waiting, code }),
                Err(error) => progress.push(waiting.run.end(Err(error))),
            }
        }
        if let Some(Turn { waiting, .. }) = on_cpu.first() {
            waiting.run.start_gpu_if_worth_it(waiting.launch.index, &choice);
        }
        let mut ended = self.run_on_gpu(on_gpu, &mut on_cpu);
        ended.extend(run_on_cpu(on_cpu));
        progress.extend(parallel::map(ended, HEAVY, Ended::go_on));
        progress
    }

    /// Boards a script that runs alone, ahead of its round, and gives its code if that is a GPU's.
    pub fn board_alone<'a>(&self, waiting: &mut Waiting<'a>) -> Option<gpu::Code<'a>> {
        if waiting.engine.is_none() {
            let forecast = [&waiting.launch.forecast].into_iter();
            waiting.board(&Choice::new(waiting.run.options, forecast, &mut { self.forgone }));
        }
        if let Some(Ok(Engine::Gpu(code))) = waiting.engine { Some(code) } else { None }
    }

    /// Those that find no room there may join `on_cpu`.
    fn run_on_gpu<'a>(
        &mut self,
        mut turns: Vec<Turn<'a, gpu::Code<'a>>>,
        on_cpu: &mut Vec<Turn<'a, &'a cpu::Code>>,
    ) -> Vec<Ended<'a>> {
        let Some(gpu) = turns.first().map(|turn| turn.code.gpu()) else { return Vec::new() };
        self.forgone = 0.0;
        let mut work = 0.0;
        for Turn { waiting, .. } in &mut turns {
            waiting.launch.job.watch = waiting.run.watch();
            work += waiting.launch.job.work;
        }
        let tasks =
            turns.iter().map(|turn| Task { job: &turn.waiting.launch.job, code: turn.code });
        let mut report = gpu::Report::default();
        let failure = gpu.run(&tasks.collect::<Vec<_>>(), &mut report).err();
        self.launches += report.launches;

        // The time of a launch that waited for a time-out says nothing about its other jobs.
        let is_fair = !report.jobs.iter().any(|(outcome, _)| matches!(outcome, Outcome::Stopped));
        let time = if is_fair { report.time } else { Duration::ZERO };
        let mut jobs = report.jobs.into_iter();
        let end = |Turn { mut waiting, code }: Turn<'a, _>| {
            let time = time.mul_f64(waiting.launch.job.work / work);
            waiting.run.clock.charge(time);
            let (outcome, launches) = match jobs.next() {
                Some((outcome, launches)) => (Ok(outcome), launches),
                None => (Err(failure.clone().expect("only a failure leaves jobs out")), 0),
            };
            let Waiting { run, launch, .. } = &mut *waiting;
            let outcome = match outcome {
                Err(error) if report.lacked_memory => {
                    match run.timed(|run| run.board_cpu_instead(launch, error)) {
                        Ok(code) => {
                            on_cpu.push(Turn { waiting, code });
                            return None;
                        }
                        Err(error) => Err(error),
                    }
                }
                outcome => outcome,
            };
            Some(Ended { waiting, engine: Engine::Gpu(code), outcome, launches, time })
        };
        turns.into_iter().filter_map(end).collect()
    }
}

fn run_on_cpu<'a>(turns: Vec<Turn<'a, &'a cpu::Code>>) -> Vec<Ended<'a>> {
    if turns.is_empty() {
        return Vec::new();
    }
    let run = |Turn { mut waiting, code }: Turn<'a, _>| {
        let (start, Waiting { run, launch, .. }) = (Instant::now(), &mut *waiting);
        let outcome = run.timed(|run| {
            launch.job.watch = run.watch();
            cpu::run(&launch.job, code)
        });
        Ended { waiting, engine: Engine::Cpu(code), outcome, launches: 0, time: start.elapsed() }
    };
    // A thread that waits for its helpers takes up other work, which the clock must not count.
    let needs_the_cores = |turn: &Turn<_>| {
        turn.waiting.run.clock.deadline().is_some() && cpu::uses_threads(&turn.waiting.launch.job)
    };
    let start = Instant::now();
    let (in_turn, together): (Vec<_>, Vec<_>) = turns.into_iter().partition(needs_the_cores);
    let mut ended = parallel::map(together, HEAVY, run);
    ended.extend(in_turn.into_iter().map(run));

    let (wall, busy) = (start.elapsed(), ended.iter().map(|ended| ended.time).sum::<Duration>());
    if wall < busy {
        let share = wall.div_duration_f64(busy);
        ended.iter_mut().for_each(|ended| ended.time = ended.time.mul_f64(share));
    }
    ended
}

impl<'a> Ended<'a> {
    fn go_on(self) -> Progress<'a> {
        let Waiting { mut run, launch, .. } = *self.waiting;
        let concluded = self.outcome.and_then(|outcome| {
            run.record_job(launch.index, self.engine, &launch.job, self.time, self.launches);
            run.timed(|run| run.conclude(&launch, outcome))
        });
        run.go_on(concluded)
    }
}
