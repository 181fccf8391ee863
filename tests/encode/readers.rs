//! Picture files through the command: other programs' files, our own, and damaged ones.

use std::path::PathBuf;

use crate::decode;
use crate::support::cases::named;
use crate::support::command::{Outcome, Sandbox};
use crate::support::pixels::{Plane, Random};
use crate::support::{check_each, compare, testdata_folder};

/// The names and paths in a folder of `testdata/pictures`.
fn pictures(folder: &str) -> Vec<(String, PathBuf)> {
    let entries = testdata_folder().join("pictures").join(folder).read_dir().unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths
        .into_iter()
        .map(|path| (path.file_name().unwrap().to_str().unwrap().into(), path))
        .collect()
}

fn sandbox_with(folder: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    for (name, path) in pictures(folder) {
        sandbox.write(format!("in/{name}"), &std::fs::read(path).unwrap());
    }
    sandbox
}

/// The picture that a name such as `lzw.19x21x3.u8.tif` stands for: see `scripts/devtools/pictures.py`.
fn ramp(name: &str) -> Vec<Plane> {
    let [_, size, depth, _] = name.split('.').collect::<Vec<_>>()[..] else { panic!("{name}") };
    let size: Vec<u32> = size.split('x').map(|length| length.parse().unwrap()).collect();
    let (width, height) = (size[0], size[1]);
    let (signed, bit_depth) = (depth.starts_with('i'), depth[1..].parse::<u8>().unwrap());
    let plane = |channel| {
        let level = |at| at % width * 1543 + at / width * 1291 + channel * 2903;
        let sample =
            |at| (level(at) >> (16 - bit_depth)) as i32 - (i32::from(signed) << (bit_depth - 1));
        Plane {
            width,
            height,
            bit_depth,
            signed,
            samples: (0..width * height).map(sample).collect(),
        }
    };
    (0..size[2]).map(plane).collect()
}

#[test]
fn files_of_other_programs_keep_every_sample() {
    let sandbox = sandbox_with("ramps");
    sandbox.run("encode in -o out").succeeds();
    let failures: Vec<_> = (pictures("ramps").into_iter())
        .filter_map(|(name, _)| {
            let output = sandbox.path(format!("out/{name}")).with_extension("jph");
            let peak = if name.starts_with("tiff-jpeg") { 6 } else { 0 };
            compare(&decode(&sandbox.read(output)), &ramp(&name), peak).err().map(|why| (name, why))
        })
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

/// A file's name is the words of its refusal.
#[test]
fn what_cannot_be_kept_is_refused_by_name() {
    let sandbox = sandbox_with("refused");
    for (name, _) in pictures("refused") {
        std::fs::rename(sandbox.path(format!("in/{name}")), sandbox.path("input")).unwrap();
        let words = name.split('.').next().unwrap().replace('_', " ");
        sandbox.run("encode input -o out.jph").fails_with(&words);
    }
    assert!(!sandbox.path("out.jph").exists());
}

#[test]
fn icc_profiles_and_alpha_are_carried_or_their_loss_is_told() {
    let sandbox = sandbox_with("ramps");
    let with_profiles = pictures("ramps").into_iter().filter(|(name, _)| name.contains("-icc."));
    let profile: Vec<u8> = [0; 16].into_iter().chain(*b"RGB ").chain(0..251).collect();
    let holds = |name, part: &[u8]| sandbox.read(name).windows(part.len()).any(|it| it == part);
    let mut count = 0;
    for (name, _) in with_profiles {
        assert_eq!(sandbox.run(&format!("encode in/{name} -o out.jph")).succeeds().stderr, "");
        sandbox.run("decode out.jph -o back.tif").succeeds();
        sandbox.run("decode out.jph -o back.pam").succeeds();
        assert!(holds("back.tif", &profile) && holds("back.pam", b"RGB_ALPHA"), "{name}");
        let said = sandbox.run(&format!("encode in/{name} -o out.j2c")).succeeds().stderr;
        assert!(said.starts_with("notice: ") && said.contains("ICC profile"), "{said}");
        count += 1;
    }
    assert_eq!(count, 2);
}

#[test]
fn depth_and_sign_come_back_from_our_own_files() {
    let uniform = "grey1 grey3 grey8 grey9 grey12 grey16 grey4-signed grey8-signed grey12-signed \
        grey16-signed rgb8-tile64 rgb12 rgb10-signed noise-rgb16 grey-alpha8 rgba16";
    for (extension, more) in [
        ("png", "mixed-depths mixed-signs"),
        ("npy", "mixed-depths mixed-signs"),
        ("pgx", "mixed-depths mixed-signs yuv420 yuv422-10bit"),
        ("tif", ""),
        ("pam", ""),
    ] {
        check_each(uniform.split_whitespace().chain(more.split_whitespace()).map(named), |case| {
            let sandbox = Sandbox::with(&[&case.name]);
            sandbox.run(&format!("decode {} -o x.{extension}", case.file_name())).succeeds();
            assert_eq!(
                sandbox.run(&format!("encode x.{extension} -o x.jph")).succeeds().stderr,
                ""
            );
            let compared = compare(&decode(&sandbox.read("x.jph")), &case.original(), 0);
            Ok(compared.map_err(|why| format!("through {extension}, {why}"))?)
        });
    }
}

#[test]
fn text_headers_are_read_as_people_write_them() {
    // The file; then its depth, negative if signed; then its samples, component by component.
    let files: [(&[u8], i8, &[i32]); 17] = [
        (b"P1\n# comment\n3 1\n011", 1, &[1, 0, 0]),
        (b"P2 2 1 1000\r\n0007\t1000", 10, &[7, 1000]),
        (b"P3#a\r1#b\n1 15 1 2 #c\n 3\n", 4, &[1, 2, 3]),
        (b"P4\n3 2\n\xBF\x40", 1, &[0, 1, 0, 1, 0, 1]),
        (b"P5\n2 1\n255\n\n#", 8, &[10, 35]),
        (b"P5\r2 1\r255\r\n ", 8, &[10, 32]),
        (b"P5\r\n2 1\r\n255\r\n\r\n", 8, &[13, 10]),
        (b"P5\r\n2 1\r\n255\r\nab\r\n", 8, &[97, 98]),
        (b"P5 2 1 255 \nab", 8, &[97, 98]),
        (b"P5 2 1 255# comment\nab\n", 8, &[97, 98]),
        (b"P6 1 1 256 \x01\0\0\x02\0\x03", 9, &[256, 2, 3]),
        (
            b"P7\r\nHEIGHT 1\r\n#\r\nWIDTH 1\r\nDEPTH 2\r\nMAXVAL 3\r\nENDHDR\r\n\x01\x03",
            2,
            &[1, 3],
        ),
        (b"PG ML 4 2 1\n\x0A\x0F", 4, &[10, 15]),
        (b"PG ML - 4 2 1\r\n\xF8\x07", -4, &[-8, 7]),
        (b"PG LM +12 1 1\n\x01\x02", 12, &[513]),
        (b"PG\tML\t-16 1 1\n\xFF\xFE", -16, &[-2]),
        (b"PG ML +20 1 1\n\0\x0F\0\x01", 20, &[0xF_0001]),
    ];
    let sandbox = Sandbox::with(&[]);
    for (file, depth, samples) in files {
        sandbox.write("input", file);
        sandbox.run("encode input -o out.j2c").succeeds();
        let planes = decode(&sandbox.read("out.j2c"));
        let actual: Vec<_> = planes.iter().flat_map(|plane| plane.samples.clone()).collect();
        assert_eq!(
            (planes[0].bit_depth, planes[0].signed, &actual[..]),
            (depth.unsigned_abs(), depth < 0, samples),
            "{}",
            file.escape_ascii()
        );
    }
    let refused: [(&[u8], &str); 9] = [
        (b"P5 1 1 100\n\x65", "maxval of 100"),
        (b"P2 1 1 255 256", "maxval of 255"),
        (b"P2 1 1 65536 0", "maxval over 65535"),
        (b"P5 0 1 255\n", "is empty"),
        (b"P5 2 2 255\nabc", "cut short"),
        (b"P5 1 1 255\naP5 1 1 255\nb", "several images"),
        (b"Pf\n1 1\n-1.0\n\0\0\0\0", "a PFM picture"),
        (b"PG ML +4 1 1\n\x10", "4 bits"),
        (b"PG ML +33 1 1\n\0\0\0\0\0", "33-bit"),
    ];
    for (file, words) in refused {
        sandbox.write("input", file);
        sandbox.run("encode input -o out.j2c").fails_with(words);
    }
}

#[test]
fn damaged_files_fail_alone_and_never_panic() {
    let copies: u32 = std::env::var("HTSCOPE_MUTATIONS").map_or(40, |n| n.parse().unwrap());
    let (sandbox, mut random, mut count) = (Sandbox::with(&[]), Random(3), 0);
    for (name, path) in pictures("ramps") {
        let original = std::fs::read(path).unwrap();
        let extension = name.rsplit('.').next().unwrap();
        for copy in 0..copies {
            let (mut file, length) = (original.clone(), original.len() as u32);
            for _ in 0..=copy % 3 {
                // Headers lie at one end or the other.
                let offset = random.below(length.min(if copy % 2 == 0 { 260 } else { length }));
                let at = if random.below(2) == 0 { offset } else { length - 1 - offset };
                file[at as usize] = [0, 1, 0xFF, random.below(256) as u8][random.below(4) as usize];
            }
            if copy % 8 == 0 {
                file.truncate(random.below(length) as usize);
            }
            sandbox.write(format!("in/{name}-{copy}.{extension}"), &file);
            count += 1;
        }
    }
    let mut command = sandbox.command("encode in -o out --backend cpu --max-memory 16M --levels 1");
    let Outcome { status, stderr, .. } = Outcome::of(&mut command);
    let is_ours = |line: &&str| line.starts_with("error: ") || line.starts_with("notice: ");
    let foreign: Vec<_> = stderr.lines().filter(|line| !is_ours(line)).collect();
    assert_eq!((status, foreign), (Some(1), Vec::new()));
    let errors = stderr.lines().filter(|line| line.starts_with("error: ")).count();
    assert_eq!(errors + sandbox.list("out").len(), count);
}
