from tests.store.fixtures import postgres_url, spawn, sqlite_url, teams, url

__all__ = ["postgres_url", "spawn", "sqlite_url", "teams", "url"]
