//! GeoTIFF's tags, and how they change for a part of a picture (OGC GeoTIFF 1.1, annex B).

use tiff::tags::Type;

use super::tags::Field;

const PIXEL_SCALE: u16 = 33550;
const TIE_POINTS: u16 = 33922;
const TRANSFORMATION: u16 = 34264;
const KEYS: u16 = 34735;
const RATIONAL_POLYNOMIALS: u16 = 50844;
pub const TAGS: [u16; 7] =
    [PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, KEYS, 34736, 34737, RATIONAL_POLYNOMIALS];
/// The entry of the key directory which says that pixels are points: the raster type key (1025), with
/// its value stored in the entry itself.
const PIXEL_IS_POINT: [u16; 4] = [1025, 0, 1, 2];
const PIXEL_IS_AREA: [u16; 4] = [1025, 0, 1, 1];

/// Where an output lies in its input's full-resolution picture.
#[derive(Clone, Copy, PartialEq)]
pub struct View {
    /// The position of the output's first pixel.
    pub corner: [f64; 2],
    /// How many of the input's pixels one output pixel spans.
    pub scale: f64,
}

impl View {
    pub const WHOLE: Self = Self { corner: [0.0; 2], scale: 1.0 };

    /// The output's (0, 0) in the input's raster coordinates. If pixels are points, those coordinates
    /// count from the middle of a pixel.
    fn origin(self, of_points: bool) -> [f64; 2] {
        self.corner.map(|corner| corner + if of_points { (self.scale - 1.0) / 2.0 } else { 0.0 })
    }
}

/// If the fields have a transformation matrix and say that pixels are points, rewrites them to say that
/// pixels are areas, with each pixel at the same place. Returns whether it did so. In GeoJP2, GDAL takes
/// every matrix to be for areas.
pub fn restate_matrix_for_areas(fields: &mut [Field]) -> bool {
    let field = |tag| fields.iter().position(|field| field.tag == tag);
    let (Some(keys_at), Some(matrix_at), None) =
        (field(KEYS), field(TRANSFORMATION), field(TIE_POINTS))
    else {
        return false;
    };
    let mut keys: Vec<u16> = fields[keys_at].numbers(Type::SHORT);
    let Some(key) = keys.as_chunks_mut().0.iter_mut().find(|key| **key == PIXEL_IS_POINT) else {
        return false;
    };
    *key = PIXEL_IS_AREA;
    fields[keys_at] = Field::shorts(KEYS, &keys);
    adjust(&mut fields[matrix_at..=matrix_at], View { corner: [-0.5; 2], scale: 1.0 });
    true
}

/// Changes the fields so that each pixel of the view keeps its place on the ground.
pub fn adjust(fields: &mut [Field], view: View) {
    if view == View::WHOLE {
        return;
    }
    let field = |tag| fields.iter().find(|field| field.tag == tag);
    let keys: Vec<u16> = field(KEYS).map(|it| it.numbers(Type::SHORT)).unwrap_or_default();
    let steps: Vec<f64> = field(PIXEL_SCALE).map(|it| it.numbers(Type::DOUBLE)).unwrap_or_default();
    let ([left, top], scale) =
        (view.origin(keys.as_chunks().0.contains(&PIXEL_IS_POINT)), view.scale);
    for field in fields {
        let mut numbers: Vec<f64> = field.numbers(Type::DOUBLE);
        match (field.tag, &mut numbers[..], &steps[..]) {
            (PIXEL_SCALE, [across, down, ..], _) => {
                (*across, *down) = (*across * scale, *down * scale)
            }
            // Many readers take a lone tie point to be at the corner.
            (TIE_POINTS, [column, row, _, east, north, _], [across, down, ..]) => {
                (*east, *north) = (*east + (left - *column) * across, *north - (top - *row) * down);
                (*column, *row) = (0.0, 0.0);
            }
            (TIE_POINTS, points @ [_, ..], _) => {
                for [column, row, ..] in points.as_chunks_mut::<6>().0 {
                    (*column, *row) = ((*column - left) / scale, (*row - top) / scale);
                }
            }
            (TRANSFORMATION, matrix @ [_, ..], _) => {
                for [per_column, per_row, _, offset] in matrix.as_chunks_mut().0 {
                    *offset += *per_column * left + *per_row * top;
                    (*per_column, *per_row) = (*per_column * scale, *per_row * scale);
                }
            }
            (RATIONAL_POLYNOMIALS, [_, _, row, column, _, _, _, rows, columns, ..], _) => {
                let [left, top] = view.origin(true);
                (*column, *row) = ((*column - left) / scale, (*row - top) / scale);
                (*columns, *rows) = (*columns / scale, *rows / scale);
            }
            _ => continue,
        }
        *field = Field::doubles(field.tag, &numbers);
    }
}
