"""A browser's requests without a browser: a cookie, and forms read from the pages."""

from html.parser import HTMLParser

import httpx


class Visitor(httpx.Client):
    def __init__(self, url, token=None):
        headers = {"Accept": "text/html", "Origin": url}
        super().__init__(base_url=url, headers=headers, trust_env=False, timeout=30)
        self._token = token

    def __enter__(self):
        super().__enter__()
        if self._token:
            assert self.post("/sign-in", data={"token": self._token}).status_code == 303
        return self

    def hidden(self, path):
        """The hidden fields of that page's forms."""
        fields = {}

        def note(tag, attributes):
            if (named := dict(attributes)).get("type") == "hidden":
                fields[named["name"]] = named["value"]

        parser = HTMLParser()
        parser.handle_starttag = note
        parser.feed(self.get(path).raise_for_status().text)
        return fields

    def submit(self, path, page="/", **typed):
        return self.post(path, data=self.hidden(page) | typed)
