//! Tasks on one machine, against a real Vault.

mod limits;
mod outages;
mod secrets;
mod tokens;

use serde_json::json;

use crate::rig::Rig;
use crate::support::Vault;
use crate::templating::NO_WAIT;

/// A task's block for the policy that [`rig`] allows.
const APP: &str = "vault {\n policies = [\"app\"]\n }\n";
/// Prints its token, and runs until it is stopped.
const SHOW_TOKEN: &str = "echo \"token $VAULT_TOKEN\"; while :; do sleep 0.05; done";

/// A sandbox whose agent may give tasks the policy `app`, and the agent's own token. That lasts for
/// `agent_ttl` after each renewal. `more` goes in the agent's `vault` block.
fn rig(vault: &Vault<'_>, agent_ttl: &str, more: &str) -> (Rig, String) {
    vault.policy("app", &["secret/*", "kv1/*", "pki/issue/*"]);
    vault.policy("agent", &["auth/token/create", "auth/token/create/*"]);
    let request = json!({"policies": ["agent", "app"], "period": agent_ttl});
    let token = vault.write("auth/token/create", request)["auth"]["client_token"].clone();
    let (rig, address) = (Rig::new(), vault.address());
    rig.configure(&format!(
        "{NO_WAIT}\nvault {{\n enabled = true\n address = {address:?}\n token = {token}\n \
         allowed_policies = [\"app\"]\n {more}\n }}"
    ));
    (rig, token.as_str().unwrap().to_owned())
}

/// The tokens that [`SHOW_TOKEN`] has printed.
fn tokens_in(output: &str) -> Vec<String> {
    output.lines().filter_map(|line| line.strip_prefix("token ")).map(String::from).collect()
}
