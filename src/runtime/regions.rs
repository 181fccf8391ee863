//! The parallel regions that are open, with the seats that other threads can take in them.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::SeqCst};

use super::pool::Crew;
use super::{lock, pause};

const PLACES: usize = u64::BITS as usize;
/// `Place::seats` counts the threads inside the region in its low 32 bits, and the free seats above
/// them. The top bit is set while the region is open.
const INSIDE: u64 = 1;
const FREE: u64 = 1 << 32;
const OPEN: u64 = 1 << 63;

pub struct Regions {
    places: [Place; PLACES],
    /// One bit for each place, set while a region occupies it.
    taken: AtomicU64,
}

#[derive(Default)]
#[repr(align(64))]
struct Place {
    seats: AtomicU64,
    /// A thread may use this pointer only while it holds a seat.
    region: AtomicPtr<()>,
    /// `rank` and `crew` only guide a thread's choice of region, so stale values do no harm.
    rank: AtomicU64,
    crew: AtomicUsize,
}

struct Region<'a> {
    work: &'a (dyn Fn() + Sync),
    crew: &'a Crew,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// A seat that has been taken. Dropping it leaves the region.
struct Seat<'a> {
    place: &'a Place,
    was_used: bool,
}

fn has_free_seat(seats: u64) -> bool {
    seats & !OPEN >= FREE
}

fn address_of(crew: &Crew) -> usize {
    std::ptr::from_ref(crew).addr()
}

impl Default for Regions {
    fn default() -> Self {
        Self { places: std::array::from_fn(|_| Place::default()), taken: 0.into() }
    }
}

impl Regions {
    /// Calls `opened` and then `work`. Meanwhile up to `seats` threads of the crew may call `work`
    /// too. They prefer the region of the lowest `rank`. `while_waiting` must not panic.
    pub fn run(
        &self,
        crew: &Crew,
        rank: u64,
        seats: usize,
        opened: impl FnOnce(),
        work: &(dyn Fn() + Sync),
        while_waiting: impl Fn(),
    ) {
        let take_lowest = |taken: u64| Some(taken | taken.checked_add(1)?);
        let Ok(before) = self.taken.fetch_update(SeqCst, SeqCst, take_lowest) else {
            // With so many regions open, the processors are in use already.
            opened();
            return work();
        };
        let (index, region) = (before.trailing_ones(), Region { work, crew, panic: None.into() });
        let place = &self.places[index as usize];
        place.region.store((&raw const region).cast_mut().cast(), SeqCst);
        place.rank.store(rank, SeqCst);
        place.crew.store(address_of(crew), SeqCst);
        place.seats.store(OPEN + seats as u64 * FREE, SeqCst);
        let own = catch_unwind(AssertUnwindSafe(|| {
            opened();
            work();
        }));
        let (mut inside, mut looks) = (place.seats.fetch_and(FREE - 1, SeqCst) % FREE, 0);
        while inside > 0 {
            if pause(&mut looks) {
                while_waiting();
            }
            inside = place.seats.load(SeqCst);
        }
        self.taken.fetch_and(!(1 << index), SeqCst);
        if let Some(panic) = own.err().or(lock(&region.panic).take()) {
            resume_unwind(panic);
        }
    }

    /// Works in one region, and returns whether there was one. A thread that already works for a crew
    /// passes it as `own_crew`, and joins only that crew's regions.
    pub fn join_oldest(&self, own_crew: Option<&Crew>) -> bool {
        let mut untried = self.taken.load(SeqCst);
        loop {
            let is_own = |place: &Place| {
                own_crew.is_none_or(|crew| place.crew.load(SeqCst) == address_of(crew))
            };
            let open = self.open_among(untried).filter(|(_, place)| is_own(place));
            let Some((index, place)) = open.min_by_key(|(_, place)| place.rank.load(SeqCst)) else {
                return false;
            };
            if place.take_seat().is_some_and(|seat| seat.work(own_crew)) {
                return true;
            }
            untried &= !(1 << index);
        }
    }

    pub fn has_seat_for_anyone(&self) -> bool {
        let mut seats = self.open_among(self.taken.load(SeqCst)).flat_map(|it| it.1.take_seat());
        seats.any(|seat| seat.region().crew.room() > 0)
    }

    fn open_among(&self, bits: u64) -> impl Iterator<Item = (usize, &Place)> {
        let places = self.places[..PLACES - bits.leading_zeros() as usize].iter().enumerate();
        places.filter(move |(index, place)| {
            bits >> index & 1 == 1 && has_free_seat(place.seats.load(SeqCst))
        })
    }
}

impl Place {
    fn take_seat(&self) -> Option<Seat<'_>> {
        let take = |seats: u64| has_free_seat(seats).then(|| seats - FREE + INSIDE);
        self.seats.fetch_update(SeqCst, SeqCst, take).ok()?;
        Some(Seat { place: self, was_used: false })
    }
}

impl Seat<'_> {
    fn region(&self) -> &Region<'_> {
        // SAFETY: `run` does not return before every seat that was taken has been left.
        unsafe { &*self.place.region.load(SeqCst).cast() }
    }

    /// Returns false if this thread may not work for the region's crew.
    fn work(mut self, own_crew: Option<&Crew>) -> bool {
        let region = self.region();
        let membership = own_crew.is_none().then(|| region.crew.join()).flatten();
        if membership.is_none() && !own_crew.is_some_and(|crew| std::ptr::eq(crew, region.crew)) {
            return false;
        }
        if let Err(panic) = catch_unwind(AssertUnwindSafe(region.work)) {
            *lock(&region.panic) = Some(panic);
        }
        drop(membership);
        self.was_used = true;
        true
    }
}

impl Drop for Seat<'_> {
    /// A seat that was not used stays free for another thread.
    fn drop(&mut self) {
        let leave = |seats: u64| {
            let is_free_again = !self.was_used && seats & OPEN != 0;
            Some(seats - INSIDE + if is_free_again { FREE } else { 0 })
        };
        let _always_succeeds = self.place.seats.fetch_update(SeqCst, SeqCst, leave);
    }
}
