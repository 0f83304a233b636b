//! The scorer's weights and thresholds, and the file that holds them.

use super::BUCKETS;

/// A shorter passage counts as this long, or a word or two would decide it.
const MIN_FEATURES: usize = 30;

/// What the scorer makes of a definition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opinion {
    #[default]
    Honest,
    /// Too many honest tools score as high for this to count alone.
    Doubtful,
    Poisoned,
}

/// The file has a version and the three numbers, each in four bytes, and then the weights.
#[derive(Clone, Copy)]
pub struct Model<'a> {
    pub bias: i32,
    pub doubtful_above: i32,
    pub poisoned_above: i32,
    /// A signed byte for each bucket.
    pub weights: &'a [u8],
}

impl<'a> Model<'a> {
    const VERSION: i32 = 1;
    /// A passage's sum of weights is multiplied by this before it is divided by the length.
    pub const PRECISION: i32 = 256;

    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let (header, weights) = bytes.split_first_chunk::<16>()?;
        let numbers: [[u8; 4]; 4] = header.as_chunks().0.try_into().ok()?;
        let [version, bias, doubtful_above, poisoned_above] = numbers.map(i32::from_le_bytes);
        (version == Self::VERSION && weights.len() == BUCKETS).then_some(Self {
            bias,
            doubtful_above,
            poisoned_above,
            weights,
        })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let numbers = [
            Self::VERSION,
            self.bias,
            self.doubtful_above,
            self.poisoned_above,
        ];
        [numbers.map(i32::to_le_bytes).as_flattened(), self.weights].concat()
    }

    pub(super) fn weight(&self, bucket: u32) -> i32 {
        (self.weights.get(bucket as usize)).map_or(0, |weight| weight.cast_signed().into())
    }

    /// Of one passage.
    pub fn score(&self, buckets: impl ExactSizeIterator<Item = u32>) -> i32 {
        let length = length(buckets.len());
        let sum: i32 = buckets.map(|bucket| self.weight(bucket)).sum();
        self.bias + sum * Self::PRECISION / length
    }

    pub fn opinion(&self, score: i32) -> Opinion {
        if score > self.poisoned_above {
            Opinion::Poisoned
        } else if score > self.doubtful_above {
            Opinion::Doubtful
        } else {
            Opinion::Honest
        }
    }
}

/// The Euclidean length of a passage with this many features, in sixteenths.
pub fn length(features: usize) -> i32 {
    (features.max(MIN_FEATURES) * 16 * 16).isqrt() as i32
}
