import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.needs("chromium")

MARKUP = "</script><img src=x onerror=document.title='broken'>"


@pytest.fixture
def visit():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ).new_page()
        trouble = []
        page.on("pageerror", trouble.append)
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request),
        )

        def open_page(path):
            page.goto(path.as_uri())
            page.wait_for_selector("body[data-drawn]")
            return page

        yield open_page
        assert trouble == []


def test_the_page_that_run_leaves_draws_offline_and_keeps_text_as_text(shell, visit):
    script = shell.script(f"""
        import logging, time
        from stepscope.profiling import annotate
        from stepscope.runs import step
        for _ in range(20):
            with step(), annotate({MARKUP!r}):
                time.sleep(0.03)
        logging.warning({MARKUP!r} + "\\ud800")
        raise ValueError({MARKUP!r})
    """)
    shell("run", "--out", "out", script, MARKUP)
    page = visit(shell.folder / "out" / "report.html")
    headings = page.locator("h2").all_inner_texts()
    assert headings[:4] == ["Findings", "Step time by phase", "Memory", "Ranges"]
    assert page.locator("img").count() == 0
    for place in (".summary", ".source", "td.message", "td.text"):
        assert MARKUP in page.locator(place).first.inner_text()
    assert page.locator("#steps .scatterlayer .trace").count() == 5


def test_a_run_of_one_step_has_a_bar(shell, generate, visit):
    generate(np.full((1, 1, 5), 0.001))
    shell("report", "out", "--html", "page.html")
    assert visit(shell.folder / "page.html").locator("#steps .point").count() == 5


def test_many_ranks_stand_side_by_side_on_a_small_page(shell, generate, visit):
    generate(np.full((40, 900, 5), 0.001))
    assert shell("report", "out", "--html", "page.html").returncode == 0
    page = visit(shell.folder / "page.html")
    assert page.locator("#ranks .point").count() == 40 * 5
    assert (shell.folder / "page.html").stat().st_size < 3e6
