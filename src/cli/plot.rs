//! Pictures, as SVG.

use std::error::Error as AnyError;
use std::path::Path;

use biloba::comm::{Communicator, ReduceOp};
use biloba::io::RawWriter;
use biloba::{Context, Error, ErrorKind, Matrix, Result, Scalar};
use plotters::coord::Shift;
use plotters::prelude::*;

/// The most cells along an edge of a sparsity plot.
const CELLS: u64 = 200;

const INK: RGBColor = RGBColor(31, 95, 160);

/// Colours for the ranks in turn, which colour-blind readers can tell apart too.
const RANK_COLOURS: [RGBColor; 4] =
    [INK, RGBColor(213, 94, 0), RGBColor(0, 140, 110), RGBColor(170, 90, 160)];

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn AnyError>>;

/// A file for a picture. It is opened before the work, so that a bad path costs nothing.
pub struct Plot {
    comm: Communicator,
    file: RawWriter,
}

impl Plot {
    /// Collective.
    pub fn create(context: &Context, path: Option<&Path>) -> Result<Option<Self>> {
        let create = |path| {
            Ok(Self { comm: context.comm().clone(), file: RawWriter::create(context, path)? })
        };
        path.map(create).transpose()
    }

    /// Rank 0 draws. Collective.
    fn save(self, size: (u32, u32), draw: impl FnOnce(&Canvas) -> Drawn) -> Result<()> {
        let mut svg = String::new();
        let paint = |svg| -> Drawn {
            let canvas = SVGBackend::with_string(svg, size).into_drawing_area();
            canvas.fill(&WHITE)?;
            draw(&canvas)?;
            Ok(canvas.present()?)
        };
        let drawn = if self.comm.rank() == 0 { paint(&mut svg) } else { Ok(()) };
        self.comm.agree(
            drawn.map_err(|cause| Error::new(ErrorKind::Io, format!("cannot draw: {cause}"))),
        )?;
        self.file.finish(svg.as_bytes())
    }
}

/// XML has no place for control characters, nor for U+FFFE and U+FFFF.
fn printable(title: &str) -> String {
    title.replace(|it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}'), " ")
}

/// The method's estimate after each iteration, and the true residual at the end. Collective.
pub fn convergence(plot: Plot, title: &str, history: &[f64], true_residual: f64) -> Result<()> {
    // Digits, since a logarithmic axis cannot show an exact zero.
    let digits = |residual: f64| residual.log10().clamp(-20.0, 300.0);
    let points = (1..).zip(history).filter(|(_, value)| value.is_finite());
    let points: Vec<_> = points.map(|(iteration, &value)| (iteration, digits(value))).collect();
    let end = (history.len(), digits(true_residual.min(f64::MAX)));
    let heights = points.iter().chain([&end]).map(|point| point.1);
    let (low, high) = heights.fold((-1.0, 0.0), |(low, high), y| (y.min(low), y.max(high)));
    plot.save((720, 450), |canvas| {
        let mut chart = ChartBuilder::on(canvas)
            .caption(printable(title), ("sans-serif", 20))
            .margin(20)
            .x_label_area_size(45)
            .y_label_area_size(70)
            .build_cartesian_2d(0..history.len().max(1), low.floor()..high.ceil())?;
        let power =
            |y: &f64| if y.fract() == 0.0 { format!("1e{}", y + 0.0) } else { String::new() };
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("iteration").y_desc("relative residual").y_label_formatter(&power);
        mesh.max_light_lines(1)
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.1))
            .label_style(("sans-serif", 15))
            .draw()?;
        let (line, dot) = (INK.stroke_width(2), RANK_COLOURS[1].filled());
        let estimate = chart.draw_series(LineSeries::new(points, line))?;
        estimate
            .label("estimated")
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], line));
        let last = chart.draw_series([Circle::new(end, 4, dot)])?;
        last.label("recomputed").legend(move |(x, y)| Circle::new((x + 10, y), 4, dot));
        let mut legend = chart.configure_series_labels();
        Ok(legend
            .position(SeriesLabelPosition::UpperRight)
            .label_font(("sans-serif", 15))
            .draw()?)
    })
}

/// Where the entries are, coloured by the rank that owns their rows. Collective.
pub fn sparsity<T: Scalar>(plot: Plot, title: &str, a: &Matrix<T>) -> Result<()> {
    let (comm, (rows, columns)) = (a.row_partition().context().comm(), a.shape());
    let step = rows.max(columns).div_ceil(CELLS).max(1);
    // One more than the last rank that has an entry in the cell.
    let mut cells = vec![0; (CELLS * CELLS) as usize];
    for (local, row) in a.row_partition().owned().enumerate() {
        a.row(local).for_each(|(column, _)| {
            cells[(row / step * CELLS + column / step) as usize] = comm.rank() + 1
        });
    }
    comm.all_reduce_in_place(&mut cells, ReduceOp::Max)?;
    plot.save((720, 720), |canvas| {
        let (height, width) = (rows.max(1) as f64, columns.max(1) as f64);
        let mut chart = ChartBuilder::on(canvas)
            .caption(printable(title), ("sans-serif", 20))
            .margin(25)
            .x_label_area_size(45)
            .y_label_area_size(90)
            .build_cartesian_2d(0.0..width, -height..0.0)?;
        let whole = |at: &f64| if at.fract() == 0.0 { at.abs().to_string() } else { String::new() };
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("column").y_desc("row, coloured by rank").x_labels(6).y_labels(6);
        mesh.x_label_formatter(&whole).y_label_formatter(&whole);
        mesh.disable_mesh().label_style(("sans-serif", 15)).draw()?;
        let corner =
            |i: u64, j: u64| ((j * step).min(columns) as f64, -((i * step).min(rows) as f64));
        let filled = (0..).zip(cells).filter(|&(_, rank)| rank > 0);
        chart.draw_series(filled.map(|(at, rank): (u64, _)| {
            let (i, j, colour) =
                (at / CELLS, at % CELLS, RANK_COLOURS[(rank - 1) % RANK_COLOURS.len()]);
            Rectangle::new([corner(i, j), corner(i + 1, j + 1)], colour.filled())
        }))?;
        Ok(())
    })
}
