//! The headline rows as pairs of bars, each pair on a scale of its own that starts at zero.

use crate::table::{Row, figure};

const WIDTH: f64 = 720.0;
const BARS_FROM: f64 = 110.0;
const LONGEST_BAR: f64 = 500.0;
const PAIR_HEIGHT: f64 = 78.0;

pub fn svg(rows: &[Row]) -> String {
    let pairs = rows
        .iter()
        .filter(|row| row.charted)
        .filter_map(|row| Some((row, row.peer.as_ref()?)));
    let mut shapes = Vec::new();
    let mut top = 8.0;
    for (row, (peer, theirs)) in pairs {
        let better = if row.unit == "/s" { "more" } else { "less" };
        shapes.push(format!(
            r##"<text x="12" y="{}"><tspan font-weight="600">{}</tspan><tspan fill="#59636e"> ({better} is better)</tspan></text>"##,
            top + 16.0,
            row.measure.replace('`', ""),
        ));
        let (ours, theirs) = (row.ours.median(), theirs.median());
        for (name, value, colour, y) in [
            ("nodestamp", ours, "#0b6bcb", top + 25.0),
            (peer, theirs, "#9aa4af", top + 46.0),
        ] {
            let length = LONGEST_BAR * value / ours.max(theirs);
            let baseline = y + 13.0;
            shapes.extend([
                format!(r#"<text x="{}" y="{baseline}" text-anchor="end">{name}</text>"#, BARS_FROM - 8.0),
                format!(r#"<rect x="{BARS_FROM}" y="{y}" width="{length:.1}" height="17" fill="{colour}"/>"#),
                format!(r#"<text x="{:.1}" y="{baseline}">{}{}</text>"#, BARS_FROM + length + 6.0, figure(value), row.unit),
            ]);
        }
        top += PAIR_HEIGHT;
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" viewBox="0 0 {WIDTH} {top}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
{}
</svg>
"##,
        shapes.join("\n")
    )
}
