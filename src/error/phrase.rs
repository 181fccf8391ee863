//! The parts of a message, which are kept separate until a [`Vocabulary`] names the settings in them.

use super::{Setting, SettingValue, Vocabulary};

/// Text with [`Setting`]s in it. It is made from a string, a setting, or a tuple of phrases, such as
/// `("raise ", Setting::MaxMemory)`. Strings are shown as they are, so they may hold a user's text.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Phrase(Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Part {
    Text(String),
    Setting(Setting, SettingValue),
}

impl Phrase {
    pub(super) fn setting(setting: Setting, value: SettingValue) -> Self {
        Self(vec![Part::Setting(setting, value)])
    }

    /// The phrase as text. A setting that `vocabulary` lacks appears under its short name, because the
    /// cause of an error cannot be left out.
    pub(super) fn worded(&self, vocabulary: &dyn Vocabulary) -> String {
        let word = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Setting(setting, value) => vocabulary
                .name(*setting, value)
                .unwrap_or_else(|| format!("{} {value}", setting.name()).trim_end().to_owned()),
        };
        self.0.iter().map(word).collect()
    }

    fn is_within(&self, vocabulary: &dyn Vocabulary) -> bool {
        self.0.iter().all(|part| match part {
            Part::Text(_) => true,
            Part::Setting(setting, value) => vocabulary.name(*setting, value).is_some(),
        })
    }

    /// The text before the setting, such as "lower " in `("lower ", Setting::Reduce)`.
    fn verb(&self) -> Option<&str> {
        match &self.0[..] {
            [Part::Text(verb), Part::Setting(..)] => Some(verb),
            _ => None,
        }
    }
}

impl From<String> for Phrase {
    fn from(text: String) -> Self {
        Self(vec![Part::Text(text)])
    }
}

impl From<&str> for Phrase {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Setting> for Phrase {
    fn from(setting: Setting) -> Self {
        Self::setting(setting, SettingValue::Unstated)
    }
}

macro_rules! phrase_from_tuple {
    ($($kind:ident $index:tt),*) => {
        impl<$($kind: Into<Phrase>),*> From<($($kind),*)> for Phrase {
            fn from(phrases: ($($kind),*)) -> Self {
                Self([$(phrases.$index.into().0),*].into_iter().flatten().collect())
            }
        }
    };
}

phrase_from_tuple!(A 0, B 1);
phrase_from_tuple!(A 0, B 1, C 2);
phrase_from_tuple!(A 0, B 1, C 2, D 3);
phrase_from_tuple!(A 0, B 1, C 2, D 3, E 4);

/// What the user can do, as a list of alternatives. Any [`Phrase`] converts to a list of one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Remedy(Vec<Phrase>);

impl Remedy {
    /// Starts a list of alternatives.
    pub fn new(first: impl Into<Phrase>) -> Self {
        Self(vec![first.into()])
    }

    /// Adds an alternative.
    pub fn or(mut self, alternative: impl Into<Phrase>) -> Self {
        self.0.push(alternative.into());
        self
    }

    /// The alternatives whose settings `vocabulary` has, as text, or `None` if there are none.
    /// Neighbours with the same verb share it, as in "use this or that".
    pub(super) fn worded(&self, vocabulary: &dyn Vocabulary) -> Option<String> {
        let (mut clauses, mut last_verb) = (Vec::<String>::new(), None);
        for alternative in self.0.iter().filter(|phrase| phrase.is_within(vocabulary)) {
            let words = alternative.worded(vocabulary);
            match (clauses.last_mut(), alternative.verb()) {
                (Some(clause), Some(verb)) if last_verb == Some(verb) => {
                    *clause = format!("{clause} or {}", &words[verb.len()..]);
                }
                _ => clauses.push(words),
            }
            last_verb = alternative.verb();
        }
        let last = clauses.pop()?;
        Some(if clauses.is_empty() { last } else { format!("{}, or {last}", clauses.join(", ")) })
    }
}

impl<P: Into<Phrase>> From<P> for Remedy {
    fn from(phrase: P) -> Self {
        Self::new(phrase)
    }
}
