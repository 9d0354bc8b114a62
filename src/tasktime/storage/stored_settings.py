"""The settings that shape answers live in the store, so that replicas and commands cannot differ in silence."""

import logging
from collections.abc import Mapping
from typing import Any

import msgspec

from tasktime.domain.errors import InvalidInput
from tasktime.settings import LOCAL_SETTINGS, Settings
from tasktime.storage.database import Database, Head

logger = logging.getLogger(__name__)


def settings_of(head: Head, given: Mapping[str, Any]) -> Settings:
    """The store's settings, with `given` laid over them."""
    stored = msgspec.json.decode(head.settings)
    if unknown := stored.keys() - set(Settings.__struct_fields__):
        raise InvalidInput("db", f"holds the setting {min(unknown)!r} of a newer release. Upgrade tasktime")
    return Settings(**{**stored, **given})


def local_only(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in LOCAL_SETTINGS}


def changes(head: Head, given: Mapping[str, Any]) -> dict[str, Any]:
    """The shared settings in which `given` differs from the store."""
    stored, wanted = _shared(settings_of(head, {})), _shared(settings_of(head, given))
    return {name: value for name, value in wanted.items() if value != stored[name]}


def adopt(database: Database, given: Mapping[str, Any]) -> None:
    """Make `given` the store's settings. Every replica follows."""
    head = database.head()
    if head.settings != "{}" and not changes(head, given):
        return
    with database.writing() as writing:
        if changed := changes(writing.head, given):
            writing.mark()
            if writing.head.settings != "{}":
                logger.warning("The store's settings have changed for every replica and command: %s", changed)
        writing.update_head(settings=msgspec.json.encode(_shared(settings_of(writing.head, given))).decode())


def _shared(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in msgspec.structs.asdict(settings).items() if name not in LOCAL_SETTINGS}
