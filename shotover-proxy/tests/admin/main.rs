//! What an operator sees and does: metrics, health checks, the status page, rules and the commands.

mod access;
mod commands;
mod explaining;
mod health;
mod incident;
mod metrics;
mod overload;
mod page;
mod port;
mod rules;
mod status;
mod surface;
