/// What a header says of the model as a whole. Traces store it, so keep the field names.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Shape {
    /// In a mixture of experts: how many of a layer's experts each token goes to.
    pub experts_per_token: Option<u64>,
}
