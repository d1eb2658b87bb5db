//! `faultscope schema`

use anyhow::Result;
use faultscope_analysis::Report;
use faultscope_host::output;
use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};

/// Print the JSON Schema that describes `report --format json`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  faultscope schema > report.schema.json")]
pub struct Args {}

pub fn run(_: &Args) -> Result<()> {
    // schemars gives numbers formats such as "uint64", which validators do not know.
    let plain_numbers = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("format")));
    let settings = SchemaSettings::draft2020_12().for_serialize().with_transform(plain_numbers);
    let schema = settings.into_generator().into_root_schema_for::<Report>();
    output::write_to(None, |out| Ok(faultscope_text::write_json(out, &schema)?))
}
