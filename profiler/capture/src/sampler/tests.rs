//! The sampler's decisions, on page tables that answer as a test tells them.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::mpsc,
};

use faultscope_host::options::BackendKind;
use faultscope_trace::{EventKind, Place};

use super::*;
use crate::{backend::choose, target::AddressSpace};

const MODEL: Range<u64> = 0x10000..0x20000;

/// Every mapped byte was used. Errors are given as their numbers.
#[derive(Default)]
struct Scripted {
    read_error: Option<i32>,
    clear_error: Option<i32>,
    cleared: Rc<RefCell<Vec<u32>>>,
    readings: Rc<Cell<u32>>,
    /// How much each call of `scanned_pages` adds to the count.
    scanning: u64,
    scanned: Cell<u64>,
}

impl PageTables for Scripted {
    fn sample(
        &self,
        pid: u32,
        _: u32,
        space: &AddressSpace,
        addresses: &Range<u64>,
    ) -> io::Result<Vec<MappingSample>> {
        let sample = |extent: Extent| MappingSample {
            pid,
            extent,
            referenced_bytes: extent.length,
            huge_bytes: 0,
            mapped_pages: Vec::new(),
        };
        self.readings.set(self.readings.get() + 1);
        self.read_error.map_or(Ok(()), |number| Err(io::Error::from_raw_os_error(number)))?;
        Ok(space.extents(addresses).into_iter().map(sample).collect())
    }

    fn clear(&self, tid: u32) -> io::Result<()> {
        self.cleared.borrow_mut().push(tid);
        self.clear_error.map_or(Ok(()), |number| Err(io::Error::from_raw_os_error(number)))
    }

    fn mapped_pages(&self, _: u32, _: Range<u64>, _: u64) -> io::Result<Vec<(u32, u32)>> {
        Ok(vec![(0, 1)])
    }

    fn scanned_pages(&self) -> Option<u64> {
        Some(self.scanned.replace(self.scanned.get() + self.scanning))
    }

    fn side_effect(&self) -> Option<&'static str> {
        None
    }
}

/// Process 1 maps a model and its main thread has exited; process 5 maps none.
fn facts(tables: Option<Scripted>, act: impl FnOnce(&mut Sampler, &mut Scene)) -> Vec<Fact> {
    let mut table = ProcessTable::default();
    [(1, 1), (1, 2), (5, 5)].into_iter().for_each(|(pid, tid)| table.add_thread(pid, tid));
    table.map(1, MODEL, Place { file: 0, offset: 0 });
    table.retire_thread(1);
    let (sink, events) = mpsc::channel();
    let mut recorder = Recorder::new(sink, 0);
    let mut sampler = Sampler::new(tables.map(|tables| Box::new(tables) as _), &mut recorder);
    let backend = choose(Some(BackendKind::Proc)).unwrap().backend;
    act(&mut sampler, &mut Scene { backend, table, models: Default::default(), recorder });
    let facts = events.try_iter().map(|event| match event.kind {
        EventKind::Fact(fact) => *fact,
        other => panic!("{other:?} is no fact"),
    });
    facts.collect()
}

fn at_boundary(sampler: &mut Sampler, scene: &mut Scene) {
    sampler.sample_all(SampleKind::Boundary, true, scene);
}

#[test]
fn a_boundary_samples_each_process_with_a_model_through_a_live_thread() {
    let tables = Scripted::default();
    let cleared = tables.cleared.clone();
    let recorded = facts(Some(tables), at_boundary);
    let [Fact::Sample(sample)] = &recorded[..] else { panic!("{recorded:?}") };
    let used = Vec::from_iter(
        sample.mappings.iter().map(|mapping| (mapping.pid, mapping.referenced_bytes)),
    );
    assert_eq!((used, cleared.take()), (vec![(1, 0x10000)], vec![2]));
}

#[test]
fn an_unmap_is_flagged_unless_its_own_thread_was_sampled_just_before() {
    let flags = |sampled: Option<(u32, Range<u64>)>| {
        let recorded = facts(Some(Scripted::default()), |sampler, scene| {
            if let Some((tid, addresses)) = sampled {
                sampler.before_unmap(tid, &addresses, scene);
            }
            sampler.after_unmap(2, &scene.table.extents(1, &MODEL), &mut scene.recorder);
            assert!(!sampler.is_unmapping(2));
        });
        recorded.iter().any(|fact| matches!(fact, Fact::Unsampled { file: 0, .. }))
    };
    let cases = [Some((2, MODEL)), None, Some((1, MODEL)), Some((2, 0..4096))];
    assert_eq!(cases.map(flags), [false, true, true, true]);
}

#[test]
fn what_could_not_be_sampled_is_never_an_empty_working_set() {
    let unread = facts(
        Some(Scripted { read_error: Some(libc::EACCES), ..Scripted::default() }),
        at_boundary,
    );
    assert!(matches!(&unread[0], Fact::Unsampled { reason, .. } if reason.contains("denied")));
    let lacks_signal = |tables| {
        let is_missing =
            |fact: &Fact| matches!(fact, Fact::Missing { signal: Signal::PageTables, .. });
        facts(tables, at_boundary).iter().any(is_missing)
    };
    let uncleared = |number| Some(Scripted { clear_error: Some(number), ..Scripted::default() });
    assert_eq!(
        [None, uncleared(libc::EACCES), uncleared(libc::ESRCH)].map(lacks_signal),
        [true, true, false]
    );
}

#[test]
fn a_fallback_sample_is_recorded_once_and_only_for_an_unsampled_unmap() {
    let recorded = facts(Some(Scripted::default()), |sampler, scene| {
        sampler.take_fallback_sample(&scene.table);
        at_boundary(sampler, scene);
        sampler.after_unmap(2, &scene.table.extents(1, &MODEL), &mut scene.recorder);
        (0..3).for_each(|_| sampler.take_fallback_sample(&scene.table));
        (0..2).for_each(|_| {
            sampler.after_unmap(2, &scene.table.extents(1, &MODEL), &mut scene.recorder)
        });
    });
    let samples = recorded.iter().filter_map(|fact| match fact {
        Fact::Sample(sample) => Some((sample.kind, sample.held, sample.mappings.len())),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(samples),
        [(SampleKind::Boundary, true, 1), (SampleKind::Interim, false, 1)]
    );
}

#[test]
fn a_span_is_held_only_if_the_target_was_stopped_at_both_its_ends() {
    let recorded = facts(Some(Scripted::default()), |sampler, scene| {
        for held in [true, false, true, true] {
            sampler.sample_all(SampleKind::Boundary, held, scene);
        }
    });
    let held = recorded.iter().map(|fact| matches!(fact, Fact::Sample(Sample { held: true, .. })));
    assert_eq!(Vec::from_iter(held), [true, false, false, true]);
}

#[test]
fn many_unmaps_are_each_sampled_from_a_few_readings() {
    let tables = Scripted::default();
    let readings = tables.readings.clone();
    let recorded = facts(Some(tables), |sampler, scene| {
        (0..100).for_each(|_| assert!(sampler.before_unmap(2, &MODEL, scene)));
    });
    assert_eq!((recorded.len(), readings.get()), (100, UNMAPS_BEFORE_BURST + 1));
}

#[test]
fn ageing_and_reclaim_are_recorded_for_their_own_span_only() {
    let recorded = facts(Some(Scripted::default()), |sampler, scene| {
        for addresses in [0x11000..0x12000, 0x14000..0x15000, 0x90000..0x91000] {
            sampler.note_aged(1, addresses, &scene.table);
        }
        (0..2).for_each(|_| at_boundary(sampler, scene));
    });
    let aged = Fact::Aged(Extent::new(0, 0x1000..0x5000));
    assert!(matches!(&recorded[..], [first, Fact::Sample(_), Fact::Sample(_)] if *first == aged));
    let pressed = facts(Some(Scripted { scanning: 1, ..Scripted::default() }), at_boundary);
    assert_eq!(pressed[0], Fact::Reclaimed);
}
