// One level of the inverse wavelet (T.800 F.3). A thread reads the columns on either side of its own
// four and lifts those too, so that it needs nothing from other threads. The columns' state stays
// in its registers.

// Twelve interleaved coefficients of a row. The thread's own are in the middle.
struct Row {
    before: vec4u,
    own: vec4u,
    after: vec4u,
}

// An even row and the odd one below it.
struct RowPair {
    even: Row,
    odd: Row,
}

struct SamplePair {
    even: vec4u,
    odd: vec4u,
}

// The last odd and even rows that each pair of lifting steps has seen.
struct ColumnState {
    first_steps: SamplePair,
    last_steps: SamplePair,
}

// No output depends on a coefficient further away than this.
const MOST_REACH = 4;
// The position that `mirror` returns for a coefficient that reads as zero. In a range of one sample,
// all positions of the other parity do.
const ZERO = -1;
// `mirrored_columns` stores a column's distance from the thread's first column plus this bias, so
// that it is never negative.
const COLUMN_BIAS = 32;
const ZERO_COLUMN = 255u;

// A byte for each of a `Row`'s twelve columns, which names the column that symmetric extension
// repeats there.
var<private> mirrored_columns: vec3u;

// The position in [start, end) that symmetric extension repeats at `position`.
fn mirror(position: i32, start: i32, end: i32) -> i32 {
    let last = end - 1;
    if start == last {
        return select(ZERO, start, ((position - start) & 1) == 0);
    }
    var folded = position;
    while folded < start || folded > last {
        folded = select(2 * last, 2 * start, folded < start) - folded;
    }
    return folded;
}

// Whether the thread can read whole vectors. On each side, its columns must either reach the edge of
// the support or have four more columns beside them. One reflection must also bring every row that it
// needs into the support.
fn is_regular() -> bool {
    let left = share.x - job.support.x;
    let right = job.support.z - share.x - 4;
    return (left == 0 || left >= 4) && (right == 0 || right >= 4) && job.support.w - job.support.y > MOST_REACH;
}

fn find_mirrored_columns() {
    for (var offset = -4; offset < 8; offset++) {
        let column = mirror(share.x + offset, job.support.x, job.support.z);
        let entry = select(u32(column - share.x + COLUMN_BIAS), ZERO_COLUMN, column == ZERO);
        mirrored_columns = (mirrored_columns >> vec3(8u)) | (vec3(mirrored_columns.yz, entry) << vec3(24u));
    }
}

fn reflected_row(y: i32) -> i32 {
    let last = job.support.w - 1;
    return clamp(min(max(y, 2 * job.support.y - y), 2 * last - y), job.support.y, last);
}

// `bands` are the low-pass and the high-pass subband that the row is in.
fn regular_row(bands: vec2u, y: i32) -> Row {
    let pairs = (bands + u32(y >> 1u) * job.band_stride + u32(share.x >> 1u)) / 2u;
    let own = vec4(arena[pairs.x], arena[pairs.y]).xzyw;
    let left = vec4(arena[pairs.x - 1u], arena[pairs.y - 1u]).xzyw;
    let right = vec4(arena[pairs.x + 1u], arena[pairs.y + 1u]).xzyw;
    let before = select(left, own.xwzy, share.x == job.support.x);
    return Row(before, own, select(right, vec4(own.zyx, before.w), share.x + 4 == job.support.z));
}

fn mirrored_four(bands: vec2u, y: i32, entries: u32) -> vec4u {
    let columns = (vec4(entries) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u);
    let places = bands.xyxy + u32(y >> 1u) * job.band_stride + u32((share.x - COLUMN_BIAS) >> 1u) + columns / 2u;
    let pairs = places / 2u;
    let halves = places % 2u;
    let loaded = vec4(arena[pairs.x][halves.x], arena[pairs.y][halves.y], arena[pairs.z][halves.z], arena[pairs.w][halves.w]);
    return select(loaded, vec4(0u), (columns == vec4(ZERO_COLUMN)) | vec4(y == ZERO));
}

fn mirrored_row(bands: vec2u, y: i32) -> Row {
    return Row(
        mirrored_four(bands, y, mirrored_columns.x),
        mirrored_four(bands, y, mirrored_columns.y),
        mirrored_four(bands, y, mirrored_columns.z),
    );
}

fn regular_pair(bands: vec4u, rows: vec2i) -> RowPair {
    return RowPair(regular_row(bands.xy, rows.x), regular_row(bands.zw, rows.y));
}

fn mirrored_pair(bands: vec4u, rows: vec2i) -> RowPair {
    return RowPair(mirrored_row(bands.xy, rows.x), mirrored_row(bands.zw, rows.y));
}

// Lifts a row horizontally. The digits in the variables' names are column numbers, in which the
// thread's first column is 2. The compiler drops the vector elements that are not used.
fn synthesise_row(row: Row) -> vec4u {
    let high_from_1 = vec4(row.before.w, row.own.yw, row.after.y);
    let high_from_3 = vec4(row.own.yw, row.after.yw);
    var low_from_2 = unlift(0u, vec4(row.own.xz, row.after.xz), high_from_1, high_from_3);
    var high = high_from_3;
    if !REVERSIBLE {
        let low_0 = unlift(0u, row.before.zzzz, row.before.yyyy, row.before.wwww).x;
        let lifted_from_1 = unlift(1u, high_from_1, vec4(low_0, low_from_2.xyz), low_from_2);
        high = lifted_from_1.yzww;
        low_from_2 = unlift(2u, low_from_2, lifted_from_1, high);
    }
    high = unlift(select(3u, 1u, REVERSIBLE), high, low_from_2, low_from_2.yzww);
    return vec4(low_from_2.xy, high.xy).xzyw;
}

// Takes the next two rows through two lifting steps. Gives the two rows before them, and the new state.
fn lift_columns(step: u32, rows: SamplePair, last: SamplePair) -> array<SamplePair, 2> {
    let even = unlift(step, rows.even, last.odd, rows.odd);
    return array(SamplePair(last.even, unlift(step + 1u, last.odd, last.even, even)), SamplePair(even, rows.odd));
}

fn synthesise_pair(rows: RowPair, state: ptr<function, ColumnState>) -> SamplePair {
    let first = lift_columns(0u, SamplePair(synthesise_row(rows.even), synthesise_row(rows.odd)), state.first_steps);
    state.first_steps = first[1];
    if REVERSIBLE {
        return first[0];
    }
    let last = lift_columns(2u, first[0], state.last_steps);
    state.last_steps = last[1];
    return last[0];
}

// Passes each finished row to `deliver`, which to_arena.wgsl or to_pixels.wgsl defines.
fn synthesise(has_colours: bool) {
    // Without a colour transform, nothing uses the other two components, and the compiler drops their
    // code.
    let second_bands = jobs[share.job + u32(has_colours)].bands;
    let third_bands = jobs[share.job + 2u * u32(has_colours)].bands;
    let reads_vectors = is_regular();
    if !reads_vectors {
        find_mirrored_columns();
    }
    var first_state: ColumnState;
    var second_state: ColumnState;
    var third_state: ColumnState;
    let reach = select(MOST_REACH, 2, REVERSIBLE);
    for (var y = share.top - reach; y < share.bottom + reach; y += 2) {
        // All loads come before any use, so that they are under way together.
        var loaded: array<RowPair, 3>;
        if reads_vectors {
            let rows = vec2(reflected_row(y), reflected_row(y + 1));
            loaded = array(regular_pair(job.bands, rows), regular_pair(second_bands, rows), regular_pair(third_bands, rows));
        } else {
            let rows = vec2(mirror(y, job.support.y, job.support.w), mirror(y + 1, job.support.y, job.support.w));
            loaded = array(mirrored_pair(job.bands, rows), mirrored_pair(second_bands, rows), mirrored_pair(third_bands, rows));
        }
        let first = synthesise_pair(loaded[0], &first_state);
        let second = synthesise_pair(loaded[1], &second_state);
        let third = synthesise_pair(loaded[2], &third_state);
        let finished = y - reach;
        if finished >= max(share.top, job.window.y) {
            deliver(finished, Colours(first.even, second.even, third.even), has_colours);
        }
        if finished >= share.top && finished + 1 < share.bottom {
            deliver(finished + 1, Colours(first.odd, second.odd, third.odd), has_colours);
        }
    }
}
