//! The ways in which pixels can be handed to the encoder.

use htscope::{Backend, DeviceBuffer, Encoder, ErrorKind, Layout, PixelFormat, Pixels, Strided};

use crate::support::cases::{Case, ht_cases, named};
use crate::support::{backends, check_each, compare, decoder, has_cuda, read};
use crate::{decode, encode, on};

/// Outside every depth that has a range to check.
const PADDING: u8 = 0xA5;

#[derive(Debug, Clone, Copy)]
pub enum Arrangement {
    Planar,
    /// Planar all the same, if the components differ in size.
    Interleaved,
    /// With gaps between samples and after rows.
    Strided,
}

impl Arrangement {
    pub const ALL: [Self; 3] = [Self::Planar, Self::Interleaved, Self::Strided];

    pub fn with_pixels<T>(
        self,
        case: &Case,
        consume: impl FnOnce(Pixels) -> htscope::Result<T>,
    ) -> htscope::Result<T> {
        let (mut format, planar) = case.planar();
        let bytes = format.bytes_per_sample();
        let mut rest = &planar[..];
        let planes: Vec<&[u8]> = (format.components.iter())
            .map(|it| rest.split_off(..(it.width * it.height) as usize * bytes).unwrap())
            .collect();
        match self {
            Self::Interleaved if format.components.iter().all(|it| it.subsampling == [1, 1]) => {
                let starts = (0..planes[0].len()).step_by(bytes);
                let pixels =
                    starts.flat_map(|at| planes.iter().flat_map(move |p| &p[at..][..bytes]));
                format.layout = Layout::Interleaved;
                consume(Pixels::new(format, &pixels.copied().collect::<Vec<_>>())?)
            }
            Self::Planar | Self::Interleaved => consume(Pixels::new(format, &planar)?),
            Self::Strided => {
                let spread = |(index, plane): (usize, &&[u8])| {
                    let (width, step) = (format.components[index].width as usize, 1 + index % 3);
                    let row_stride = width * step + 5;
                    let mut buffer = Vec::new();
                    for (at, sample) in plane.chunks(bytes).enumerate() {
                        buffer
                            .resize((at / width * row_stride + at % width * step) * bytes, PADDING);
                        buffer.extend(sample);
                    }
                    (buffer, row_stride, step)
                };
                let buffers: Vec<_> = planes.iter().enumerate().map(spread).collect();
                let views =
                    buffers.iter().map(|(buffer, row, step)| Strided::new(buffer, *row, *step));
                consume(Pixels::strided(format, &views.collect::<Vec<_>>())?)
            }
        }
    }
}

#[test]
fn the_arrangement_in_memory_does_not_change_the_file() {
    let names = ["grey5", "rgb8-tile64", "rgba16", "rgb10-signed", "yuv420", "mixed-signs"];
    for backend in backends() {
        for case in names.map(named) {
            let files = Arrangement::ALL.map(|arrangement| {
                let encode = |pixels: Pixels| Encoder::new(on(backend))?.encode(pixels);
                arrangement.with_pixels(&case, encode).unwrap().to_vec()
            });
            assert!(files.iter().all(|file| *file == files[0]), "{} on {backend:?}", case.name);
        }
    }
}

#[test]
fn decoded_images_encode_again_in_one_batch_origins_and_all() {
    let cases: Vec<_> = ht_cases().into_iter().filter(|case| case.qstep.is_none()).collect();
    let mut decoder = decoder(Backend::Cpu);
    let images: Vec<_> = cases.iter().map(|case| decoder.decode(&read(case)).unwrap()).collect();
    for backend in backends() {
        let files = Encoder::new(on(backend)).unwrap().encode_batch(&images);
        let mut pairs = files.into_iter().zip(&images);
        check_each(cases.clone(), |_| {
            let (file, image) = pairs.next().unwrap();
            let is_same = decoder.decode(&file?[..])? == *image;
            if is_same { Ok(()) } else { Err(format!("it changed on {backend:?}").into()) }
        });
    }
}

#[test]
fn pixels_on_the_device_give_the_same_file_as_on_the_host() {
    if !has_cuda() {
        return;
    }
    let (mut decoder, mut encoder) =
        (decoder(Backend::Cuda), Encoder::new(on(Backend::Cuda)).unwrap());
    check_each(["rgb8-lossless", "grey16-signed", "yuv420", "rgba16"].map(named), |case| {
        let surface = decoder.decode_to_device(&read(case))?;
        let (format, length) = (surface.format().clone(), surface.format().byte_len() as usize);
        // SAFETY: the surface outlives the buffer, and nothing writes to it.
        let buffer =
            unsafe { DeviceBuffer::from_raw(surface.device_ptr(), length, std::ptr::null_mut()) };
        let expected = encode(case, on(Backend::Cpu));
        for file in
            encoder.encode_batch([Pixels::from(&surface), Pixels::on_device(format, &buffer)?])
        {
            assert!(file?[..] == expected, "{}", case.name);
        }
        Ok(())
    });
}

#[test]
fn a_sample_outside_its_depth_fails_alone() {
    let good = named("rgb12");
    let (format, bytes) = good.planar();
    let mut too_bright = bytes.clone();
    too_bright.last_chunk_mut().map(|last| *last = 4096u16.to_ne_bytes()).unwrap();
    let signed = PixelFormat::new(2, 1, 1, 4, true, Layout::Planar);
    for backend in backends() {
        let results = Encoder::new(on(backend)).unwrap().encode_batch([
            Pixels::new(format.clone(), &too_bright).unwrap(),
            Pixels::new(format.clone(), &bytes).unwrap(),
            Pixels::new(signed.clone(), &[7, -9i8 as u8]).unwrap(),
        ]);
        let kinds: Vec<_> = results.iter().map(|it| it.as_ref().err().map(|e| e.kind())).collect();
        assert_eq!(kinds, [Some(ErrorKind::InvalidRequest), None, Some(ErrorKind::InvalidRequest)]);
        compare(&decode(results[1].as_ref().unwrap()), &good.original(), 0).unwrap();
    }
}

#[test]
fn impossible_buffers_and_formats_are_errors() {
    let format =
        |width, count, bits| PixelFormat::new(width, 4, count, bits, false, Layout::Planar);
    let bytes = [0; 64];
    let attempts = [
        Pixels::new(format(17, 1, 8), &bytes),
        Pixels::new(format(0, 1, 8), &[]),
        Pixels::new(format(4, 0, 8), &[]),
        Pixels::new(format(16, 1, 0), &bytes),
        Pixels::new(format(8, 1, 17), &bytes),
        Pixels::new(format(u32::MAX, 3, 16), &bytes),
        Pixels::new(format(16, 1, 8).subsampled(0, [0, 1]), &bytes),
        Pixels::strided(format(4, 2, 8), &[Strided::new(&bytes, 4, 1)]),
        Pixels::strided(format(4, 1, 8), &[Strided::new(&bytes, 21, 1)]),
        Pixels::strided(format(4, 1, 8), &[Strided::new(&bytes, usize::MAX, usize::MAX)]),
    ];
    let mut encoder = Encoder::new(on(Backend::Cpu)).unwrap();
    for (index, pixels) in attempts.into_iter().enumerate() {
        assert!(pixels.and_then(|pixels| encoder.encode(pixels)).is_err(), "attempt {index}");
    }
}
