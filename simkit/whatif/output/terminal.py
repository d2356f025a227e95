"""A result as tables in a terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from simkit.report.terminal import printable
from simkit.whatif.output import advice, formatting
from simkit.whatif.results import Comparison

_STYLES = {"best": "bold green", "met": "green", "unsure": "yellow", "unstable": "red"}
# With more cases than this, only the main table fits a screen.
_MAX_DETAILED_CASES = 8
_MAX_ROWS = 60


def renderables(result: Comparison) -> Iterator[RenderableType]:
    yield _text(result.title, "bold")
    for line in (line for trace in result.traces for line in formatting.reading(trace)):
        yield _text(line)
    yield _text(formatting.method(result), "dim")
    if period := advice.period(result):
        yield _text(f"Every case is billed over {period}.", "dim")
    chosen = advice.chosen(result)
    is_long = result.search is not None or len(result.cases) > _MAX_ROWS
    cases = formatting.shortlist(result, chosen) if is_long else result.cases
    main, *details = formatting.grids(result, cases)
    details = details if len(result.cases) <= _MAX_DETAILED_CASES and not is_long else []
    for grid in (main, *details):
        yield _text("" if grid is main else f"\n{grid.title}", "bold")
        yield _table(result, grid, with_verdicts=grid is main)
    if len(cases) < len(result.cases):
        yield _text(f"whatif.csv has all {len(result.cases):,} cases.", "dim")
    for grid in formatting.group_grids(result, chosen):
        of = f", with {formatting.case_name(chosen.params)}" if chosen.params else ""
        yield _text(f"\n{grid.title}{of}", "bold")
        yield _table(result, grid, with_verdicts=False)
    yield _text("")
    for warning in advice.warnings(result)[0] if is_long else result.warnings:
        yield Text.assemble(("warning: ", "yellow"), printable(warning))
    if result.search is not None:
        yield _text(advice.effort(result), "dim")
    if answer := advice.answer(result):
        yield _text(answer, "bold green" if result.best else "bold red")
    if result.search is not None and result.best is not None:
        yield from map(_text, [advice.certainty(result), *advice.with_other_demand(result)])


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _table(result: Comparison, grid: formatting.Grid, *, with_verdicts: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in grid.name_headings:
        table.add_column(_text(heading), overflow="fold")
    for heading in grid.headings:
        table.add_column(_text(heading), justify="right", overflow="fold")
    for row in grid.rows:
        cells = [
            Text.assemble(value, (f" {margin}".rstrip(), "dim")) for value, margin in row.cells
        ]
        verdict = formatting.verdict(result, row.case) if with_verdicts else ""
        ending = [_text(verdict, _STYLES.get(verdict, "dim"))] if verdict else []
        table.add_row(*map(_text, row.names), *cells, *ending)
    return table
