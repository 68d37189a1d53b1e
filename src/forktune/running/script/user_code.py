"""Telling the user's own modules from installed ones."""

import sys
import sysconfig
from functools import cache
from pathlib import PurePath
from types import ModuleType


def is_user_module(name: str | None) -> bool:
    if name == "__main__":
        return True
    module = sys.modules.get(name or "")
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return (
        isinstance(file, str) and is_user_file(file) and f"{name}.".partition(".")[0] != "forktune"
    )


@cache
def is_user_file(file: str) -> bool:
    if "site-packages" in file or "dist-packages" in file or not file.endswith(".py"):
        return False
    return not PurePath(file).is_relative_to(sysconfig.get_path("stdlib"))
