//! OpenJPEG, as an oracle and as the encoder of Part 1 files.

use std::ffi::CString;
use std::mem::zeroed;
use std::path::Path;

use openjpeg_sys::*;

use super::pixels::Plane;

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_encoded_bytes()).unwrap()
}

/// `None` if OpenJPEG refuses the file.
pub fn decode(path: &Path, reduce: u8) -> Option<Vec<Plane>> {
    decode_layers(path, reduce, 0)
}

/// Decodes a file that is in memory. `extension` says what kind it is.
pub fn decode_bytes(file: &[u8], extension: &str) -> Option<Vec<Plane>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file").with_extension(extension);
    std::fs::write(&path, file).unwrap();
    decode(&path, 0)
}

/// Decodes the first `layers` quality layers, or all of them if `layers` is 0.
pub fn decode_layers(path: &Path, reduce: u8, layers: u16) -> Option<Vec<Plane>> {
    let is_bare = path.extension().is_some_and(|extension| extension == "j2c");
    let format = if is_bare { CODEC_FORMAT::OPJ_CODEC_J2K } else { CODEC_FORMAT::OPJ_CODEC_JP2 };
    // SAFETY: the calls follow OpenJPEG's documented order, and the samples are copied out only
    // after a successful decode, before the image is destroyed.
    unsafe {
        let stream = opj_stream_create_default_file_stream(c_path(path).as_ptr(), 1);
        assert!(!stream.is_null(), "cannot open {}", path.display());
        let codec = opj_create_decompress(format);
        let mut parameters: opj_dparameters_t = zeroed();
        opj_set_default_decoder_parameters(&mut parameters);
        parameters.cp_reduce = reduce.into();
        parameters.cp_layer = layers.into();
        let mut image = std::ptr::null_mut();
        let decoded = opj_setup_decoder(codec, &mut parameters) != 0
            && opj_read_header(stream, codec, &mut image) != 0
            // Without this, a reduced image at an odd origin gets a surplus row and column.
            && opj_set_decode_area(codec, image, 0, 0, 0, 0) != 0
            && opj_decode(codec, stream, image) != 0;
        let planes = decoded.then(|| {
            let components = std::slice::from_raw_parts((*image).comps, (*image).numcomps as usize);
            let plane = |component: &opj_image_comp_t| Plane {
                width: component.w,
                height: component.h,
                bit_depth: component.prec as u8,
                signed: component.sgnd != 0,
                samples: (0..(component.w * component.h) as usize)
                    .map(|at| *component.data.add(at))
                    .collect(),
            };
            components.iter().map(plane).collect()
        });
        opj_image_destroy(image);
        opj_destroy_codec(codec);
        opj_stream_destroy(stream);
        planes
    }
}

/// Writes planes of one size as a bare Part 1 codestream of two layers.
pub fn encode(planes: &[Plane], levels: u8, lossy: bool, path: &Path) {
    encode_with(planes, levels, lossy, &[], |_| {}, path);
}

/// Like [`encode`], with `options` such as `PLT=YES`, and parameters that `adjust` changes.
pub fn encode_with(
    planes: &[Plane],
    levels: u8,
    lossy: bool,
    options: &[&std::ffi::CStr],
    adjust: impl FnOnce(&mut opj_cparameters_t),
    path: &Path,
) {
    let options: Vec<_> = options.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
    let describe = |plane: &Plane| opj_image_cmptparm_t {
        dx: 1,
        dy: 1,
        w: plane.width,
        h: plane.height,
        x0: 0,
        y0: 0,
        prec: plane.bit_depth.into(),
        bpp: plane.bit_depth.into(),
        sgnd: plane.signed.into(),
    };
    let mut components: Vec<_> = planes.iter().map(describe).collect();
    // SAFETY: the calls follow OpenJPEG's documented order, and each component's buffer was
    // allocated for the size of the plane that is copied into it.
    unsafe {
        let space = COLOR_SPACE::OPJ_CLRSPC_UNSPECIFIED;
        let image = opj_image_create(planes.len() as u32, components.as_mut_ptr(), space);
        assert!(!image.is_null());
        ((*image).x1, (*image).y1) = (planes[0].width, planes[0].height);
        for (index, plane) in planes.iter().enumerate() {
            (*(*image).comps.add(index))
                .data
                .copy_from(plane.samples.as_ptr(), plane.samples.len());
        }
        let mut parameters: opj_cparameters_t = zeroed();
        opj_set_default_encoder_parameters(&mut parameters);
        parameters.numresolution = i32::from(levels) + 1;
        parameters.irreversible = lossy.into();
        parameters.tcp_mct = (planes.len() >= 3).into();
        parameters.cp_disto_alloc = 1;
        parameters.tcp_numlayers = 2;
        parameters.tcp_rates[..2].copy_from_slice(&[10.0, 0.0]);
        adjust(&mut parameters);
        let codec = opj_create_compress(CODEC_FORMAT::OPJ_CODEC_J2K);
        let stream = opj_stream_create_default_file_stream(c_path(path).as_ptr(), 0);
        let encoded = !stream.is_null()
            && opj_setup_encoder(codec, &mut parameters, image) != 0
            && opj_encoder_set_extra_options(codec, options.as_ptr()) != 0
            && opj_start_compress(codec, image, stream) != 0
            && opj_encode(codec, stream) != 0
            && opj_end_compress(codec, stream) != 0;
        assert!(encoded, "OpenJPEG could not write {}", path.display());
        opj_stream_destroy(stream);
        opj_destroy_codec(codec);
        opj_image_destroy(image);
    }
}
