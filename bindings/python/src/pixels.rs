//! The caller's arrays as the pixels of an image to encode.

use htscope::{DeviceBuffer, Error, Layout, PixelFormat, Pixels, Result, Strided};

use crate::options::{Arrangement, Reading};
use crate::tensor::{Axis, Tensor};

/// The most channels that an ordinary picture has, as opposed to a multi-band cube.
const PICTURE_CHANNELS: usize = 4;
/// The standard allows no more.
const MAX_CHANNELS: usize = 16384;

/// The arrays of one image: a single one, or one for each component.
pub struct Described {
    tensors: Vec<Tensor>,
    /// One buffer for each tensor, if the tensors are on a GPU.
    on_device: Vec<DeviceBuffer>,
    planes: Vec<Plane>,
    format: PixelFormat,
}

/// One component, which starts at the sample `first` of its tensor.
struct Plane {
    tensor: usize,
    first: usize,
    rows: Axis,
    columns: Axis,
}

impl Described {
    pub fn new(tensors: Vec<Tensor>, reading: Reading) -> Result<Self> {
        let is_alike = |first: &&Tensor| {
            tensors.iter().all(|each| each.sample == first.sample && each.device == first.device)
        };
        let first = tensors.first().filter(is_alike).ok_or_else(|| {
            Error::invalid(
                "the components are none, or unlike",
                "give them one type and one device",
            )
        })?;
        let planes = planes(&tensors, reading.arrangement)?;
        let format = format(first, &planes, reading.bit_depth)?;
        let on_device = tensors.iter().filter(|tensor| tensor.device.is_some());
        let on_device = on_device.map(|it| it.device_buffer(0, it.span_bytes())).collect();
        Ok(Self { tensors, on_device, planes, format })
    }

    pub fn pixels(&self) -> Result<Pixels<'_>> {
        let mut format = self.format.clone();
        let pixels = match (&self.tensors[..], self.tensors[0].kept_host_bytes()) {
            // Pass a contiguous array whole. As strided planes, an interleaved array would be uploaded
            // once for each channel.
            ([only], Some(bytes)) if Axis::are_contiguous(&only.axes) => {
                if self.planes.get(1).is_some_and(|second| second.first == 1) {
                    format.layout = Layout::Interleaved;
                }
                Pixels::owning(format, bytes)
            }
            _ => Pixels::strided(
                format,
                &Vec::from_iter(self.planes.iter().map(|it| self.strided(it))),
            ),
        };
        Ok(pixels?.alpha(matches!(self.planes.len(), 2 | 4)))
    }

    fn strided(&self, &Plane { tensor, first, rows, columns }: &Plane) -> Strided<'_> {
        let array = &self.tensors[tensor];
        match array.host_bytes() {
            Some(bytes) => {
                Strided::new(&bytes[first * array.sample.bytes..], rows.stride, columns.stride)
            }
            None => Strided::on_device(&self.on_device[tensor], first, rows.stride, columns.stride),
        }
    }
}

fn planes(tensors: &[Tensor], arrangement: Option<Arrangement>) -> Result<Vec<Plane>> {
    let mut planes = Vec::new();
    for (tensor, array) in tensors.iter().enumerate() {
        let refuse = |fault: &str, remedy| {
            Err(Error::invalid(format!("an array of shape {:?} {fault}", array.shape()), remedy))
        };
        let (rows, columns, channels) = match (&array.axes[..], arrangement) {
            (&[rows, columns], _) => (rows, columns, Axis { len: 1, stride: 0 }),
            (&[first, _, last], None)
                if first.len <= PICTURE_CHANNELS && last.len > PICTURE_CHANNELS =>
            {
                let remedy = "give layout=\"planar\" if it has, or layout=\"interleaved\"";
                return refuse("seems to have its channels first", remedy);
            }
            (&[rows, columns, channels], None | Some(Arrangement::Interleaved))
            | (&[channels, rows, columns], Some(Arrangement::Planar)) => (rows, columns, channels),
            (_, Some(Arrangement::Components)) => {
                return refuse("is no component", "give each two axes");
            }
            _ => return refuse("is no image", "give it rows, columns and perhaps channels"),
        };
        if channels.len > MAX_CHANNELS {
            return refuse("has over 16,384 channels", "check the order of its axes");
        }
        if !(1..=usize::from(u16::MAX)).contains(&columns.stride) {
            return refuse("has columns that repeat or lie far apart", "give a contiguous copy");
        }
        let plane = |channel| Plane { tensor, first: channel * channels.stride, rows, columns };
        planes.extend((0..channels.len).map(plane));
    }
    Ok(planes)
}

/// The first plane gives the image's size, and smaller ones are subsampled.
fn format(tensor: &Tensor, planes: &[Plane], bit_depth: Option<u8>) -> Result<PixelFormat> {
    let (sample, size) = (tensor.sample, |plane: &Plane| [plane.columns.len, plane.rows.len]);
    let depth = bit_depth.unwrap_or(8 * sample.bytes as u8);
    let is_possible = match sample.is_float {
        true => usize::from(depth) == 8 * sample.bytes,
        false => depth > 0 && usize::from(depth.div_ceil(8).next_power_of_two()) == sample.bytes,
    };
    if !is_possible {
        let cause = format!("bit_depth={depth} is not possible with {}", sample.name());
        let remedy = "give integers 1 to 8 bits in one byte, 9 to 16 in two, or 17 to 32 in four";
        return Err(Error::invalid(cause, remedy));
    }
    let full = size(&planes[0]);
    let [width, height] = full.map(|side| side as u32);
    let mut format =
        PixelFormat::new(width, height, planes.len(), depth, sample.signed, Layout::Planar);
    if sample.is_float {
        format = format.floats();
    }
    for (index, own) in planes.iter().map(size).enumerate() {
        let step =
            |axis: usize| (1..=u8::MAX).find(|&step| full[axis].div_ceil(step.into()) == own[axis]);
        let (Some(across), Some(down)) = (step(0), step(1)) else {
            let cause =
                format!("component {index} is not the first one's size, or a fraction of it");
            return Err(Error::invalid(cause, "divide its sides by whole numbers, rounding up"));
        };
        format = format.subsampled(index, [across, down]);
    }
    Ok(format)
}
