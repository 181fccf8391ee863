//! Gives a component's samples the sign, depth and polarity that a DICOM header states.

use super::depth::Depth;

#[derive(Debug, Clone, Copy)]
pub struct Restatement {
    pub coded: Depth,
    pub stated: Depth,
    pub inverts: bool,
}

impl Restatement {
    pub fn changes_samples(self) -> bool {
        self.coded != self.stated || self.inverts
    }

    /// Unsigned 32-bit samples are passed and returned as the `i32` with the same bits.
    pub fn apply(self, sample: i32) -> i32 {
        let (lowest, highest) = self.stated.range().into_inner();
        let kept = self.with_stated_sign(sample).clamp(lowest, highest);
        (if self.inverts { lowest + highest - kept } else { kept }) as i32
    }

    pub fn clips(self, sample: i32) -> bool {
        !self.stated.range().contains(&self.with_stated_sign(sample))
    }

    /// Reinterprets a sample with the stated sign. A writer that gets the sign wrong still codes the
    /// right bits.
    fn with_stated_sign(self, sample: i32) -> i64 {
        let Self { coded, stated, .. } = self;
        let unused = i32::BITS - u32::from(coded.bits.min(stated.bits));
        match (coded.signed, stated.signed) {
            (false, true) => (sample << unused >> unused).into(),
            // If the codestream has more bits than the header states, no unsigned sample can have
            // wrapped to a negative one. The next arm handles that case.
            (true, false) if coded.bits <= stated.bits => {
                ((sample as u32) << unused >> unused).into()
            }
            (true, _) => sample.into(),
            (false, false) => (sample as u32).into(),
        }
    }
}
