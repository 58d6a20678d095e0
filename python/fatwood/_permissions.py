"""Whether another user could change a file that this process is about to load."""

import grp
import os
import pwd
import stat
from pathlib import Path

from fatwood._library import PACKAGE


def _is_private_group(gid: int) -> bool:
    """Many systems give each user a group of their own, and a umask that lets it write."""
    try:
        user, group = pwd.getpwuid(os.geteuid()).pw_name, grp.getgrgid(gid)
    except KeyError:
        return False
    return group.gr_name == user and set(group.gr_mem) <= {user}


def _has_acl(path: Path) -> bool:
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False


def exposure(path: Path) -> str | None:
    """Return how another user can change or replace what is at a resolved path, if one can."""
    # The owners of the system and of this package can run any code here already.
    trusted = {0, os.geteuid(), Path("/").stat().st_uid, PACKAGE.stat().st_uid}
    for part in (path, *path.parents):
        status = part.stat()
        if status.st_uid not in trusted:
            return f"{part} belongs to user {status.st_uid}"
        # In a sticky directory, such as /tmp, nobody can replace another's entry.
        if part != path and status.st_mode & stat.S_ISVTX:
            continue
        if status.st_mode & stat.S_IWOTH:
            return f"any user can write to {part}"
        if status.st_mode & stat.S_IWGRP and _has_acl(part):
            return f"an access control list lets others write to {part}"
        if status.st_mode & stat.S_IWGRP and not _is_private_group(status.st_gid):
            return f"group {status.st_gid} can write to {part}"
    return None
