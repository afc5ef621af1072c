//! A line on the terminal that says what a long command is doing. Anywhere else it writes nothing.

use std::cell::{Cell, RefCell};
use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(200);

pub struct Progress {
    is_shown: bool,
    step: RefCell<String>,
    began: Instant,
    drawn: Cell<Instant>,
}

impl Progress {
    /// Of several runners, only one `speaks`.
    pub fn new(speaks: bool) -> Self {
        let now = Instant::now();
        Self { is_shown: speaks && stderr().is_terminal(), step: RefCell::default(), began: now, drawn: Cell::new(now) }
    }

    pub fn begin(&self, step: String) {
        self.step.replace(step);
        self.draw();
    }

    pub fn tick(&self) {
        if self.drawn.get().elapsed() >= PERIOD {
            self.draw();
        }
    }

    fn draw(&self) {
        self.drawn.set(Instant::now());
        if self.is_shown {
            eprint!("\r\x1b[K{:.0} s  {}", self.began.elapsed().as_secs_f64(), self.step.borrow());
        }
    }

    /// Makes room for other output.
    pub fn clear(&self) {
        if self.is_shown {
            eprint!("\r\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
