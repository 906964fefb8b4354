"""The HTTP API and the dashboard."""

from importlib.util import find_spec

from streamnb.errors import ConfigError

for _package in "uvicorn", "httptools":
    if not find_spec(_package):
        raise ConfigError(f"the web service needs {_package}. Install it with: pip install 'streamnb[web]'")
