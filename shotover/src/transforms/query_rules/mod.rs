//! QueryRules: denies, slows or counts the requests that an operator describes.

mod config;
mod limit;
mod partition_keys;
mod text;

use crate::{Counter, Error, Kind, Next, Request, Response, Setup, Target, Transform};
use config::{Action, Conditions, Config, Expiry, Per};
use limit::{InFlight, Limit};
use partition_keys::PartitionKeys;

pub(crate) struct QueryRules {
    rules: Vec<Rule>,
    partition_keys: PartitionKeys,
}

struct Rule {
    name: String,
    conditions: Conditions,
    expires: Option<Expiry>,
    effect: Effect,
    passed: Counter,
    refused: Counter,
}

enum Effect {
    Count,
    Deny(Option<String>),
    Limit(Limit),
}

/// A rule as the status page lists it, for as long as a configuration keeps this.
pub(crate) struct RuleListing {
    pub name: String,
    /// The matches that pass, and those that are refused.
    pub outcomes: [(&'static str, Counter); 2],
    expires: Option<Expiry>,
}

impl RuleListing {
    pub fn has_expired(&self) -> bool {
        self.expires.as_ref().is_some_and(Expiry::has_passed)
    }
}

impl Transform for QueryRules {
    type Config = Config;

    fn new(config: Config, setup: &mut Setup) -> Result<Self, Error> {
        let mut rules = Vec::<Rule>::new();
        for config::Rule { name, conditions, action, expires } in config.rules {
            if rules.iter().any(|rule| rule.name == name) {
                return Err(format!("two rules are named {name:?}").into());
            }
            conditions.check().map_err(|fault| format!("rule {name:?} {fault}"))?;
            if setup.follows_tee && conditions.fingerprint.is_some() {
                return Err(format!(
                    "rule {name:?} goes by a fingerprint, which a Tee can change; move it before the Tee"
                )
                .into());
            }
            let (effect, passed, refused) = match action {
                Action::Count => (Effect::Count, "counted", "counted"),
                Action::Deny { message } => (Effect::Deny(message), "denied", "denied"),
                Action::Limit(keys) => (Effect::Limit(Limit::new(&name, keys, setup)?), "allowed", "limited"),
            };
            let help = "Requests that a rule of QueryRules matched.";
            let counter =
                |it| Counter::new("shotover_query_rule_matches_total", help, &[("rule", &name), ("outcome", it)]);
            let listing =
                || RuleListing { name: name.clone(), outcomes: [passed, refused].map(|it| (it, counter(it))), expires };
            setup.keep(&format!("{name:?} {passed} {expires:?}"), listing);
            let [passed, refused] = [passed, refused].map(counter);
            rules.push(Rule { name, conditions, expires, effect, passed, refused });
        }
        if rules.iter().any(Rule::goes_by_partition) {
            setup.require_tokens();
        }
        Ok(Self { rules, partition_keys: PartitionKeys::default() })
    }

    fn wants(&self, request: &Request) -> bool {
        // Applications prepare as they start, and would not start if that failed.
        let is_exempt = || request.is_prepare() || request.is_driver_metadata();
        let may_match = |rule: &Rule| {
            rule.matches_but_for_key(request)
                && (!rule.conditions.no_partition_key
                    || is_unreadable(request)
                    || self.partition_keys.is_missing_from(request) != Some(false))
        };
        self.rules.iter().any(may_match) && !is_exempt()
    }

    fn reads_rows(&self) -> bool {
        false
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        let (mut in_flight, mut tokens) = (Vec::new(), Vec::new());
        for rule in self.rules.iter().filter(|rule| rule.matches_but_for_key(&request)) {
            if tokens.is_empty() && rule.goes_by_partition() {
                tokens = next.tokens(&request).await;
            }
            let partitions = rule.partitions_among(&tokens, &request);
            if rule.conditions.token.is_some() && partitions.is_empty() && !is_unreadable(&request) {
                continue;
            }
            let doubt = if is_unreadable(&request) {
                " (the proxy cannot read this statement, so it may match)"
            } else if rule.conditions.no_partition_key {
                match self.partition_keys.look_up_and_judge(&request, next).await {
                    Some(false) => continue,
                    Some(true) => "",
                    None => " (the proxy cannot find the table's partition key, so the read may lack it)",
                }
            } else {
                ""
            };
            if let Some(refusal) = rule.apply(doubt, &request, &partitions, &mut in_flight) {
                rule.refused.increment();
                return Ok(refusal);
            }
            rule.passed.increment();
        }
        next.run(request).await
    }

    fn on_schema_change(&self) {
        self.partition_keys.expire();
    }
}

fn is_unreadable(request: &Request) -> bool {
    request.statements().any(|statement| statement.kind() == Kind::Unknown)
}

impl Rule {
    fn goes_by_partition(&self) -> bool {
        self.conditions.token.is_some()
            || matches!(&self.effect, Effect::Limit(limit) if limit.per == Some(Per::Partition))
    }

    /// Checks every condition but those on the partition key. Text that cannot be read meets every condition on text.
    fn matches_but_for_key(&self, request: &Request) -> bool {
        let Conditions {
            fingerprint,
            kind,
            keyspace,
            table,
            role,
            client_network,
            allow_filtering,
            no_partition_key,
            token: _,
        } = &self.conditions;
        let has_target = || request.targets().any(|target| self.matches_target(&target, request));
        let text_matches = || {
            (!(*allow_filtering || *no_partition_key) || request.kind() == Kind::Select)
                && (kind.is_none() && keyspace.is_none() && table.is_none() || has_target())
                && fingerprint.is_none_or(|wanted| request.statements().any(|it| text::has_fingerprint(it, wanted)))
                && (!allow_filtering || text::allows_filtering(request.text()))
        };
        role.as_deref().is_none_or(|role| request.role() == Some(role))
            && client_network.is_none_or(|network| request.client_address().is_some_and(|it| network.contains(it.ip())))
            && (is_unreadable(request) || text_matches())
            && !self.expires.as_ref().is_some_and(Expiry::has_passed)
    }

    fn matches_target(&self, target: &Target, request: &Request) -> bool {
        let Conditions { kind, keyspace, table, .. } = &self.conditions;
        kind.is_none_or(|kind| kind == target.kind || kind == request.kind())
            && keyspace.as_deref().is_none_or(|name| target.may_touch_keyspace(name))
            && table.as_deref().is_none_or(|name| target.may_touch_table(name))
    }

    /// The partitions that the rule is about. A batch can name others too.
    fn partitions_among<'t, 'r>(
        &self,
        tokens: &'t [(Target<'r>, Option<i64>)],
        request: &Request,
    ) -> Vec<(&'t Target<'r>, i64)> {
        let is_wanted = |(target, token): &(&Target, i64)| {
            self.conditions.token.is_none_or(|wanted| wanted == *token) && self.matches_target(target, request)
        };
        tokens.iter().filter_map(|(target, token)| Some((target, (*token)?))).filter(is_wanted).collect()
    }

    /// Applies the rule's action to a request that matched. Returns the error if the request is refused.
    fn apply<'a>(
        &'a self,
        doubt: &str,
        request: &Request,
        partitions: &[(&Target, i64)],
        in_flight: &mut Vec<InFlight<'a>>,
    ) -> Option<Response> {
        let name = &self.name;
        match &self.effect {
            Effect::Count => None,
            // No driver retries an invalid request.
            Effect::Deny(None) => Some(Response::invalid(format_args!("Denied by the proxy's rule {name:?}{doubt}"))),
            Effect::Deny(Some(why)) => {
                Some(Response::invalid(format_args!("Denied by the proxy's rule {name:?}: {why}{doubt}")))
            }
            Effect::Limit(limit) => limit.apply((name, doubt), request, partitions, in_flight),
        }
    }
}
