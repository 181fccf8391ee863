//! The files of `testdata/`: their pixels, and how each was coded.

use htscope::{Layout, PixelFormat};

use super::pixels::{Pattern, Plane};

#[derive(Debug, Clone, Copy)]
pub struct ComponentSpec {
    pub bit_depth: u8,
    pub signed: bool,
    pub subsampling: [u32; 2],
}

#[derive(Debug, Clone)]
pub struct Case {
    pub name: String,
    pub size: [u32; 2],
    pub origin: [u32; 2],
    pub components: Vec<ComponentSpec>,
    pub pattern: Pattern,
    pub levels: u8,
    /// The base quantisation step of a lossy file.
    pub qstep: Option<f64>,
    /// Further flags of `ojph_compress`.
    pub flags: String,
}

pub fn case(name: impl Into<String>, size: [u32; 2], components: usize, bit_depth: u8) -> Case {
    Case {
        name: name.into(),
        size,
        origin: [0, 0],
        components: vec![
            ComponentSpec { bit_depth, signed: false, subsampling: [1, 1] };
            components
        ],
        pattern: Pattern::Scene,
        levels: 5,
        qstep: None,
        flags: String::new(),
    }
}

impl Case {
    fn pattern(self, pattern: Pattern) -> Self {
        Self { pattern, ..self }
    }

    fn levels(self, levels: u8) -> Self {
        Self { levels, ..self }
    }

    fn origin(self, origin: [u32; 2]) -> Self {
        Self { origin, ..self }
    }

    fn flags(self, flags: impl Into<String>) -> Self {
        Self { flags: flags.into(), ..self }
    }

    fn lossy(self, qstep: f64) -> Self {
        Self { qstep: Some(qstep), ..self }
    }

    fn signed(mut self) -> Self {
        self.components.iter_mut().for_each(|component| component.signed = true);
        self
    }

    fn chroma(mut self, subsampling: [u32; 2]) -> Self {
        self.components[1..].iter_mut().for_each(|component| component.subsampling = subsampling);
        self
    }

    fn depths(mut self, depths: [(u8, bool); 3]) -> Self {
        for (component, depth) in self.components.iter_mut().zip(depths) {
            (component.bit_depth, component.signed) = depth;
        }
        self
    }

    /// This case without loss, and the same with the 9/7 wavelet.
    fn both_ways(self) -> [Self; 2] {
        let lossy = Self { name: format!("{}-lossy", self.name), ..self.clone() };
        [self, lossy.lossy(0.01)]
    }

    pub fn is_boxed(&self) -> bool {
        self.name.ends_with("boxed")
    }

    pub fn is_part1(&self) -> bool {
        self.name.starts_with("part1")
    }

    pub fn is_refined(&self) -> bool {
        self.name.starts_with("refined")
    }

    /// The original as the encoder takes it, for a case whose origin is 0, 0.
    pub fn planar(&self) -> (PixelFormat, Vec<u8>) {
        let ([width, height], count) = (self.size, self.components.len());
        let mut format = PixelFormat::new(width, height, count, 8, false, Layout::Planar);
        for (index, spec) in self.components.iter().enumerate() {
            format = format.subsampled(index, spec.subsampling.map(|step| step as u8));
            let component = &mut format.components[index];
            (component.bit_depth, component.signed) = (spec.bit_depth, spec.signed);
        }
        let samples = self.original().into_iter().flat_map(|plane| plane.samples);
        let bytes = match format.bytes_per_sample() {
            1 => samples.map(|sample| sample as u8).collect(),
            _ => samples.flat_map(|sample| (sample as u16).to_ne_bytes()).collect(),
        };
        (format, bytes)
    }

    pub fn file_name(&self) -> String {
        format!("{}.{}", self.name, if self.is_boxed() { "jph" } else { "j2c" })
    }

    /// The pixels that were encoded.
    pub fn original(&self) -> Vec<Plane> {
        let plane = |(index, &ComponentSpec { bit_depth, signed, subsampling })| {
            let [width, height] = [0, 1].map(|axis| {
                let (start, step) = (self.origin[axis], subsampling[axis]);
                (start + self.size[axis]).div_ceil(step) - start.div_ceil(step)
            });
            let offset = i32::from(signed) << (bit_depth - 1);
            let sample =
                |at| self.pattern.sample(at % width, at / width, index, bit_depth) - offset;
            Plane {
                width,
                height,
                bit_depth,
                signed,
                samples: (0..width * height).map(sample).collect(),
            }
        };
        (0..).zip(&self.components).map(plane).collect()
    }
}

/// The files made by OpenJPH, and the refined ones.
pub fn ht_cases() -> Vec<Case> {
    [samples(), sizes(), layouts(), extremes(), refined_cases()].concat()
}

/// Files with SigProp and MagRef passes, which only our own encoder writes.
pub fn refined_cases() -> Vec<Case> {
    let noise = |name, size, bits| case(name, size, 1, bits).pattern(Pattern::Noise).levels(1);
    vec![
        case("refined-rgb8", [200, 150], 3, 8).lossy(0.01),
        case("refined-grey12-signed", [67, 45], 1, 12).signed().levels(3).lossy(0.002),
        case("refined-yuv420", [66, 50], 3, 8).chroma([2, 2]).levels(2).lossy(0.01),
        noise("refined-noise16", [70, 37], 16).lossy(0.0001),
        // Whole blocks of small values, where SigProp has the most to do.
        noise("refined-sparse", [130, 131], 8).lossy(0.2),
    ]
}

/// The files made by OpenJPEG.
pub fn part1_cases() -> Vec<Case> {
    let rgb = case("part1-rgb8", [67, 45], 3, 8).levels(3).both_ways();
    [&rgb[..], &[case("part1-grey12-signed", [40, 33], 1, 12).signed().levels(2)]].concat()
}

pub fn named(name: &str) -> Case {
    let mut all = ht_cases().into_iter().chain(part1_cases());
    all.find(|case| case.name == name).unwrap_or_else(|| panic!("no case is named {name}"))
}

fn samples() -> Vec<Case> {
    let mut cases = vec![
        case("rgb8-lossless", [256, 256], 3, 8),
        case("rgb8-lossy", [256, 256], 3, 8).lossy(0.02),
        case("rgb8-tile64", [64, 64], 3, 8),
        case("rgb8-boxed", [53, 41], 3, 8),
        case("rgb8-no-colour-transform", [35, 29], 3, 8).flags("-colour_trans false"),
        case("grey-alpha8", [35, 29], 2, 8),
        case("mixed-depths", [35, 29], 3, 8).depths([(5, false), (12, false), (8, false)]),
        case("mixed-signs", [35, 29], 3, 8).depths([(16, false), (7, true), (8, false)]),
    ];
    cases.extend((1..=16).map(|bits| case(format!("grey{bits}"), [37, 27], 1, bits).levels(3)));
    let pairs = [
        case("rgba8", [45, 35], 4, 8),
        case("rgba16", [25, 19], 4, 16),
        case("rgb12", [35, 29], 3, 12),
        case("rgb16", [35, 29], 3, 16),
        case("rgb10-signed", [35, 29], 3, 10).signed(),
        case("grey4-signed", [37, 27], 1, 4).signed(),
        case("grey8-signed", [37, 27], 1, 8).signed(),
        case("grey12-signed", [37, 27], 1, 12).signed(),
        case("grey16-signed", [70, 66], 1, 16).signed(),
        case("yuv420", [66, 50], 3, 8).chroma([2, 2]),
        case("yuv422-10bit", [51, 33], 3, 10).chroma([2, 1]),
        case("yuv420-offset", [46, 40], 3, 8)
            .chroma([2, 2])
            .origin([3, 5])
            .flags("-tile_size {32,24}"),
    ];
    cases.extend(pairs.into_iter().flat_map(Case::both_ways));
    cases
}

fn sizes() -> Vec<Case> {
    let noise = |name: String, size| case(name, size, 1, 8).pattern(Pattern::Noise);
    let sizes = [[1, 1], [2, 2], [3, 5], [1, 70], [70, 1], [2, 131], [131, 2], [17, 15]];
    let by_size = sizes.map(|size| noise(format!("size-{}x{}", size[0], size[1]), size));
    // A lone sample at an odd position is a high-pass one.
    let at_odd_origin = [[1, 1], [2, 3], [1, 9]]
        .map(|size| noise(format!("size-{}x{}-odd-origin", size[0], size[1]), size).origin([5, 3]));
    let by_levels = (0..=6).map(|n| case(format!("levels{n}"), [71, 67], 1, 8).levels(n));
    by_size.into_iter().chain(at_odd_origin).chain(by_levels).flat_map(Case::both_ways).collect()
}

fn layouts() -> Vec<Case> {
    let rgb = |name: &str| case(name, [67, 45], 3, 8).levels(3);
    let blocks = |[across, down]: [u32; 2], size| {
        let flags = format!("-block_size {{{across},{down}}}");
        case(format!("blocks-{across}x{down}"), size, 1, 8).levels(1).flags(flags)
    };
    let pairs = [
        rgb("offset").origin([13, 7]),
        rgb("tiles").flags("-tile_size {32,32}"),
        rgb("tiles-offset").origin([13, 7]).flags("-tile_size {33,17} -tile_offset {5,2}"),
        // At the lowest level, the first tile starts at an odd column. If a kernel mirrors a column into
        // the wrong subband, it then reads before the start of device memory.
        case("tiles33-offset", [140, 75], 1, 8).origin([7, 5]).flags("-tile_size {33,33}"),
        case("tiles-tiny", [13, 11], 1, 8).levels(2).flags("-tile_size {3,3}"),
        blocks([4, 4], [45, 35]),
        blocks([32, 32], [99, 71]),
        blocks([128, 32], [270, 70]),
        blocks([1024, 4], [2070, 10]),
        blocks([4, 1024], [10, 2070]),
    ];
    let mut cases: Vec<_> = pairs.into_iter().flat_map(Case::both_ways).collect();
    cases.extend([
        rgb("tile-parts")
            .flags("-tile_size {40,40} -tileparts RC -prog_order LRCP -tlm_marker true"),
        rgb("precincts").flags("-precincts {4,4},{8,16},{32,8},{16,16} -block_size {8,8}"),
    ]);
    cases.extend(["LRCP", "RLCP", "RPCL", "PCRL", "CPRL"].map(|order| {
        let layout = "-tile_size {50,30} -tile_offset {1,3} -precincts {8,8},{16,8},{16,16}";
        let flags = format!("-prog_order {order} {layout}");
        rgb(&format!("order-{}", order.to_lowercase())).chroma([2, 1]).origin([6, 9]).flags(flags)
    }));
    cases
}

fn extremes() -> Vec<Case> {
    let patterns = [Pattern::Black, Pattern::White, Pattern::Checkerboard, Pattern::Noise];
    let at_both_depths = |pattern| {
        let name = format!("{pattern:?}").to_lowercase();
        [
            case(format!("{name}-rgb8"), [41, 34], 3, 8).pattern(pattern),
            case(format!("{name}-rgb16"), [23, 18], 3, 16).pattern(pattern),
        ]
    };
    let mut cases: Vec<_> =
        patterns.into_iter().flat_map(at_both_depths).flat_map(Case::both_ways).collect();
    // Whole 64x64 blocks with the longest codewords.
    cases.push(case("noise-grey16", [130, 128], 1, 16).pattern(Pattern::Noise).levels(1));
    cases.push(
        case("noise-grey16-fine-step", [40, 30], 1, 16).pattern(Pattern::Noise).lossy(0.00001),
    );
    cases
}
