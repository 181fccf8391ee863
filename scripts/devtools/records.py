"""The best times ever seen from NVIDIA's codecs on an H200, in microseconds per image.

Their times depend on the host far more than ours do, so a busy host would flatter us.
"""

from .peers import ORDINARY, PART1_PREFIX, PINNED, WORKLOADS, Row

# Each in the order of WORKLOADS.
HT = {
    ("nvJPEG2000", "cuda decode, latency"): (2749.5, 2268.9, 540.5, 479.1),
    ("nvJPEG2000", "cuda decode, throughput"): (437.2, 375.5, 80.5, 72.3),
    ("nvJPEG2000", "cuda encode, latency"): (1909, 1467.3, 290.3, 281),
    ("nvJPEG2000", "cuda encode, throughput"): (614.5, 447.5, 40.7, 44.1),
    ("nvImageCodec", "cuda decode, throughput"): (927.3, 420.7, 93.5, 86.5),
}
PART1 = {
    ("nvJPEG2000", "cuda decode, latency"): (17745.7, 16432.8, 10535.3, 6067.8),
    ("nvJPEG2000", "cuda decode, throughput"): (10457.5, 3288.9, 1340, 821.8),
    ("nvImageCodec", "cuda decode, throughput"): (10484.1, 3297.9, 1366.2, 836.5),
}
BEST_SEEN = {
    (peer, measure, prefix + workload.name): time
    for prefix, records in (("", HT), (PART1_PREFIX, PART1))
    for (peer, measure), times in records.items()
    for workload, time in zip(WORKLOADS, times, strict=True)
}


def against_best_seen(row: Row, devices: str) -> Row:
    """Give the row the peer's record, if that beats this run. `devices` is the command's list."""
    measure = row.measure.removesuffix(ORDINARY).removesuffix(PINNED)
    record = BEST_SEEN.get((row.against, measure, row.workload))
    return row._replace(theirs=min(row.theirs, record)) if record and "H200" in devices else row
