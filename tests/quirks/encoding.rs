//! What the encoder keeps of what it is given, and what it warns of.

use htscope::{
    Backend, ColourSpace, ContainerKind, Encoded, Encoder, EncoderOptions, Layout, Picture,
    PixelFormat, Pixels, Presentation, Rate,
};

use crate::assert_warns;
use crate::support::command::Sandbox;
use crate::support::{backends, decoder};

fn encoded(options: EncoderOptions, pixels: &Pixels) -> Encoded {
    Encoder::new(options).unwrap().encode(pixels).unwrap()
}

fn on_cpu(container: ContainerKind) -> EncoderOptions {
    EncoderOptions::default().backend(Backend::Cpu).container(container)
}

#[test]
fn grey_channels_come_back_as_grey() {
    for (channels, alpha) in [(3, false), (3, true), (4, false), (5, true)] {
        let format = PixelFormat::new(4, 4, channels, 8, false, Layout::Interleaved);
        let samples = Vec::from_iter(0..16 * channels as u8);
        let pixels = Pixels::new(format, &samples).unwrap().grey(true).alpha(alpha);
        let file = encoded(on_cpu(ContainerKind::Jph), &pixels);
        let image = decoder(Backend::Cpu).decode(&*file).unwrap();
        let presentation = Presentation::of(&file).unwrap();
        let picture = Picture::new(&image, &presentation).unwrap();
        assert_eq!(
            (picture.colour_space(), picture.alpha().is_some()),
            (&ColourSpace::Grey, alpha)
        );
        assert!(picture.warnings().is_empty() && picture.to_image().unwrap().as_bytes() == samples);
        assert_warns(
            encoded(on_cpu(ContainerKind::Codestream), &pixels).warnings(),
            &["grey"],
            "bare",
        );
    }

    let sandbox = Sandbox::with(&[]);
    let header = "P7\nWIDTH 1\nHEIGHT 1\nDEPTH 3\nMAXVAL 255\nTUPLTYPE GRAYSCALE\nENDHDR\n";
    sandbox.write("in.pam", &[header.as_bytes(), &[1, 2, 3]].concat());
    for line in ["encode in.pam -o a.jph", "decode a.jph -o a.tif", "encode a.tif -o b.jph"] {
        sandbox.run(&format!("{line} --backend cpu")).succeeds();
    }
    assert_eq!(
        Presentation::of(&sandbox.read("b.jph")).unwrap().colour_space(),
        &ColourSpace::Grey
    );
}

#[test]
fn a_profile_that_cannot_be_carried_is_told_of() {
    let pixel = || Pixels::new(PixelFormat::new(1, 1, 1, 8, false, Layout::Planar), &[9]).unwrap();
    let huge = vec![0; (128 << 20) + 1];
    for (container, profile, words) in [
        (ContainerKind::Jph, &huge[..200], &[][..]),
        (ContainerKind::Jph, &huge, &["128 MiB"]),
        (ContainerKind::Codestream, &huge[..200], &["ICC"]),
    ] {
        let file = encoded(on_cpu(container), &pixel().icc_profile(profile));
        assert_warns(file.warnings(), words, "the file");
        assert!(file.len() < 1000);
    }
}

#[test]
fn lossy_coding_warns_of_samples_that_use_little_of_their_depth() {
    let quality = Rate::Quality(85);
    // The last sample is the only one that is not 0.
    let cases = [
        (quality, 16, true, 3071, Some(13)),
        (quality, 16, true, -2048, Some(12)),
        (Rate::Step(0.01), 16, false, 4095, Some(12)),
        (quality, 12, false, 255, Some(8)),
        (quality, 16, true, -4097, None),
        (quality, 16, false, 8192, None),
        (quality, 12, false, 4095, None),
        (quality, 16, false, 0, None),
        (Rate::Lossless, 16, false, 4095, None),
        (Rate::BitsPerPixel(4.0), 16, false, 4095, None),
    ];
    for backend in backends() {
        for (rate, depth, signed, last, used) in cases {
            for layout in [Layout::Planar, Layout::Interleaved] {
                let mut samples = vec![0i16; 40 * 30 * 3];
                samples[40 * 30 * 3 - 1] = last;
                let format = PixelFormat::new(40, 30, 3, depth, signed, layout);
                let pixels = Pixels::new(format, bytemuck::cast_slice(&samples)).unwrap();
                let file = encoded(EncoderOptions::default().backend(backend).rate(rate), &pixels);
                let words = used.map(|used| format!("only {used} of their {depth} bits"));
                assert_warns(file.warnings(), words.as_deref().as_slice(), &format!("{last}"));
            }
        }
    }

    let sandbox = Sandbox::with(&[]);
    sandbox.write("dark.pgm", b"P5 2 1 65535 \x0F\xFF\0\0");
    let said = sandbox.run("encode --backend cpu dark.pgm -o a.jph --quality 85").succeeds().stderr;
    assert!(
        said.starts_with("warning: dark.pgm: the samples use only 12") && said.contains("--qstep")
    );
}
