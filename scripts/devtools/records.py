"""The best times ever seen from NVIDIA's codecs on an H200, in microseconds per image.

Their times depend on the host far more than ours do, so a busy host would flatter us.
"""

from .peers import ORDINARY, PART1_PREFIX, PINNED, WORKLOADS, Row

# Each in the order of WORKLOADS.
HT = {
    ("nvJPEG2000", "cuda decode, latency"): (2749.5, 2268.9, 540.5, 478),
    ("nvJPEG2000", "cuda decode, throughput"): (434.6, 375.5, 80.5, 71.7),
    ("nvJPEG2000", "cuda encode, latency"): (1909, 1467.3, 289.7, 281),
    ("nvJPEG2000", "cuda encode, throughput"): (612.5, 447.1, 40.7, 43.8),
    ("nvImageCodec", "cuda decode, throughput"): (927.3, 419, 93.5, 84.6),
}
PART1 = {
    ("nvJPEG2000", "cuda decode, latency"): (17460.2, 15851.4, 10522.5, 6060.4),
    ("nvJPEG2000", "cuda decode, throughput"): (10457.1, 3281.7, 1340, 821.4),
    ("nvImageCodec", "cuda decode, throughput"): (10467.3, 3289.1, 1355.2, 821.8),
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
