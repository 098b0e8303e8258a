"""The web console: its logins, and the files that a browser loads. For all else it uses the API."""

from box_app.frontends.console import logins, pages

ROUTES = [*logins.ROUTES, *pages.ROUTES]
