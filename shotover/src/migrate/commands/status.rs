//! `migrate status`

use super::Migration;
use crate::migrate::records::ToRepair;
use crate::migrate::side::Side;
use crate::migrate::status::{ProxyStatus, Status, TableStatus};
use crate::report::{plural, say};
use anyhow::Result;

impl Migration {
    pub async fn status(&self) -> Result<()> {
        self.failures.iter().for_each(|failure| say(format_args!("warning  {failure}")));
        if self.scope.is_narrowed() && self.failures.is_empty() {
            // This refuses a name that matches nothing.
            self.compare_schemas(self.leader().await?).await?;
        }
        let Some(control) = self.state.control().await? else {
            say("phase    not begun. `migrate copy` begins it");
            return Ok(());
        };
        let Status { phase, proxies, tables } =
            Status::read(&self.state, &control, |table| self.scope.has_table(table)).await?;
        say(format_args!("phase    {phase}\n"));
        let proxies = proxies.into_iter().map(|ProxyStatus { address, state, leader, unfinished_writes }| {
            [address.to_string(), state.into(), leader.into(), unfinished_writes.to_string()]
        });
        let absent = self.state.proxies().await?.absent(self.state.client(Side::Regular).cluster()).await;
        let absent =
            absent.into_iter().map(|address| [address.to_string(), "takes no part".into(), "-".into(), "-".into()]);
        print_table(["proxy", "state", "leader", "writes under way"], proxies.chain(absent));
        say("");
        let tables = tables.into_iter().map(|TableStatus { table, copied, rows, verified, to_repair }| {
            let to_repair = match to_repair {
                ToRepair { whole_table: true, .. } => "the whole table".into(),
                ToRepair { partitions, .. } => plural(partitions as u64, "partition"),
            };
            let copied = copied.map_or("-".into(), |share| format!("{}%", (100.0 * share).floor()));
            [table, copied, rows.to_string(), verified.into(), to_repair]
        });
        print_table(["table", "copied", "rows", "verified", "waiting for repair"], tables);
        Ok(())
    }
}

fn print_table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    for row in rows {
        say(String::from_iter(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "))).trim_end());
    }
}
