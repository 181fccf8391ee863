use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use super::*;

/// Counts the threads that are inside it at once.
#[derive(Default)]
struct Turnstile {
    inside: AtomicUsize,
    most: AtomicUsize,
}

impl Turnstile {
    fn pass(&self) {
        self.most.fetch_max(self.inside.fetch_add(1, SeqCst) + 1, SeqCst);
        thread::yield_now();
        self.inside.fetch_sub(1, SeqCst);
    }
}

/// Runs `work` on `threads` threads, all of which are inside it at once.
fn together(workers: &Workers, threads: usize, work: impl Fn() + Sync) {
    // Two concurrent calls could deadlock, each holding threads that the other waits for.
    static TURN: Mutex<()> = Mutex::new(());
    let (_turn, all_inside) = (lock(&TURN), Barrier::new(threads));
    workers.run(&Region::DISABLED, &mut vec![(); threads], 0..threads, |_, (), _| {
        all_inside.wait();
        work();
    });
}

#[test]
fn each_task_runs_once_and_before_the_region_ends() {
    let workers = Workers::new(4);
    for _ in 0..2000 {
        let (mut counts, mut states) = ([0; 9], [0; 4]);
        workers.run(&Region::DISABLED, &mut states, counts.iter_mut(), |count, state, _| {
            thread::yield_now();
            *count += 1;
            *state += 1;
        });
        assert_eq!((counts, states.iter().sum::<i32>()), ([1; 9], 9));
    }
}

#[test]
fn regions_of_many_threads_and_codecs_run_side_by_side() {
    let (shared, items) = (Workers::new(3), Vec::from_iter(0..50u64));
    thread::scope(|scope| {
        for number in 0..6 {
            let workers = if number % 2 == 0 { shared.for_call(None) } else { Workers::new(4) };
            let items = &items;
            scope.spawn(move || {
                for _ in 0..200 {
                    let sums = workers.map(&Region::DISABLED, items, 1, |item, _| item + number);
                    assert!(sums.into_iter().eq(number..50 + number));
                }
            });
        }
    });
}

#[test]
fn a_sleeping_thread_is_woken_and_its_panic_reaches_the_caller() {
    let (workers, caller) = (Workers::new(3), thread::current().id());
    together(&workers, 3, || ());
    thread::sleep(Duration::from_millis(50));
    let work = || assert_eq!(thread::current().id(), caller, "another thread's panic");
    assert!(catch_unwind(AssertUnwindSafe(|| together(&workers, 3, work))).is_err());
    together(&workers, 3, || ());
}

#[test]
fn codecs_share_their_threads() {
    let threads = Mutex::new(HashSet::new());
    let codecs = Vec::from_iter((0..100).map(|_| Workers::new(2)));
    for workers in &codecs {
        together(workers, 2, || _ = lock(&threads).insert(thread::current().id()));
    }
    // No test in this file asks for more than eight threads, and other tests ask for one for each
    // processor.
    assert!(lock(&threads).len() <= 8.max(*PROCESSORS));
}

#[test]
fn a_codec_never_has_more_threads_than_it_may() {
    together(&Workers::new(8), 8, || ());
    let (workers, turnstile) = (Workers::new(3), Turnstile::default());
    let region =
        || workers.run(&Region::DISABLED, &mut [(); 3], 0..20, |_, (), _| turnstile.pass());
    workers.employ_during(
        |_| region(),
        |helpers| {
            for _ in 0..300 {
                helpers.invite(5);
                region();
                workers.help();
            }
        },
    );
    assert!(turnstile.most.into_inner() <= 3);
}

#[test]
fn helpers_work_while_their_owner_is_away_and_are_waited_for() {
    let (begun, mut finished) = (Barrier::new(2), Mutex::new(false));
    let work = |_: &Helpers| {
        begun.wait();
        thread::sleep(Duration::from_millis(20));
        *lock(&finished) = true;
    };
    Workers::new(2).employ_during(work, |helpers| {
        helpers.invite(1);
        begun.wait();
    });
    assert!(*finished.get_mut().unwrap());
}

#[test]
fn a_check_runs_on_the_calling_thread_alone_and_cancels_for_all() {
    let caller = thread::current().id();
    let parent = Cancellation::when(move || {
        assert_eq!(thread::current().id(), caller);
        true
    });
    let workers = Workers::new(3).for_call(Some(Cancellation::within(Some(parent.clone()))));
    together(&workers, 3, || {
        while !workers.is_cancelled() {
            thread::yield_now();
        }
    });
    assert!(parent.is_cancelled());
    assert_eq!(workers.go_on().unwrap_err().kind(), ErrorKind::Cancelled);
}
