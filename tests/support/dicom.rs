//! Wraps codestreams in a DICOM file.

const UNDEFINED: [u8; 4] = [0xFF; 4];
const ITEM: u32 = 0xFFFE_E000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Table {
    None,
    Basic,
    Extended,
    /// A basic offset table whose entries do not point at the items.
    Wrong,
}

#[derive(Clone)]
pub struct Dicom {
    pub transfer_syntax: &'static str,
    pub frames: Vec<Vec<u8>>,
    pub stated_frames: usize,
    /// The longest fragment to cut a frame into. It must be even.
    pub fragment_bytes: usize,
    pub table: Table,
    /// The encoded elements of group 0028, other than the number of frames.
    pub image_elements: Vec<u8>,
    /// The length of a private element that states no value representation.
    pub private_bytes: usize,
}

fn tag_bytes(tag: u32) -> [u8; 4] {
    tag.rotate_left(16).to_le_bytes()
}

fn padded(value: &[u8]) -> Vec<u8> {
    [value, &[0][..value.len() % 2]].concat()
}

/// An item, a delimiter, or an element that states no value representation.
fn implicit(tag: u32, value: &[u8]) -> Vec<u8> {
    let value = padded(value);
    [&tag_bytes(tag)[..], &(value.len() as u32).to_le_bytes(), &value].concat()
}

pub fn element(tag: u32, representation: &[u8; 2], value: &[u8]) -> Vec<u8> {
    let value = padded(value);
    let length = match representation[0] {
        b'O' => [&[0; 2][..], &(value.len() as u32).to_le_bytes()].concat(),
        _ => (value.len() as u16).to_le_bytes().to_vec(),
    };
    [&tag_bytes(tag)[..], representation, &length, &value].concat()
}

pub fn numbers(tag: u32, representation: &[u8; 2], values: &[u16]) -> Vec<u8> {
    element(tag, representation, &Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes())))
}

fn delimited(tag: u32, representation: &[u8; 2], items: &[u8]) -> Vec<u8> {
    let end = implicit(0xFFFE_E0DD, &[]);
    [&tag_bytes(tag)[..], representation, &[0; 2], &UNDEFINED, items, &end].concat()
}

fn delimited_item(elements: &[u8]) -> Vec<u8> {
    [&tag_bytes(ITEM)[..], &UNDEFINED, elements, &implicit(0xFFFE_E00D, &[])].concat()
}

impl Dicom {
    pub fn new(frames: &[Vec<u8>]) -> Self {
        Self {
            transfer_syntax: "1.2.840.10008.1.2.4.201",
            frames: frames.to_vec(),
            stated_frames: frames.len(),
            fragment_bytes: 1 << 30,
            table: Table::None,
            image_elements: Vec::new(),
            private_bytes: 2,
        }
    }

    pub fn described(mut self, photometric: &str, bits_stored: u16, signed: bool) -> Self {
        self.image_elements.extend(element(0x0028_0004, b"CS", photometric.as_bytes()));
        self.image_elements.extend(numbers(0x0028_0101, b"US", &[bits_stored]));
        self.image_elements.extend(numbers(0x0028_0103, b"US", &[signed.into()]));
        self
    }

    /// The file. It also has a private sequence and an icon, each with elements that could mislead a
    /// reader.
    pub fn bytes(&self) -> Vec<u8> {
        let (mut items, mut starts) = (Vec::new(), Vec::new());
        for frame in &self.frames {
            starts.push(items.len() as u64);
            items.extend(frame.chunks(self.fragment_bytes).flat_map(|piece| implicit(ITEM, piece)));
        }
        let basic: Vec<_> = match self.table {
            Table::Basic => starts.iter().flat_map(|&at| (at as u32).to_le_bytes()).collect(),
            Table::Wrong => starts.iter().flat_map(|&at| (at as u32 / 2).to_le_bytes()).collect(),
            Table::None | Table::Extended => Vec::new(),
        };
        let extended: Vec<_> = starts.iter().flat_map(|at| at.to_le_bytes()).collect();
        let private = delimited_item(&implicit(0x0009_1002, &vec![0xEE; self.private_bytes]));
        let icon_pixels = [implicit(ITEM, &[]), implicit(ITEM, b"\xFF\x4F\xFF\x51")].concat();
        let icon =
            [element(0x0028_0008, b"IS", b"99"), delimited(0x7FE0_0010, b"OB", &icon_pixels)];
        [
            [&[0; 128][..], b"DICM"].concat(),
            element(0x0002_0010, b"UI", self.transfer_syntax.as_bytes()),
            element(0x0008_0060, b"CS", b"OT"),
            delimited(0x0009_1001, b"UN", &private),
            element(0x0028_0008, b"IS", self.stated_frames.to_string().as_bytes()),
            self.image_elements.clone(),
            delimited(0x0088_0200, b"SQ", &delimited_item(&icon.concat())),
            match self.table {
                Table::Extended => element(0x7FE0_0001, b"OV", &extended),
                _ => Vec::new(),
            },
            delimited(0x7FE0_0010, b"OB", &[implicit(ITEM, &basic), items].concat()),
        ]
        .concat()
    }
}
