"""Tells people what has happened, through the site's `[notify]` channels."""

from hardgate.server.notifications.running import notify_people

__all__ = ["notify_people"]
