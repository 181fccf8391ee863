//! What images with equal main headers share, and what they must not.

use std::sync::Arc;

use super::{FileIndex, ImagePlan, Selection, TilePlan, TileRequest};
use crate::error::{ErrorKind, Result};
use crate::image::Layout;
use crate::limits::WorkLimits;
use crate::profile::Region;

const FILE: &[u8] = include_bytes!("../../testdata/rgb8-tile64.j2c");
const QCD: [u8; 2] = [0xFF, 0x5C];
const SOT: [u8; 2] = [0xFF, 0x90];

fn place_of(marker: [u8; 2]) -> usize {
    FILE.windows(2).position(|bytes| bytes == marker).unwrap()
}

fn plan(
    file: &[u8],
    tile: usize,
    selection: Selection,
    layout: Layout,
    limits: &WorkLimits,
) -> Result<TilePlan> {
    let stream = FileIndex::of_frames(file.into())?.stream(file.into(), None)?;
    let image = &ImagePlan::new(&stream.header.size, selection, layout)?;
    let request = TileRequest { file: file.into(), image, limits, allow_partial: false };
    stream.plan_tile(tile, &request, &mut Region::DISABLED.laps())
}

fn plan_whole(file: &[u8], limits: &WorkLimits) -> Result<TilePlan> {
    plan(file, 0, Selection::WHOLE, Layout::Planar, limits)
}

#[test]
fn a_shape_is_shared_exactly_when_the_parameters_and_the_request_are_equal() {
    let limits = &WorkLimits::new(u64::MAX);
    let shares = |other: &dyn Fn() -> Result<TilePlan>| {
        let first = plan_whole(FILE, limits).unwrap();
        Arc::ptr_eq(&first.shape, &other().unwrap().shape)
    };
    let (header, rest) = FILE.split_at(place_of(SOT));
    let commented = [header, b"\xFF\x64\0\x06\0\x01hi", rest].concat();
    assert!(shares(&|| plan_whole(&commented, limits)));

    let mut more_guard_bits = FILE.to_vec();
    more_guard_bits[place_of(QCD) + 4] += 1 << 5;
    assert!(!shares(&|| plan_whole(&more_guard_bits, limits)));
    assert!(!shares(&|| plan(FILE, 1, Selection::WHOLE, Layout::Planar, limits)));
    assert!(!shares(&|| plan(FILE, 0, Selection::WHOLE, Layout::Interleaved, limits)));
    let region = Some([0, 0, 9, 9]);
    for part in
        [Selection { reduce: 1, ..Selection::WHOLE }, Selection { region, ..Selection::WHOLE }]
    {
        assert!(!shares(&|| plan(FILE, 0, part, Layout::Planar, limits)));
    }
}

#[test]
fn what_was_kept_counts_against_the_limits_as_what_is_new_does() {
    let check = || {
        let [new, kept] = [(); 2].map(|()| {
            let limits = WorkLimits::new(u64::MAX);
            plan_whole(FILE, &limits).unwrap();
            limits.memory()
        });
        assert_eq!(new, kept);
        let refusal = plan_whole(FILE, &WorkLimits::new(new - 1)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Limit);
    };
    // A new thread starts with an empty cache.
    std::thread::spawn(check).join().unwrap();
}
