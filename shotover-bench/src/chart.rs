//! CPU per request as an SVG bar chart. Workloads differ a hundredfold, so each has its own scale.

use crate::contender::Kind;
use crate::report::{Report, Runs, Spread, rounded};
use std::collections::BTreeMap;

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 430;
const LABEL_WIDTH: f64 = 140.0;
const MAX_BAR: f64 = 220.0;
const LINE: usize = 20;
const HEADING_HEIGHT: usize = 44;

pub fn draw(report: &Report) -> String {
    let panels: Vec<_> = report.workloads.iter().map(|(name, runs)| (name, bars(runs))).collect();
    let panel_height = LINE * (2 + panels.iter().map(|(_, bars)| bars.len()).max().unwrap_or(0));
    let width = COLUMNS * PANEL_WIDTH;
    let height = HEADING_HEIGHT + panels.len().div_ceil(COLUMNS) * panel_height;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="22" font-size="14">CPU per request in µs, shorter is better. Bars are medians, lines the range. Each panel has its own scale.</text>
"##
    );
    for (index, (name, bars)) in panels.iter().enumerate() {
        let x = index % COLUMNS * PANEL_WIDTH;
        let y = HEADING_HEIGHT + index / COLUMNS * panel_height;
        svg += &format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", panel(name, bars));
    }
    svg + "</svg>\n"
}

fn bars(contenders: &BTreeMap<Kind, Runs>) -> Vec<(Kind, Spread)> {
    contenders.iter().filter_map(|(&kind, runs)| Some((kind, runs.cpu()?))).collect()
}

fn panel(name: &str, bars: &[(Kind, Spread)]) -> String {
    let scale = MAX_BAR / bars.iter().map(|(_, cpu)| cpu.most).fold(f64::MIN_POSITIVE, f64::max);
    let mut svg = format!("<text x=\"{LABEL_WIDTH}\" y=\"12\" font-weight=\"bold\">{name}</text>\n");
    for (index, &(kind, cpu)) in bars.iter().enumerate() {
        let colour = if kind.is_ours() { "#1f77b4" } else { "#aaa" };
        let [least, median, most] = [cpu.least, cpu.median, cpu.most].map(|value| value * scale);
        let (y, label, figure) = (LINE * (index + 1), kind.label(), rounded(cpu.median));
        svg += &format!(
            r##"<g transform="translate({LABEL_WIDTH} {y})"><text x="-6" y="12" text-anchor="end">{label}</text><rect width="{median:.1}" height="15" fill="{colour}"/><path d="M{least:.1} 7.5H{most:.1}" stroke="#222"/><text x="{most:.1}" dx="6" y="12">{figure}</text></g>
"##
        );
    }
    svg
}
