"""The dashboard's cookie."""

from contextlib import closing

import pytest
from sqlalchemy import update

from opparity_cli.server.serve import http_server
from opparity_db.models import SignIn, utc_now
from opparity_db.service import open_service
from opparity_db.settings import Settings
from tests.support.servers import program, wait_for
from tests.support.service import (
    ADMIN_TOKEN,
    Api,
    on_sqlite,
)

HTML = {"Accept": "text/html"}


@on_sqlite
def test_a_sign_in_ends_with_signing_out_or_with_time(url, service, project):
    with Api(url, None) as browser:
        browser.post(f"{url}/sign-in", data={"token": ADMIN_TOKEN})
        stolen = {"Cookie": f"opparity_sign_in={browser.cookies['opparity_sign_in']}"}
        assert "Sign out" in browser.get(url).text
        browser.post(f"{url}/sign-out")
        assert browser.get("/projects", headers=stolen).status_code == 401
        target = "/projects/ops?branch=a+b%2Fc"
        pressed = browser.post(f"{url}/jobs/1/cancel", headers=HTML | {"Referer": f"{url}/queue"})
        assert pressed.headers["location"] == "/sign-in?next=%2Fqueue"
        asked = browser.get(url + target, headers=HTML, follow_redirects=True)
        assert f'name="next" value="{target}"' in asked.text
        form = {"token": ADMIN_TOKEN, "next": target}
        assert browser.post(f"{url}/sign-in", data=form).headers["location"] == target
        assert browser.get("/projects").status_code == 200
        with service.database.write() as session:
            session.execute(update(SignIn).values(expires_at=utc_now()))
        assert browser.get("/projects").status_code == 401


def test_the_cookie_is_secure_behind_https(tmp_path):
    settings = Settings(home=tmp_path, public_url="https://ops.example")
    with (
        open_service(settings) as service,
        http_server(service, ADMIN_TOKEN, 0) as url,
        Api(url, None) as browser,
    ):
        for origin, is_secure in [("https://ops.example", True), (url, False)]:
            form = {"data": {"token": ADMIN_TOKEN}, "headers": {"Origin": origin}}
            flags = browser.post(f"{url}/sign-in", **form).headers["set-cookie"].split("; ")
            assert {"HttpOnly", "SameSite=lax"} <= {*flags}
            assert ("Secure" in flags) is is_secure


@on_sqlite
@pytest.mark.parametrize("host", ["127.0.0.1", "dashboard.test"])
def test_back_shows_no_private_page_after_signing_out(url, project, browser, host):
    """Under a name, plain HTTP is no secure context, and `Clear-Site-Data` is ignored."""
    url = url.replace("127.0.0.1", host)
    keeping_pages = browser.browser_type.launch(
        executable_path=program("chromium", "chromium-browser", "google-chrome"),
        ignore_default_args=["--disable-back-forward-cache"],
        args=["--host-resolver-rules=MAP dashboard.test 127.0.0.1", "--no-proxy-server"],
    )
    with closing(keeping_pages):
        page = keeping_pages.new_page()
        page.goto(f"{url}/projects/ops#token={ADMIN_TOKEN}")
        page.wait_for_url(f"{url}/projects/ops")
        page.goto(url)
        assert "répo" in page.content()
        page.goto(f"{url}/queue")
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url(f"{url}/sign-in")
        # Playwright loses track of a page that comes from the back/forward cache.
        tools = page.context.new_cdp_session(page)

        def run(script):
            return tools.send("Runtime.evaluate", {"expression": script})["result"].get("value")

        for asked in ("%2Fqueue", "%2F", "%2Fprojects%2Fops"):
            run("history.back()")
            wait_for(lambda asked=asked: run("location.href") == f"{url}/sign-in?next={asked}", 20)
