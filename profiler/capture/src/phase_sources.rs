//! Chooses how an engine that sends no markers will get its phases.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use faultscope_engines::recipe::{OutputRule, Recipes};
use faultscope_host::options::{BackendKind, PhaseMethod, PinSize};

use super::{
    Request, Target,
    probes::{Mechanism, UprobeTrial},
};

const NO_PATTERNS: &str =
    "--phase-source output knows no patterns for this program; give them with --phase-on";

pub struct PhaseSources {
    pub recipes: Recipes,
    pub mechanism: Option<Mechanism>,
    pub output_rules: Vec<OutputRule>,
    /// Kept until the recording ends.
    pub uprobe_trial: Option<UprobeTrial>,
}

impl PhaseSources {
    /// Called before the command is forked, since its output may have to be relayed.
    pub fn choose(request: &Request) -> Result<Self> {
        let mut recipes = request.recipes.clone();
        // With `--phase-on`, the built-in recipes are left out, since their cues would outrank it.
        if request.uses_built_in_recipes && request.output_rules.is_empty() {
            recipes.extend(Recipes::built_in());
        }
        let (mechanism, uprobe_trial) = mechanism_for(request)?;
        let mechanism = match request.pin {
            Some(PinSize::Auto) => mechanism.map(Mechanism::leaving_a_slot_free),
            _ => mechanism,
        };
        let mut output_rules = request.output_rules.clone();
        if let Target::Command(words) = &request.target
            && mechanism.is_none()
        {
            let name = Path::new(&words[0]).file_name().unwrap_or_default().to_string_lossy();
            output_rules.extend(
                recipes.program(&name).into_iter().flat_map(|program| program.output.clone()),
            );
        }
        ensure!(
            request.phase_method != PhaseMethod::Output || !output_rules.is_empty(),
            NO_PATTERNS
        );
        Ok(Self { recipes, mechanism, output_rules, uprobe_trial })
    }
}

fn mechanism_for(request: &Request) -> Result<(Option<Mechanism>, Option<UprobeTrial>)> {
    let uprobes = || UprobeTrial::make().map(|trial| (Some(Mechanism::Uprobes), Some(trial)));
    let breakpoints = || Mechanism::try_breakpoints().map(|mechanism| (Some(mechanism), None));
    let refused =
        |what| format!("--phase-source {what} does not work here; see `faultscope doctor`");
    match (request.phase_method, request.backend) {
        (PhaseMethod::Output, _) | (PhaseMethod::Auto, Some(BackendKind::Proc)) => Ok((None, None)),
        (PhaseMethod::Auto, _) if request.is_passive => Ok(uprobes().unwrap_or_default()),
        (PhaseMethod::Breakpoints, _) if request.is_passive => {
            bail!("breakpoints stop the target; use --passive with uprobes, markers or --phase-on")
        }
        (PhaseMethod::Auto, _) => Ok(uprobes().or_else(|_| breakpoints()).unwrap_or_default()),
        (PhaseMethod::Uprobes, _) => uprobes().with_context(|| refused("uprobes")),
        (PhaseMethod::Breakpoints, _) => breakpoints().with_context(|| refused("breakpoints")),
    }
}
