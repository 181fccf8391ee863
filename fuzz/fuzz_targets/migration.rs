#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| htscope::fuzzing::migration(file));
