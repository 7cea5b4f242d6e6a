"""The report of --markdown, as a CommonMark parser with GitHub's tables reads it."""

from markdown_it import MarkdownIt

from fixturegen.core.outcome import Outcome, Report
from fixturegen.report.markdown import markdown_report

ODD = "a|b\\|c`` *d* <img src=x> [e](f) @g #1 ```"


def moved(model, largest, tolerated=False, name="y", scale=2.0):
    entry = {"name": name, "largest": largest, "scale": scale, "tolerated": tolerated}
    status, code = ("passed", None) if tolerated else ("failed", "changed")
    return Outcome(f"{model}/case", status, code, "a line", details={"moved": [entry]})


def test_the_worst_output_comes_first():
    results = moved("a", 1.9, True), moved("b", 0.01), moved("c", 1.0), moved("d", None)
    lines = markdown_report(Report(results), "diff").splitlines()
    assert [line for line in lines if line.startswith("| `")] == [
        "| `d` | `y` | NaN or infinity |  | 1 of 1 | `case` |",
        "| `c` | `y` | 1 | 50% | 1 of 1 | `case` |",
        "| `b` | `y` | 0.01 | 0.5% | 1 of 1 | `case` |",
        "| `a` | `y` | 1.9 | 95% | 0 of 1 | `case` |",
    ]


def test_each_figure_is_the_largest_of_any_case():
    results = moved("a", 1.0), moved("a", 30.0, scale=100.0), moved("a", 0.9, True, scale=1.0)
    assert "| `a` | `y` | 30 | 90% | 2 of 3 |" in markdown_report(Report(results), "diff")
    results = moved("a", 1.0, scale=0.0), moved("a", None)
    assert "| `a` | `y` | NaN or infinity |" in markdown_report(Report(results), "diff")


def test_names_and_messages_stay_text():
    told = Outcome(ODD, "failed", "x", f"```\n# {ODD}", (ODD,), {"purpose": ODD, "cause": ODD})
    results = moved(ODD, 1.0, name=ODD), told, Outcome(f"{ODD}\n\n# h", "skipped", message=ODD)
    blocks = MarkdownIt().enable("table").parse(markdown_report(Report(results, (ODD,)), "diff"))
    spans = [span for block in blocks for span in block.children or ()]
    assert not any(mark in s.content for s in spans if s.type != "code_inline" for mark in "@#<`[")
    assert [s.content for s in spans if s.type == "code_inline"][:3] == [ODD, ODD, "case"]
    assert sum(block.type == "heading_open" for block in blocks) == 1
    assert any(f"```\n# {ODD}\n" in block.content for block in blocks if block.type == "fence")


def test_any_run_fits_a_comment():
    long = "`" * 5000
    results = [moved(f"{n}{long}", 1.0, name=long) for n in range(50)]
    for n in range(300):
        details = {"cause": f"{n % 30}{long}", "purpose": long}
        results.append(
            Outcome(f"{n}{long}/c", "failed", "x", f"{long}\n" * 9, (f"{n % 9}{long}",), details)
        )
    for verb in ("replay", "diff"):
        text = markdown_report(Report(tuple(results)), verb)
        assert len(text) < 65_536 and "more failures" in text


def test_a_success_tells_its_figures():
    timed = Outcome("net/1", "passed", details={"mean_ms": 1.23456})
    text = markdown_report(Report((timed, Outcome("b", "built", notes=("drift 0.1",)))), "bench")
    assert "\nnet/1: mean_ms 1.235\nb: drift 0.1\n" in text


def test_cases_that_were_not_compared_do_not_count_as_tolerated():
    other = Outcome("a/other", "failed", "changed", "a line", details={"comparable": False})
    results = moved("a", 1.0), other, other, Outcome("a/new", "failed", "added")
    assert "| 1 of 1, and 2 not comparable |" in markdown_report(Report(results), "diff")
