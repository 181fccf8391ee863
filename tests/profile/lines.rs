//! Rows, summaries and the switch that chooses between them.

use crate::profiled::{decode_report, stderr_of};
use htscope::{DecodeReport, EncodeReport, RanOn, Residency, flush_profile, profile_summaries};

fn lines(switch: &str, scenario: impl FnOnce()) -> Vec<String> {
    stderr_of(&[("J2K_PROFILE_STAGES", &switch)], scenario)
}

fn emit_parse(path: &str, parse_us: u64) {
    decode_report([parse_us, 0, 0, 0, 0, 0, 0, 0, 0, 0]).emit(path);
}

#[test]
fn rows_have_their_keys_in_order() {
    let rows = lines("1", || {
        let mut decode = decode_report([1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
        decode.backend = RanOn::Cuda;
        decode.residency = Residency::CudaResidentDecode;
        decode.fused = vec!["dequant".into(), "mct".into()];
        decode.route_reason = "requested".into();
        (decode.gpu_busy_us, decode.gpu_span_us) = (Some(40), Some(41));
        decode.emit("decode");
        let mut encode = EncodeReport::default();
        (encode.dwt_us, encode.packetize_us, encode.total_us) = (3, 4, 9);
        encode.emit("encode_batch");
    });
    let decode = "j2k_profile codec=j2k op=cuda_htj2k path=decode parse_us=1 plan_us=2 \
        flatten_us=3 h2d_us=4 ht_cleanup_us=5 ht_refine_us=6 dequant_us=7 idwt_us=8 mct_us=9 \
        store_us=10 total_us=55 block_count=0 payload_bytes=0 dispatch_count=0 \
        residency=CudaResidentDecode wall_total_us=0 stage_sum_us=55 table_upload_us=0 \
        payload_upload_us=0 job_upload_us=0 status_d2h_us=0 output_d2h_us=0 ht_dispatch_count=0 \
        dequant_dispatch_count=0 idwt_dispatch_count=0 mct_dispatch_count=0 \
        store_dispatch_count=0 image_count=0 fused=dequant,mct route_reason=requested \
        gpu_busy_us=40 gpu_span_us=41 alloc_us=0 staging_us=0 submit_us=0 wait_us=0 classic_us=0 \
        other_us=0 classic_dispatch_count=0";
    let encode = "j2k_profile codec=j2k op=cpu_htj2k_encode path=encode_batch deinterleave_us=0 \
        mct_us=0 dwt_us=3 quantize_us=0 ht_encode_us=0 packetize_us=4 total_us=9 input_bytes=0 \
        codestream_bytes=0 block_count=0 dispatch_count=0 backend=Cpu stage_sum_us=7 \
        image_count=0 fused=none route_reason=none alloc_us=0 staging_us=0 submit_us=0 wait_us=0 \
        other_us=0";
    assert_eq!(rows, [decode, encode]);
}

#[test]
fn any_text_stays_one_value_of_one_line() {
    let rows = lines("1", || {
        let mut report = decode_report([u64::MAX; 10]);
        report.timing_error = Some("no clock;\ntry again".into());
        report.emit("a b\nparse_us=9\u{2028}\u{1b}é");
    });
    assert_eq!(rows.len(), 1);
    assert!(rows[0].contains(" path=a_b_parse_us_9__é parse_us="));
    assert!(rows[0].ends_with(" timing_error=no_clock;_try_again"));
    assert!(rows[0].split(' ').skip(1).all(|pair| pair.matches('=').count() == 1));
}

#[test]
fn each_switch_value_has_its_effect() {
    let twice = || (0..2).for_each(|_| DecodeReport::default().emit("decode"));
    let first_words = |value| -> Vec<String> {
        lines(value, twice).iter().map(|line| line.split(' ').next().unwrap().into()).collect()
    };
    for value in ["1", "true", "t", "yes", "y", "on", "enable", "enabled", " TRUE\t"] {
        assert_eq!(first_words(value), ["j2k_profile"; 2], "{value:?}");
    }
    for value in ["summary", "summaries", "aggregate", "aggregates", " Summary "] {
        assert_eq!(first_words(value), ["j2k_profile_summary"], "{value:?}");
    }
    for value in ["", " ", "0", "false", "f", "no", "n", "off", "disable", "disabled", "OFF"] {
        assert!(first_words(value).is_empty(), "{value:?}");
    }
    assert!(stderr_of(&[], twice).is_empty());
    let warning = lines("may\nbe", twice);
    assert_eq!(warning.len(), 1);
    assert!(
        ["warning", "enabled", "aggregates", "disabled"].iter().all(|w| warning[0].contains(w))
    );
}

#[test]
fn summaries_merge_threads_and_sort_their_lines_and_keys() {
    let summaries = lines("summary", || {
        EncodeReport::default().emit("encode");
        emit_parse("decode_batch", u64::MAX);
        emit_parse("decode_batch", u64::MAX);
        std::thread::scope(|scope| {
            for first in [1, 26, 51, 76] {
                scope.spawn(move || (first..first + 25).for_each(|us| emit_parse("decode", us)));
            }
        });
    });
    let heads = [
        "op=cpu_htj2k path=decode count=100 alloc_us_sum=0 alloc_us_avg=0 block_count_sum=0 c",
        "op=cpu_htj2k path=decode_batch count=2 ",
        "op=cpu_htj2k_encode path=encode count=1 ",
    ];
    assert_eq!(summaries.len(), heads.len());
    for (line, head) in summaries.iter().zip(heads) {
        assert!(line.starts_with(&format!("j2k_profile_summary codec=j2k {head}")), "{line}");
    }
    let (sums, percentiles) = summaries[0].split_once(" alloc_us_p50=").unwrap();
    assert!(sums.contains(" parse_us_sum=5050 parse_us_avg=50 "));
    assert!(percentiles.contains(" parse_us_p50=50 parse_us_p99=99 "));
    assert!(!percentiles.contains("_sum=") && !sums.contains("residency") && !sums.contains("gpu"));
    assert!(sums.split(' ').filter_map(|pair| pair.strip_suffix("_sum=0")).is_sorted());
}

#[test]
fn summaries_can_be_read_at_any_moment_and_a_flush_empties_them() {
    let summaries = lines("summary", || {
        emit_parse("decode", 7);
        assert_eq!(profile_summaries()[0].keys["parse_us"].p50, Some(7));
        emit_parse("decode", 8);
        assert_eq!(profile_summaries()[0].count, 2);
        flush_profile();
        assert!(profile_summaries().is_empty());
    });
    assert_eq!(summaries.len(), 1);
    assert!(summaries[0].contains(" parse_us_sum=15 parse_us_avg=7 "));
}

#[cfg(unix)]
#[test]
fn a_forked_child_starts_with_empty_summaries() {
    let summaries = lines("summary", || {
        emit_parse("decode", 100);
        crate::profiled::in_fork(|| assert!(profile_summaries().is_empty()));
        crate::profiled::in_fork(|| emit_parse("decode", 5));
    });
    assert_eq!(summaries.len(), 2);
    assert!(summaries[0].contains(" parse_us_sum=5 "));
    assert!(summaries[1].contains(" parse_us_sum=100 "));
}
