//! The results as SVG: a panel for each test, a colour for each backend, and a thin line for the bare one.

use anyhow::Result;
use plotters::prelude::*;
use weft_conformance::bench::Layer;

use super::{Results, short};

const PANEL: (u32, u32) = (560, 380);
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    BLACK,
];

pub fn draw(results: &Results) -> Result<String> {
    let (tests, mut svg) = (results.tests(), String::new());
    let (rows, columns) = (tests.len().div_ceil(2), tests.len().min(2));
    let page = SVGBackend::with_string(&mut svg, (PANEL.0 * columns as u32, PANEL.1 * rows as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (test, panel) in tests.iter().zip(page.split_evenly((rows, columns))) {
        let all = results.series(*test);
        // Across is the power of two, so that the marks fall on the sizes.
        let place = |(bytes, value): &(usize, f64)| (bytes.max(&1).ilog2() as i32, *value);
        let points = || all.iter().flat_map(|series| &series.points).map(place);
        let across = points().map(|(x, _)| x).min().unwrap_or(0) - 1..points().map(|(x, _)| x).max().unwrap_or(0) + 1;
        let (least, most) = points().fold((f64::MAX, 0.0f64), |(least, most), (_, y)| (least.min(y), most.max(y)));
        let mut chart = ChartBuilder::on(&panel)
            .caption(format!("{}: {}", test.name(), test.title()), ("sans-serif", 18))
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(64)
            .build_cartesian_2d(across, (least / 2.0..most * 2.0).log_scale())?;
        let size = |power: &i32| if test.sizes(0) == [0] { String::new() } else { short(1 << power) };
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("bytes").y_desc(test.unit()).light_line_style(TRANSPARENT).label_style(("sans-serif", 13));
        mesh.x_label_formatter(&size).y_label_formatter(&|value| (*value as f32).to_string()).draw()?;
        for series in all.iter().filter(|series| !series.points.is_empty()) {
            let (colour, is_bare) = (COLOURS[series.backend % COLOURS.len()], series.layer == Layer::Bare);
            let style = if is_bare { colour.stroke_width(1) } else { colour.filled().stroke_width(3) };
            chart
                .draw_series(LineSeries::new(series.points.iter().map(place), style).point_size(3))?
                .label(&series.title)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 13))
            .background_style(WHITE.mix(0.8))
            .draw()?;
    }
    page.present()?;
    drop(page);
    Ok(svg)
}
