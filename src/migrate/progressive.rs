//! Gives a transcoded DICOM file the small lowest resolution that `.202` asks for (PS3.5 10.18.1).

use super::comparing::batch_limits;
use super::{MigrationOutcome, Migrator, Recoded};
use crate::codec::{ImageInfo, Source};
use crate::container::{self, ContainerKind, DicomRewriter, HtSyntax};
use crate::engine::Request;
use crate::error::{Result, Warning, WarningKind};
use crate::image::Pixels;
use crate::plan::THUMBNAIL_SIDE;
use crate::profile::Label;

const STAYS_LOSSY: &str = "the transfer syntax is .203, since .202 is only for lossless frames";

impl Migrator {
    /// The transcoder has given the frames the right layout already.
    pub(super) fn make_progressive(
        &mut self,
        mut recoded: Recoded,
        label: &Label,
    ) -> Result<Recoded> {
        let file = &recoded.file.bytes[..];
        if container::kind_by_signature(file) != Some(ContainerKind::Dicom) {
            return Ok(recoded);
        }
        let (header, source) = (DicomRewriter::new(file)?, Source::for_one_pass(file)?);
        if header.syntax == HtSyntax::MaybeLossy {
            recoded.file.warnings.push(Warning::new(WarningKind::Unchanged, STAYS_LOSSY));
            recoded.file.notices.push(STAYS_LOSSY);
            return Ok(recoded);
        }
        let infos = (0..source.frames())
            .map(|frame| source.frame_info(frame))
            .collect::<Result<Vec<_>>>()?;
        let has_thumbnail = |it: &ImageInfo| {
            u64::from(it.width.max(it.height)) <= u64::from(THUMBNAIL_SIDE) << it.levels
        };
        if header.syntax == HtSyntax::Progressive && infos.iter().all(has_thumbnail) {
            return Ok(recoded);
        }
        let requests =
            (0..source.frames()).map(|frame| Request::from(&source).frame(frame).label(label));
        let sized = requests.zip(&infos).map(|(request, info)| {
            Ok(((request, info), self.decoder.format_of(request)?.byte_len()))
        });
        let mut frames = Vec::new();
        for batch in
            batch_limits(self.options.common.max_memory).group(sized.collect::<Result<Vec<_>>>()?)
        {
            let images = self.decoder.decode_batch(batch.iter().map(|&(request, _)| request));
            // The colour transform stays as it was, and so does what the header says of it.
            let pixels = images.into_iter().zip(&batch).map(|(image, (_, info))| {
                Ok(Pixels::from(image?).ycc(!info.colour_transform).label(label))
            });
            frames.extend(self.encode_frames(vec![pixels.collect()]).remove(0)?);
        }
        let bytes = header.write(&frames, HtSyntax::Progressive, None)?;
        recoded.file.now_is_progressive(bytes);
        Ok(Recoded { outcome: MigrationOutcome::Encoded, ..recoded })
    }
}
