"""The code that an op check never ran, on its job's page."""

import httpx
from playwright.sync_api import expect
from sqlalchemy import update

from opparity_db.models import Project
from tests.support.coverage import op_check
from tests.support.service import on_sqlite, store_result


@on_sqlite
def test_the_page_shows_the_source_as_text(page, visit, service, project):
    visit(f"/jobs/{store_result(service, project, 1, [op_check()])}")
    expect(page.locator(".check summary").first).to_contain_text("Some code never ran.")
    expect(page.locator(".check dl")).to_contain_text("27 of 30 lines of the op's code ran")
    listed = page.locator(".never-ran")
    expect(listed).to_contain_text("ops/a.cc:20 has a branch that was never taken")
    expect(listed.locator("pre").first).to_contain_text("9 if (a<b>c) {")
    expect(listed.locator("b")).to_have_count(0)


@on_sqlite
def test_a_visitor_of_a_public_project_sees_no_source(api, url, service, project):
    job = store_result(service, project, 1, [op_check()])
    with service.database.write() as session:
        session.execute(update(Project).values(public=True))
    for path in (f"/jobs/{job}", f"/api/v1/jobs/{job}"):
        seen = httpx.get(url + path).text
        assert "ops/a.cc" in seen
        assert "u = d" not in seen
    assert "u = d" in api.get(f"/jobs/{job}").text
