"""Signing in to the dashboard. Each page has tests of its own."""

from playwright.sync_api import expect

from tests.support.service import ADMIN_TOKEN, Api, assert_problem, on_sqlite

pytestmark = on_sqlite

HTML = {"Accept": "text/html"}


def test_signing_in_and_out_and_the_empty_pages(page, url, api):
    page.goto(url)
    page.get_by_label("Token").fill(ADMIN_TOKEN)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("main")).to_contain_text("No projects yet")
    api.register("https://me:hunter2@git.example/r")
    page.reload()
    assert "hunter2" not in page.content()
    page.get_by_role("link", name="ops", exact=True).click()
    expect(page.locator("pre")).to_contain_text("/api/v1/projects/ops/jobs")
    assert "hunter2" not in page.content()
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url(f"{url}/sign-in")
    page.goto(f"{url}/projects/ops")
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_cookie_only_reads_and_ends_with_its_token(url, api, project):
    token = api.create("/tokens", name="me", role="admin")
    with Api(url, token=None) as visitor:
        assert visitor.post(f"{url}/sign-in", data={"token": "wrong"}).status_code == 401
        assert_problem(visitor.get(f"{url}/projects/ops"), 401)
        for target in ("//evil.example", "/\\evil.example", "https://evil.example"):
            form = {"token": token["token"], "next": target}
            response = visitor.post(f"{url}/sign-in", data=form)
            assert response.headers["location"] == "/"
        assert "HttpOnly" in response.headers["set-cookie"]
        assert token["token"] not in response.headers["set-cookie"]
        assert visitor.get(f"{url}/projects/ops").status_code == 200
        assert_problem(visitor.post("/projects/ops/jobs", json={}), 403)
        api.delete(f"/tokens/{token['id']}")
        assert visitor.get(f"{url}/projects/ops", headers=HTML).status_code == 303
    missing = api.get(f"{url}/jobs/9", headers=HTML)
    assert (missing.status_code, missing.text.count("<p>There is no job 9.")) == (404, 1)
