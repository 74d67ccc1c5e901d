//! The mouse. Drawing notes what a click on each place would do.

use std::cell::RefCell;

use anyhow::Result;
use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Rect;

use super::App;
use super::action::Action;
use super::browse::Pane;
use super::overlay::Overlay;

/// Those noted later lie on top.
#[derive(Default)]
pub struct Targets(RefCell<Vec<Target>>);

#[derive(Clone)]
struct Target {
    area: Rect,
    /// The pane of Browse that it is in.
    pane: Option<Pane>,
    actions: Vec<Action>,
}

impl Targets {
    pub fn clear(&self) {
        self.0.take();
    }

    pub fn add(&self, area: Rect, pane: Option<Pane>, actions: &[Action]) {
        self.0.borrow_mut().push(Target { area, pane, actions: actions.to_vec() });
    }

    /// A list: for each of its lines, the row that it shows. A click selects that row, and a second one opens it.
    pub fn rows(&self, area: Rect, pane: Option<Pane>, rows: impl IntoIterator<Item = Option<usize>>, selected: usize) {
        self.add(area, pane, &[]);
        for (line, row) in area.rows().zip(rows).filter_map(|(line, row)| Some((line, row?))) {
            self.add(
                line,
                pane,
                &[if row == selected { Action::Open } else { Action::Move(row as isize - selected as isize) }],
            );
        }
    }
}

impl App {
    pub(super) fn point(&mut self, MouseEvent { kind, column, row, .. }: MouseEvent) -> Result<()> {
        let under = self.targets.0.borrow().iter().rfind(|target| target.area.contains((column, row).into())).cloned();
        let wheel = match kind {
            MouseEventKind::ScrollDown => 1,
            MouseEventKind::ScrollUp => -1,
            MouseEventKind::Down(MouseButton::Left) => 0,
            _ => return Ok(()),
        };
        (self.message, self.browse.jump) = (None, None);
        match (&mut self.overlay, under) {
            (Some(Overlay::Page(page)), _) => page.scroll(3 * wheel),
            (Some(_), _) => {}
            (None, Some(Target { pane: Some(pane), .. })) if wheel != 0 => self.move_in(pane, wheel),
            (None, _) if wheel != 0 => self.act(Action::Move(wheel))?,
            (None, Some(Target { pane, actions, .. })) => {
                // The places are out of date until the next frame.
                self.targets.clear();
                let focuses = pane.is_some_and(|pane| std::mem::replace(&mut self.browse.pane, pane) != pane);
                actions
                    .into_iter()
                    .filter(|&action| !(focuses && action == Action::Open))
                    .try_for_each(|one| self.act(one))?;
            }
            (None, None) => {}
        }
        Ok(())
    }
}
